"""The kinds of operator that have generated kernels: those that give a formula for one output element."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from strop.errors import InvalidModel
from strop.ir import expr
from strop.ir.equating import assume_equal
from strop.ir.expr import Expr
from strop.ir.index import Guards, Index
from strop.ir.op import Op
from strop.ir.size import surely
from strop.ir.types import Array, DType, Shape, TensorType


@dataclass(frozen=True)
class Reader:
    """An input as a formula sees it. Fusion decides whether a read is a load or another operator's formula."""

    type: TensorType
    data: Array | None
    read: Callable[[tuple[Index, ...], Guards], Expr]

    @property
    def shape(self) -> Shape:
        return self.type.shape

    def at(self, index: Sequence[Index], guards: Guards = ()) -> Expr:
        """The element at `index`, which is in bounds if `guards` hold. If they do not, the value is unspecified."""
        return self.read(tuple(index), guards)

    def broadcast_at(self, index: Sequence[Index]) -> Expr:
        """The element that broadcasting puts at `index` of a larger shape."""
        trailing = index[len(index) - len(self.shape) :]
        return self.at([i if size != 1 else Index() for i, size in zip(trailing, self.shape, strict=True)])


class Formula(Op):
    """An operator with one output, each element of which is a scalar expression. Every backend can run it."""

    @abstractmethod
    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        """The output element at `index`."""


class Movement(Formula):
    """Copies elements without arithmetic, so its readers may as well read its input."""


class Reduction(Formula):
    """Combines many input elements into each output element."""


class Elementwise(Formula):
    """Applies one scalar expression to inputs that broadcast together."""

    @abstractmethod
    def expression(self, *args: Any, **kwargs: Any) -> Expr:
        """The result, given one Expr for each input. Subclasses name their own parameters."""

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(_result_type(self, *(t.dtype for t in inputs)), broadcast(*(t.shape for t in inputs)))

    def evaluate(self, *inputs: Array) -> Array:
        arguments = {expr.argument(i, array.dtype): array for i, array in enumerate(inputs)}
        result = expr.evaluate(self.expression(*arguments), arguments)
        return np.broadcast_to(result, np.broadcast_shapes(*(array.shape for array in inputs)))

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        return self.expression(*(reader.broadcast_at(index) for reader in inputs))


@functools.lru_cache(maxsize=512)
def _result_type(op: Elementwise, *dtypes: DType) -> DType:
    return op.expression(*(expr.argument(i, dtype) for i, dtype in enumerate(dtypes))).dtype


def broadcast(*shapes: Shape) -> Shape:
    """The shape that `shapes` broadcast to, aligned at their last axes."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            known = result[axis]
            if known == 1 and not surely(size < 0):
                result[axis] = size
            elif size != 1 and not assume_equal(known, size) and not assume_equal(size, 1):
                if size < 0 or not assume_equal(known, 1):
                    raise InvalidModel(f"the shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast")
                result[axis] = size
    return tuple(result)


def normalized_axis(axis: int, rank: int) -> int:
    """An axis that may count from the end, as one that counts from the start."""
    if isinstance(axis, float):
        raise InvalidModel(f"an axis must be an integer, not {axis}")
    if not -rank <= axis < rank:
        raise InvalidModel(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank
