"""Element-wise operators of two or more inputs, which broadcast."""

import functools
import math

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.quantized import (
    activate,
    activation_range,
    centred,
    fixed_point,
    fused_activation,
    requantized,
    rescaled,
    stored,
)
from strop.ir.graph import Value
from strop.ir.op import Op
from strop.ir.primitives import Rounding
from strop.ir.types import I16, I32
from strop.ops import arithmetic as ops
from strop.ops.builder import constant
from strop.ops.fixed_point import FixedReciprocal, LeadingZeros, ShiftLeft, ShiftRight, ShiftRounding
from strop.ops.functions import Atan2, Pow, PRelu

_PLAIN: dict[str, Op] = {
    "MAXIMUM": ops.Maximum(),
    "MINIMUM": ops.Minimum(),
    "FLOOR_DIV": ops.FloorDiv(),
    "FLOOR_MOD": ops.Remainder(floored=True),
    "LOGICAL_AND": ops.And(),
    "LOGICAL_OR": ops.Or(),
    "BITWISE_XOR": ops.Xor(),
    "RIGHT_SHIFT": ShiftRight(),
    "ATAN2": Atan2(),
}
_COMPARISONS: dict[str, Op] = {
    "EQUAL": ops.Equal(),
    "NOT_EQUAL": ops.NotEqual(),
    "LESS": ops.Less(),
    "LESS_EQUAL": ops.LessEqual(),
    "GREATER": ops.Greater(),
    "GREATER_EQUAL": ops.GreaterEqual(),
}


def _unquantized(call: Call, op: Op) -> Value:
    return activate(call.b, call.b.add(op, call.input(0), call.input(1)), fused_activation(call))


def _centred(call: Call) -> list[Value]:
    return [centred(call.b, call.input(i), call.scaling(i).zero_point) for i in (0, 1)]


def _in_one_scale(call: Call, headroom: int, unit: float) -> list[Value]:
    """Both inputs as int32 multiples of `unit / 2**headroom`."""
    sides = ((call.input(i), call.scaling(i)) for i in (0, 1))
    return [rescaled(call.b, x, scaling.scale / unit, scaling.zero_point, headroom) for x, scaling in sides]


@lowers(*_PLAIN)
def plain(call: Call) -> Value:
    return _unquantized(call, _PLAIN[call.kind])


@lowers(*_COMPARISONS)
def compare(call: Call) -> Value:
    # LiteRT orders int16 by the stored integers, but tests equality in one scale.
    if call.quantized and (call.input().dtype != I16 or call.kind in ("EQUAL", "NOT_EQUAL")):
        largest = max(call.scaling(0).scale, call.scaling(1).scale)
        unit = 1 if largest < 1 else 2.0 ** math.frexp(largest)[1]  # LiteRT's unit is always 1, which overflows
        return call.b.add(_COMPARISONS[call.kind], *_in_one_scale(call, 8, unit))
    return _unquantized(call, _COMPARISONS[call.kind])


@lowers("ADD", "SUB")
def add_or_subtract(call: Call) -> Value:
    op = ops.Add() if call.kind == "ADD" else ops.Sub()
    if not call.quantized:
        return _unquantized(call, op)
    if _in_powers_of_two(call):
        total = call.b.add(op, *(_shifted_to_output(call, position) for position in (0, 1)))
        return stored(call.b, total, call.result, fused_activation(call))
    headroom, unit = 15 if call.input().dtype == I16 else 20, 2 * max(call.scaling(0).scale, call.scaling(1).scale)
    total = call.b.add(op, *_in_one_scale(call, headroom, unit))
    return requantized(call.b, total, unit / (2**headroom * call.result.scale), call.result, fused_activation(call))


def _in_powers_of_two(call: Call) -> bool:
    """Whether an int16 sum only shifts its finer input to the scale that the other shares with the output."""
    exponents = [math.log2(scaling.scale) for scaling in (call.scaling(0), call.scaling(1), call.result)]
    whole = all(abs(exponent - round(exponent)) < 1e-3 for exponent in exponents)
    aligned = round(max(exponents[:2])) == round(exponents[2])
    return call.input().dtype == I16 and call.options["pot_scale_int16"] and whole and aligned


def _shifted_to_output(call: Call, position: int) -> Value:
    bits = round(math.log2(call.result.scale / call.scaling(position).scale))
    return call.b.add(ShiftRounding(min(bits, 30)), call.b.cast(call.input(position), I32))


@lowers("ADD_N")
def add_all(call: Call) -> Value:
    return functools.reduce(lambda total, x: call.b.add(ops.Add(), total, x), call.inputs)


@lowers("MUL")
def multiply(call: Call) -> Value:
    if not call.quantized:
        return _unquantized(call, ops.Mul())
    ratio = call.scaling(0).scale * call.scaling(1).scale / call.result.scale
    return requantized(call.b, call.b.add(ops.Mul(), *_centred(call)), ratio, call.result, fused_activation(call))


@lowers("DIV")
def divide(call: Call) -> Value:
    if not call.quantized:
        return _unquantized(call, ops.Div())
    b, result, (above, below) = call.b, call.result, _centred(call)
    above = b.add(ops.Select(), b.add(ops.Less(), below, 0), b.add(ops.Neg(), above), above)
    below = b.add(ops.Maximum(), b.add(ops.Abs(), below), 1)
    spare = b.add(ops.Sub(), b.add(LeadingZeros(), b.add(ops.Maximum(), b.add(ops.Abs(), above), 1)), 1)
    whole = ops.Requantize(Rounding.ONCE, 0, -(2**31), 2**31 - 1, I32)
    quotient = b.add(whole, b.add(ShiftLeft(), above, spare), b.add(FixedReciprocal(), below), 0)
    ratio = call.scaling(0).scale / (call.scaling(1).scale * result.scale)
    multiplier, shift = fixed_point(ratio)
    right = b.add(ops.Add(), b.add(ops.Sub(), 31 - int(shift), b.add(LeadingZeros(), below)), spare)
    multipliers = b.add(ops.Select(), b.add(ops.Greater(), right, 31), 0, constant(multiplier))
    op = ops.Requantize(
        Rounding.TWICE, result.zero_point, *activation_range(fused_activation(call), result), result.dtype
    )
    return b.add(op, quotient, multipliers, b.add(ops.Neg(), b.add(ops.Clamp(0, 31), right)))


@lowers("SQUARED_DIFFERENCE")
def squared_difference(call: Call) -> Value:
    b = call.b
    if not call.quantized:
        difference = _unquantized(call, ops.Sub())
        return b.add(ops.Mul(), difference, difference)
    headroom, unit = 0 if call.input().dtype == I16 else 7, 2 * max(call.scaling(0).scale, call.scaling(1).scale)
    difference = b.add(ops.Sub(), *_in_one_scale(call, headroom, unit))
    ratio = unit * unit / (4**headroom * call.result.scale)
    return requantized(b, b.add(ops.Mul(), difference, difference), ratio, call.result)


@lowers("POW")
def power(call: Call) -> Value:
    b, base, exponent = call.b, call.input(0), call.input(1)
    if base.dtype.kind == "f":
        return b.add(Pow(), base, exponent)
    require(base.dtype == I32 and (exponent.data is None or (exponent.data >= 0).all()), "it takes int32 powers >= 0")
    result = constant(1, I32)
    for bit in range(31 if exponent.data is None else max(int(exponent.data.max(initial=0)).bit_length(), 1)):
        is_set = b.add(ops.NotEqual(), b.add(ops.And(), exponent, 1 << bit), 0)
        result, base = b.add(ops.Select(), is_set, b.add(ops.Mul(), result, base), result), b.add(ops.Mul(), base, base)
    return result


@lowers("PRELU")
def prelu(call: Call) -> Value:
    if not call.quantized:
        return _unquantized(call, PRelu())
    b, scale, result, (x, slope) = call.b, call.scaling(0).scale, call.result, _centred(call)
    below = rescaled(b, b.add(ops.Mul(), x, slope), scale * call.scaling(1).scale / result.scale)
    above = rescaled(b, x, scale / result.scale)
    return stored(b, b.add(ops.Select(), b.add(ops.Less(), x, 0), below, above), result)


@lowers("SELECT", "SELECT_V2")
def select(call: Call) -> Value:
    condition, then = call.input(0), call.input(1)
    if call.kind == "SELECT" and condition.rank == 1 < then.rank:  # the condition chooses whole rows
        condition = call.b.reshape(condition, (*condition.shape, *(1,) * (then.rank - 1)))
    return call.b.add(ops.Select(), condition, then, call.input(2))
