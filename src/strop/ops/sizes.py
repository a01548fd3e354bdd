"""Tensors that hold open sizes, and arithmetic on them while the graph is built, which keeps shapes open."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from strop.ir import expr
from strop.ir.equating import assume_equal
from strop.ir.expr import Expr
from strop.ir.index import Index, flatten
from strop.ir.op import Op
from strop.ir.size import Condition, Size, ceil_div, larger, size_array, smaller, surely
from strop.ir.types import BOOL, Array, DType, Shape, TensorType
from strop.ops.base import Elementwise, Formula, Movement, Reader
from strop.ops.gather import Gather, GatherNd
from strop.ops.reduction import Reduce

MOST_SIZES = 64
_EXACT_IN_FLOAT32 = 2**24


@dataclass(frozen=True)
class SizeValues(Formula):
    """A small tensor whose elements, in row-major order, are numbers and open sizes."""

    dtype: DType
    shape: Shape
    values: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def evaluate(self, *inputs: Array) -> Array:
        return np.array(self.values).astype(self.dtype).reshape(self.shape)

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        position, result = expr.position(flatten(index, self.shape)), expr.const(self.values[-1], self.dtype)
        for number, value in enumerate(self.values[:-1]):
            result = expr.where(position.equals(number), expr.const(value, self.dtype), result)
        return result


@dataclass(frozen=True)
class Ratio:
    """A float that is an open size over a number.

    If it is not `exact`, it has been rounded, and can only be made whole.
    """

    size: int
    over: int = 1
    exact: bool = True


@dataclass(frozen=True)
class Pending:
    """A value that takes an assumption about the sizes, which is made only if something asks for the value."""

    decide: Callable[[], Any]


class _UnknownError(Exception):
    """Only a run can compute this."""


def decided(item: Any) -> Any:
    """A number or a size, or None if only a run can tell."""
    try:
        item = item.decide() if isinstance(item, Pending) else item
        return (
            _whole(item, "trunc")
            if isinstance(item, Ratio) and item.over == 1
            else None
            if isinstance(item, Ratio)
            else item
        )
    except _UnknownError:
        return None


def applied(op: Op, types: Sequence[TensorType], inputs: Sequence[Array]) -> Array | None:
    """The result of an operator on arrays of numbers, sizes, ratios and pending values. None if only a run can tell."""
    try:
        if isinstance(op, Elementwise):
            arguments = [expr.argument(i, type_.dtype) for i, type_ in enumerate(types)]
            root, arrays = op.expression(*arguments), np.broadcast_arrays(*inputs)
            rows = zip(*(array.flat for array in arrays), strict=True)
            return size_array(
                (_evaluated(root, dict(zip(arguments, row, strict=True))) for row in rows), arrays[0].shape
            )
        if (
            isinstance(op, Reduce)
            and types[0].dtype.kind == "i"
            and inputs[0].ndim == len(op.axes) == 1
            and inputs[0].size
        ):
            return size_array(
                [functools.reduce(functools.partial(_step, op.combine, types[0].dtype), inputs[0].flat)], (1,)
            )
    except _UnknownError:
        return None
    if not isinstance(op, Movement):
        return None
    moved, indices = (inputs[:1], inputs[1:]) if isinstance(op, Gather | GatherNd) else (inputs, ())
    if any(not isinstance(index, int) for array in indices for index in array.flat):
        return None
    items, starts = [item for array in moved for item in array.flat], np.cumsum([0, *(array.size for array in moved)])
    numbered = [
        np.arange(start, start + array.size).reshape(array.shape) for start, array in zip(starts, moved, strict=False)
    ]
    picked = np.asarray(op.evaluate(*numbered, *(array.astype(np.int64) for array in indices)))
    return size_array((items[number] for number in picked.flat), picked.shape)


def _evaluated(root: Expr, values: dict[Expr, Any]) -> Any:
    for node in root.walk():
        if node not in values:
            operands = [values[argument] for argument in node.args]
            if node.kind == "const":
                values[node] = node.attribute.item()
            elif node.kind == "select" or any(isinstance(each, Size | Ratio | Pending) for each in operands):
                values[node] = _step(node.kind, node.dtype, *operands)
            else:
                arrays = {
                    argument: np.asarray(value, argument.dtype)
                    for argument, value in zip(node.args, operands, strict=True)
                }
                values[node] = expr.evaluate_step(node, [arrays[argument] for argument in node.args]).item()
    return values[root]


_INTEGER: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    "min": smaller,
    "max": larger,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


def _step(kind: str, dtype: DType, *operands: Any) -> Any:
    first, last = operands[0], operands[-1]
    if kind == "select" and not isinstance(first, Pending):
        return operands[1] if first else last
    if (
        kind in ("and", "or")
        and dtype == BOOL
        and (kind == "or") in [each for each in operands if isinstance(each, bool)]
    ):
        return kind == "or"
    if any(isinstance(each, Pending) for each in operands):
        return Pending(lambda: _forced(_step(kind, dtype, *map(_forced, operands))))
    if dtype.kind == "f" or any(isinstance(each, Ratio | float) for each in operands):
        return _float_step(kind, dtype, *operands)
    if kind == "cast":
        if dtype != BOOL and dtype.itemsize < 4:
            raise _UnknownError
        return _step("ne", dtype, first, 0) if dtype == BOOL else first if isinstance(first, Size) else int(first)
    if kind in ("lt", "le"):
        condition: Any = first < last if kind == "lt" else first <= last
        return Pending(lambda: bool(condition)) if isinstance(condition, Condition) else condition
    if kind in ("eq", "ne"):
        if first == last or surely(first < last) or surely(first > last):
            return (first == last) == (kind == "eq")
        return Pending(lambda: (assume_equal(first, last) or not (first < last or first > last)) == (kind == "eq"))
    if kind in ("div", "rem"):
        if surely(first >= 0) and surely(last >= (kind == "rem" or not isinstance(last, Size))):
            return first // last if kind == "div" else first % last
        return Pending(lambda: _truncating(kind, first, last))
    if kind == "not" and dtype == BOOL:
        return not first
    if kind not in _INTEGER or (kind in ("and", "or", "xor") and any(isinstance(each, Size) for each in operands)):
        raise _UnknownError
    return _INTEGER[kind](*operands)


def _forced(item: Any) -> Any:
    return item.decide() if isinstance(item, Pending) else item


def _truncating(kind: str, a: int, b: int) -> int:
    if not b:
        raise _UnknownError
    signs = [1 if number >= 0 else -1 for number in (a, b)]
    quotient = (a * signs[0]) // (b * signs[1]) * signs[0] * signs[1]
    return quotient if kind == "div" else a - quotient * b


def _float_step(kind: str, dtype: DType, *operands: Any) -> Any:
    """Floats follow exact arithmetic as long as they are small multiples of a power of two."""
    if kind == "cast" and dtype.kind == "f" and dtype.itemsize >= 4:
        return operands[0] if isinstance(operands[0], Ratio) else Ratio(operands[0])
    a, b = (_ratio(each) for each in (operands[0], operands[-1]))
    if kind in ("floor", "ceil", "trunc") or (kind == "cast" and dtype.kind == "i" and dtype.itemsize >= 4):
        return _whole(a, "trunc") if kind == "cast" else Ratio(_whole(a, kind))
    if not (a.exact and b.exact):
        raise _UnknownError
    if kind in ("add", "sub", "min", "max"):
        return Ratio(_INTEGER[kind](a.size * b.over, b.size * a.over), a.over * b.over)
    if kind == "mul":
        return Ratio(a.size * b.size, a.over * b.over)
    if kind == "div" and not isinstance(b.size, Size) and b.size > 0:
        return Ratio(a.size * b.over, a.over * b.size, exact=b.size & b.size - 1 == 0)
    raise _UnknownError


def _ratio(number: Any) -> Ratio:
    if isinstance(number, Ratio):
        return number
    if isinstance(number, Size) or not np.isfinite(number) or (fraction := Fraction(number)).denominator > 1024:
        raise _UnknownError
    return Ratio(fraction.numerator, fraction.denominator)


def _whole(ratio: Ratio, how: str) -> int:
    if not (ratio.size < _EXACT_IN_FLOAT32 and ratio.size > -_EXACT_IN_FLOAT32):
        raise _UnknownError
    rounds_up = how == "ceil" or (how == "trunc" and ratio.over != 1 and ratio.size < 0)
    return ceil_div(ratio.size, ratio.over) if rounds_up else ratio.size // ratio.over
