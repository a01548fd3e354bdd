"""Operators that run whole models, bound to whatever shapes they are given. Their outputs end a region."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from strop.errors import ENDLESS_LOOP, MAX_ITERATIONS, Error, require
from strop.ir.model import Model, Region
from strop.ir.op import Op
from strop.ir.types import Array, TensorType
from strop.ops.interpreter import evaluate_model


@dataclass(frozen=True)
class RunsModel(Op):
    """An operator that holds a part of the model as its importer read it."""

    @property
    def is_storable(self) -> bool:
        return False


@dataclass(frozen=True)
class Invoke(RunsModel):
    pure = False  # it may draw random numbers

    model: Model = field(repr=False)
    outputs: tuple[TensorType, ...]

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return self.outputs

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        return evaluate_model(self.model, inputs)


@dataclass(frozen=True)
class While(RunsModel):
    """Replaces its inputs by the outputs of `body` for as long as `condition` holds of them."""

    condition: Model = field(repr=False)
    body: Model = field(repr=False)
    outputs: tuple[TensorType, ...]

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return self.outputs

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        condition, body, carried = _BoundOnce(self.condition), _BoundOnce(self.body), list(inputs)
        for iteration in range(MAX_ITERATIONS):
            (going,) = evaluate_model(condition, carried)
            require(going.size == 1, "a loop's condition must be one value")
            if not going.item():
                return carried
            before, carried = carried, evaluate_model(body, carried)
            if self.pure and not iteration & iteration - 1 and all(map(_identical, before, carried)):
                raise Error("a loop of the model would never end, since its body changes nothing; check the inputs")
        raise Error(ENDLESS_LOOP)


@dataclass(frozen=True)
class RandomWhile(While):
    """A loop that draws random numbers."""

    pure = False


class _BoundOnce(Model):
    """Binds again only when the types change."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._last: tuple[Sequence[TensorType], Region] | None = None

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        if self._last is None or self._last[0] != types:
            self._last = types, self._model.bind(types, values)
        return self._last[1]


def _identical(a: Array, b: Array) -> bool:
    return a is b or (a.shape == b.shape and a.tobytes() == b.tobytes())
