"""Calls and loops whose bodies' shapes only a run can tell. Python drives them, and their outputs end a region."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from strop.errors import ENDLESS_LOOP, MAX_ITERATIONS, Error, require
from strop.ir.model import Model
from strop.ir.op import Op
from strop.ir.types import DATA_DEPENDENT, I64, Array, TensorInfo, TensorType
from strop.ops.control import Runner
from strop.ops.interpreter import evaluate_model

NO_LIMIT = 2**63 - 1


@dataclass(frozen=True)
class Subprogram(Op):
    """An operator that holds parts of the model as its importer read them, to be bound to the shapes that they meet.

    `outputs` is what the model declares of the results. The compiler sets `compiled` to a runner for each of `models`.
    """

    pure = False  # it may draw random numbers
    is_storable = False

    models: tuple[Model, ...] = field(repr=False)
    outputs: tuple[TensorInfo, ...] = field(repr=False)
    compiled: tuple[Runner, ...] = field(default=(), repr=False, kw_only=True)

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return [TensorType(info.dtype, (DATA_DEPENDENT,) * max(len(info.shape or ()), 1)) for info in self.outputs]

    @property
    def runners(self) -> Sequence[Runner]:
        return self.compiled or [partial(evaluate_model, model) for model in self.models]


class CallSubprogram(Subprogram):
    """Runs its one model once."""

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        return self.runners[0](list(inputs))


@dataclass(frozen=True)
class RepeatSubprogram(Subprogram):
    """A loop. It takes the most passes to make, whether to start, `states` tensors, and any others that the body reads.

    The first model is the body. It takes the same, but for the pass's number in place of the limit, and gives whether
    to go on, the next states, and a row of each further output. A second model is a condition on the states, which must
    also hold before each pass.
    """

    states: int

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        (limit, going, *rest), (body, *conditions) = inputs, self.runners
        states, others = rest[: self.states], rest[self.states :]
        columns: list[list[Array]] = [[] for _ in self.outputs[self.states :]]
        for number in range(int(limit.item())):
            if not (_holds(going) and all(_holds(condition(states)[0]) for condition in conditions)):
                break
            if number == MAX_ITERATIONS:
                raise Error(ENDLESS_LOOP)
            going, *results = body([np.array(number, I64), going, *states, *others])
            states = results[: self.states]
            for column, row in zip(columns, results[self.states :], strict=True):
                column.append(row)
        return [*states, *map(_stacked, columns, self.outputs[self.states :])]


def _holds(condition: Array) -> bool:
    require(condition.size == 1, "a loop's condition must be one value")
    return bool(condition.item())


def _stacked(rows: list[Array], info: TensorInfo) -> Array:
    if not rows:
        return np.empty((0, *(size if isinstance(size, int) else 0 for size in info.shape or ())), info.dtype)
    if len({row.shape for row in rows}) > 1:
        raise Error(f"the loop's output {info.name!r} changes shape from one iteration to the next")
    return np.stack(rows)
