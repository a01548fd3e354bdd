"""Graphs whose shapes, or number of iterations, only a run can tell. They run on CpuRef, bound as they go."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from strop.errors import ENDLESS_LOOP, MAX_ITERATIONS, Error, Unsupported, require
from strop.importers.onnx.body import Body, Item
from strop.importers.onnx.regions import Remainder
from strop.importers.onnx.site import tensors_in
from strop.ir.graph import Value
from strop.ir.model import Model, Region
from strop.ir.types import DATA_DEPENDENT, F32, I64, Array, TensorInfo, TensorType
from strop.ops.control import RunsModel
from strop.ops.interpreter import evaluate_model

_BINDINGS_KEPT = 16


class Subprogram(Model):
    """A body as a model. Its inputs are those that are not given, then the computed tensors that it captures."""

    def __init__(self, body: Body, whole: Remainder) -> None:
        self.body = body
        self._bound = functools.lru_cache(_BINDINGS_KEPT)(lambda types: whole.bind(types, {}))

    @staticmethod
    def of(body: Body, scope: Mapping[str, Item], given: Mapping[str, Item]) -> tuple["Subprogram", list[Value]]:
        """The subprogram, and the tensors to pass after its own inputs."""
        outer = {name: scope[name] for name in body.captured} | dict(given)
        passed = list(dict.fromkeys(value for value in tensors_in(outer.values()) if value.data is None))
        own = {name: Value(TensorType(F32, ())) for name in body.inputs if name not in given}
        names = {**outer, **body.constants, **own}
        return Subprogram(body, Remainder(body.operations, body.outputs, names, [*own.values(), *passed])), passed

    @staticmethod
    def tensors(items: Sequence[Item]) -> list[Value]:
        if not all(isinstance(item, Value) for item in items):
            raise Unsupported("it carries a sequence, and only a run can tell how often it repeats")
        return tensors_in(items)

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        return self._bound(tuple(types))

    def declared(self, output: int) -> TensorInfo:
        """What the body says of an output. The next region is bound to what a run gives, so a gap does no harm."""
        name = self.body.outputs[output]
        return self.body.declared.get(name) or TensorInfo(name, None, F32)


def _unknown(info: TensorInfo) -> TensorType:
    return TensorType(info.dtype, (DATA_DEPENDENT,))


@dataclass(frozen=True)
class Call(RunsModel):
    pure = False  # it may draw random numbers

    program: Subprogram

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return [_unknown(self.program.declared(i)) for i in range(len(self.program.body.outputs))]

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        return evaluate_model(self.program, inputs)


@dataclass(frozen=True)
class Loop(RunsModel):
    """Takes a trip count, a condition, the `carried` tensors and the captured ones."""

    pure = False

    program: Subprogram
    carried: int

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        carried = [TensorType(type_.dtype, (DATA_DEPENDENT,)) for type_ in inputs[2 : 2 + self.carried]]
        return carried + [_unknown(info) for info in self._scanned()]

    def _scanned(self) -> list[TensorInfo]:
        return [self.program.declared(i) for i in range(1 + self.carried, len(self.program.body.outputs))]

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        limit, going, *rest = inputs
        carried, captured = rest[: self.carried], rest[self.carried :]
        columns: list[list[Array]] = [[] for _ in self._scanned()]
        require(limit.size == 1, "a loop's trip count must be one value")
        for iteration in range(int(limit.item())):
            require(going.size == 1, "a loop's condition must be one value")
            if not going.item():
                break
            if iteration == MAX_ITERATIONS:
                raise Error(ENDLESS_LOOP)
            going, *results = evaluate_model(self.program, [np.array(iteration, I64), going, *carried, *captured])
            carried = results[: self.carried]
            for column, row in zip(columns, results[self.carried :], strict=True):
                column.append(row)
        return [*carried, *map(_stacked, columns, self._scanned())]


def _stacked(rows: list[Array], info: TensorInfo) -> Array:
    if not rows:
        return np.empty((0, *(size if isinstance(size, int) else 0 for size in info.shape or ())), info.dtype)
    if len({row.shape for row in rows}) > 1:
        raise Error(f"the loop's output {info.name!r} changes shape from one iteration to the next")
    return np.stack(rows)
