"""Reductions along axes."""

import math
from typing import Literal

import numpy as np

from strop.errors import Unsupported, require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.quantized import HUGE_RATIO, activation_range, centred, fixed_point, requantized, stored
from strop.ir.graph import Value
from strop.ir.primitives import Rounding
from strop.ir.types import I32, I64
from strop.ops.arithmetic import Add, Div, LessEqual, Mul, Requantize, Select, Sub
from strop.ops.base import normalized_axis
from strop.ops.builder import Builder, constant
from strop.ops.cumulative import Cumulative
from strop.ops.movement import Broadcast
from strop.ops.recipes.statistics import arg_extreme, reduce
from strop.ops.reduction import Combine

_COMBINES: dict[str, Combine] = {
    "SUM": "add",
    "MEAN": "add",
    "REDUCE_PROD": "mul",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
}
_LONGEST_QUANTIZED_PRODUCT = 1024


@lowers(*_COMBINES)
def reduction(call: Call) -> Value:
    b, x, combine = call.b, call.input(), _COMBINES[call.kind]
    axes = sorted({normalized_axis(axis, x.rank) for axis in call.integers(1)}) if x.rank else []
    count = math.prod(x.shape[axis] for axis in axes)
    if call.quantized and combine in ("add", "mul"):
        result = (_quantized_sum if combine == "add" else _quantized_product)(call, axes, count)
    elif call.kind == "MEAN":
        total = reduce(b, "add", x if x.dtype.kind == "f" else b.cast(x, I64), axes)
        result = b.cast(b.add(Div(), total, count), x.dtype)
    else:
        result = reduce(b, combine, x, axes)
    keep = call.options["keep_dims"]
    return b.reshape(result, (1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes))


def _quantized_sum(call: Call, axes: list[int], count: int) -> Value:
    b, source, result = call.b, call.scaling(), call.result
    total = b.add(Add(), reduce(b, "add", b.cast(call.input(), I32), axes), -source.zero_point * count)
    if call.kind == "MEAN" and not count:  # LiteRT stores 0, whatever that stands for
        return b.add(Broadcast(total.shape), constant(0, result.dtype))
    ratio = source.scale / result.scale
    if ratio >= HUGE_RATIO:
        return requantized(b, total, ratio / count if call.kind == "MEAN" else ratio, result)
    multiplier, shift = map(int, fixed_point(ratio))
    op = Requantize(Rounding.TWICE, result.zero_point, *activation_range("NONE", result), result.dtype)
    if call.kind == "MEAN":
        return b.add(op, total, *_divided(b, multiplier, shift, count))
    return b.add(op, total, multiplier, shift)


def _divided(b: Builder, multiplier: int, shift: int, count: int) -> tuple[Value, Value]:
    """A fixed-point ratio over `count`, which may be open. The multiplier gains the greatest power of two in that."""
    powers, divisor = constant(2 ** np.arange(min(31 + shift, 30) + 1), I64), b.sizes(count, I64)
    fits = b.add(LessEqual(), powers, divisor)
    power, bits = reduce(b, "max", b.add(Select(), fits, powers, 1), [0]), reduce(b, "add", b.cast(fits, I32), [0])
    quotient = b.cast(b.add(Div(), b.add(Mul(), power, multiplier), divisor), I32)
    return b.reshape(quotient, ()), b.reshape(b.add(Sub(), shift + 1, bits), ())


def _quantized_product(call: Call, axes: list[int], count: int) -> Value:
    """Each step is rescaled by a root of the output's scale, so the factors must be taken in turn."""
    b, x, source, result = call.b, call.input(), call.scaling(), call.result
    if not 0 < count <= _LONGEST_QUANTIZED_PRODUCT:
        raise Unsupported(f"a quantised product takes 1 to {_LONGEST_QUANTIZED_PRODUCT} factors, not {count}")
    rows = b.reshape(b.transpose(x, [*axes, *(axis for axis in range(x.rank) if axis not in axes)]), (count, -1))
    first, *others = (centred(b, b.slice(rows, [slice(i, i + 1)]), source.zero_point, I64) for i in range(count))
    ratio, unit = source.scale / result.scale ** (1 / count), result._replace(zero_point=0, dtype=I32)
    for factor in others:
        first = b.cast(requantized(b, b.add(Mul(), first, factor), ratio, unit), I64)
    return stored(b, requantized(b, first, ratio, unit), result)


@lowers("ARG_MAX", "ARG_MIN")
def position_of_extreme(call: Call) -> Value:
    x = call.input()
    axis = normalized_axis(call.integer(1), x.rank)
    require(call.output.dtype in (I32, I64), f"positions cannot be {call.output.dtype}")
    combine: Literal["min", "max"] = "max" if call.kind == "ARG_MAX" else "min"
    found = call.b.cast(arg_extreme(call.b, combine, x, axis), call.output.dtype)
    return call.b.reshape(found, x.shape[:axis] + x.shape[axis + 1 :])


@lowers("CUMSUM")
def cumulative_sum(call: Call) -> Value:
    x, options = call.input(), call.options
    axis = normalized_axis(call.integer(1), x.rank)
    return call.b.add(Cumulative("add", axis, options["exclusive"], options["reverse"]), x)
