"""Reductions along axes."""

import math
from collections.abc import Callable, Sequence

from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators import integer_reductions, integers
from strop.importers.onnx.registry import lowers
from strop.ir.graph import Value
from strop.ir.types import F64, I64
from strop.ops.arithmetic import Abs, Add, Equal, Less, Mul, Select, Sub
from strop.ops.base import normalized_axis
from strop.ops.cumulative import Cumulative
from strop.ops.functions import Exp, Log, Sqrt
from strop.ops.recipes import statistics
from strop.ops.recipes.statistics import reduce
from strop.ops.sequence import Iota

_Reducer = Callable[[NodeBuilder, Value, Sequence[int]], Value]


def _log_sum_exp(b: NodeBuilder, x: Value, axes: Sequence[int]) -> Value:
    greatest = reduce(b, "max", x, axes)
    offset = b.add(Select(), b.add(Less(), b.add(Abs(), greatest), math.inf), greatest, 0)
    return b.add(Add(), b.add(Log(), reduce(b, "add", b.add(Exp(), b.add(Sub(), x, offset)), axes)), offset)


def _in_floats(reducer: _Reducer) -> _Reducer:
    return _either(
        reducer, lambda b, x, axes: integer_reductions.from_floats(b, reducer(b, b.cast(x, F64), axes), x.dtype)
    )


def _saturating(reducer: _Reducer) -> _Reducer:
    return _either(reducer, lambda b, x, axes: integer_reductions.saturating(b, lambda v: reducer(b, v, axes), x))


def _either(of_floats: _Reducer, of_integers: _Reducer) -> _Reducer:
    return lambda b, x, axes: (of_integers if x.dtype.kind in "iu" else of_floats)(b, x, axes)


total = _either(lambda b, x, axes: reduce(b, "add", x, axes), integer_reductions.total)


_REDUCERS: dict[str, _Reducer] = {
    "ReduceSum": total,
    "ReduceProd": _saturating(lambda b, x, axes: reduce(b, "mul", x, axes)),
    "ReduceMin": lambda b, x, axes: reduce(b, "min", x, axes),
    "ReduceMax": lambda b, x, axes: reduce(b, "max", x, axes),
    "ReduceMean": _either(integers.mean, integer_reductions.mean),
    "ReduceSumSquare": _saturating(lambda b, x, axes: reduce(b, "add", b.add(Mul(), x, x), axes)),
    "ReduceL1": _saturating(lambda b, x, axes: reduce(b, "add", b.add(Abs(), x), axes)),
    "ReduceL2": _in_floats(lambda b, x, axes: b.add(Sqrt(), reduce(b, "add", b.add(Mul(), x, x), axes))),
    "ReduceLogSum": _in_floats(lambda b, x, axes: b.add(Log(), reduce(b, "add", x, axes))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
}


def without_axes(b: NodeBuilder, x: Value, axes: Sequence[int]) -> Value:
    gone = {normalized_axis(axis, x.rank) for axis in axes}
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


@lowers(*_REDUCERS)
def reduction(
    b: NodeBuilder,
    x: Value,
    given: Value | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    axes = b.integers(given or axes) or range(0 if noop_with_empty_axes else x.rank)
    result = _REDUCERS[b.operation.operator](b, x, axes)
    return result if keepdims else without_axes(b, result, axes)


@lowers("ArgMin", "ArgMax")
def arg_extreme(b: NodeBuilder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    least = b.operation.operator == "ArgMin"
    found = b.cast(statistics.arg_extreme(b, "min" if least else "max", x, axis, bool(select_last_index)), I64)
    return found if keepdims else without_axes(b, found, [axis])


def _hardmax(b: NodeBuilder, x: Value, axis: int) -> Value:
    if not x.type.size:
        return x
    found = statistics.arg_extreme(b, "max", x, axis)
    positions = b.reshape(b.add(Iota(x.shape[axis])), (x.shape[axis], *(1,) * (x.rank - axis - 1)))
    return b.cast(b.add(Equal(), found, positions), x.dtype)


_ALONG_AN_AXIS = {"Softmax": statistics.softmax, "LogSoftmax": statistics.log_softmax, "Hardmax": _hardmax}


@lowers(*_ALONG_AN_AXIS)
def softmax_family(b: NodeBuilder, x: Value, *, axis: int | None = None) -> Value:
    return along_an_axis(b, b.operation.operator, x, axis, b.opset)


def along_an_axis(b: NodeBuilder, operator: str, x: Value, axis: int | None, opset: int) -> Value:
    """Before opset 13, these work on `axis` and all the axes after it, as one."""
    axis = normalized_axis((-1 if opset >= 13 else 1) if axis is None else axis, x.rank)
    rows = x if opset >= 13 else b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return b.reshape(_ALONG_AN_AXIS[operator](b, rows, axis), x.shape)


@lowers("CumSum", "CumProd")
def cumulative(b: NodeBuilder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    along, summed = normalized_axis(b.number(axis), x.rank), b.operation.operator == "CumSum"
    return b.add(Cumulative("add" if summed else "mul", along, bool(exclusive), bool(reverse)), x)
