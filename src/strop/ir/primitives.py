"""The scalar primitives, each defined once, by its meaning in NumPy. Every backend gives these results.

Integer arithmetic wraps. Float arithmetic is IEEE, and is never contracted into a fused multiply-add.
"""

import math
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from strop.ir.types import Array


class Rounding(str, Enum):
    """How `rescale` rounds `x * multiplier * 2**(shift - 31)`."""

    ONCE = "once"
    """To nearest, ties up."""
    TWICE = "twice"
    """First `(x << max(shift, 0)) * multiplier / 2**31` with ties up, then the right shift with ties away from zero."""


def rescale(x: Array, multiplier: Array, shift: Array, rounding: Rounding) -> Array:
    """Fixed-point scaling of int32 values. 0 <= multiplier < 2**31 and -31 <= shift <= 30."""
    wide_shift = shift.astype(np.int64)
    if rounding is Rounding.ONCE:
        total = 31 - wide_shift
        return np.asarray((x.astype(np.int64) * multiplier + (1 << (total - 1))) >> total).astype(np.int32)
    high = ((x << np.maximum(shift, 0)).astype(np.int64) * multiplier + (1 << 30)) >> 31
    right = np.maximum(-wide_shift, 0)
    return np.asarray(np.sign(high) * ((np.abs(high) + ((1 << right) >> 1)) >> right)).astype(np.int32)


def _remainder(a: Array, b: Array) -> Any:
    return np.fmod(a, b)


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind in "fc" else (a - np.fmod(a, b)) // b


def _erf(x: Array) -> Any:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def _fma(a: Array, b: Array, c: Array) -> Any:
    return (a.astype(np.float64) * b + c).astype(a.dtype)


TRANSCENDENTAL: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "erf": _erf,
    "sin": np.sin,
    "cos": np.cos,
    "pow": np.power,
    "atan2": np.arctan2,
}
"""Float functions that a backend may approximate to a few units in the last place."""

COMPARISONS: dict[str, Callable[..., Any]] = {
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}

MEANINGS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,  # integers truncate; dividing one by zero gives zero
    "rem": _remainder,  # takes the dividend's sign; an integer's remainder by zero is zero
    "min": np.minimum,  # both propagate NaN
    "max": np.maximum,
    "neg": np.negative,
    "abs": np.abs,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,  # counts lie in [0, bits); others give an unspecified value
    "shr": np.right_shift,  # arithmetic for signed types
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,  # ties to even
    "sqrt": np.sqrt,
    "fma": _fma,  # a * b + c, rounded once or twice: for approximations only
    "select": np.where,
    **COMPARISONS,
    **TRANSCENDENTAL,
}
