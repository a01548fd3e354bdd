"""The C for each scalar primitive of `ir.primitives`. A float16 value is held in a float, rounded at each step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from strop.ir.expr import Expr
from strop.ir.types import BOOL, F16, F32, F64, DType

_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shl": "<<",
    "shr": ">>",
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
}
_COMPARISONS = ("lt", "le", "eq", "ne")
_FLOAT_FUNCTIONS = {"abs": "fabs", "rem": "fmod", "fma": "MULTIPLY_ADD"}
_CORRECTLY_ROUNDED = {"div": "DIVIDE", "sqrt": "SQRT"}


def c_type(dtype: DType) -> str:
    """The type of a variable that holds such a value."""
    if dtype.kind == "f":
        return "double" if dtype == F64 else "float"
    return "bool" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}"


def stored_type(dtype: DType) -> str:
    """The type of such an element in memory."""
    return "u8" if dtype == BOOL else "u16" if dtype == F16 else c_type(dtype)


def literal(value: Any, dtype: DType) -> str:
    if dtype.kind == "f":
        if np.isfinite(value):
            return f"({float(value)!r}{'' if dtype == F64 else 'f'})"
        return f"({c_type(dtype)})as_float({np.float32(value).view(np.uint32)}u)"
    if dtype.itemsize == 8:
        return f"({c_type(dtype)}){int(value) % 2**64}ul"
    return f"({c_type(dtype)}){int(value) % 2**32}u" if abs(int(value)) >= 2**31 else f"({int(value)})"


def from_bits(bits: str, dtype: DType) -> str:
    """The value whose representation is the low bits of an integer."""
    if dtype.kind == "f":
        return {F16: "from_half((u16)({}))", F32: "as_float((u32)({}))", F64: "as_double((u64)({}))"}[dtype].format(
            bits
        )
    return f"((u8)({bits}) != 0)" if dtype == BOOL else f"({c_type(dtype)})({bits})"


def to_bits(value: str, dtype: DType) -> str:
    """A value's representation, as an unsigned integer of its width."""
    if dtype.kind == "f":
        return f"{ {F16: 'to_half', F32: 'as_uint', F64: 'as_ulong'}[dtype] }({value})"
    return f"(u{8 * dtype.itemsize})({value})"


def operation(node: Expr, args: Sequence[str]) -> str:
    """`node`, given a name or literal for each argument."""
    source = node.args[0].dtype
    match node.kind:
        case "select":
            return "{} ? {} : {}".format(*args)
        case "rescale":
            return f"rescale_{node.attribute.value}({', '.join(args)})"
        case "bitcast":
            return from_bits(to_bits(args[0], source), node.dtype)
        case "cast":
            code = f"{args[0]} != 0" if node.dtype == BOOL else f"({c_type(node.dtype)}){args[0]}"
        case kind:
            code = primitive(kind, source, args)
    return rounded(code, node.dtype)


def rounded(code: str, dtype: DType) -> str:
    return f"from_half(to_half({code}))" if dtype == F16 else code


def primitive(kind: str, dtype: DType, args: Sequence[str]) -> str:
    a, b = args[0], args[-1]
    if kind in ("min", "max"):
        wins = f"{a} {'<' if kind == 'min' else '>'} {b}"
        return f"({wins} || {a} != {a}) ? {a} : {b}" if dtype.kind == "f" else f"{wins} ? {a} : {b}"
    if kind in _CORRECTLY_ROUNDED and dtype in (F16, F32):
        return f"{_CORRECTLY_ROUNDED[kind]}({', '.join(args)})"
    if kind in _COMPARISONS or (kind in _OPERATORS and dtype.kind in "fb"):
        return f"{a} {_OPERATORS[kind]} {b}"
    if dtype.kind == "f":
        return f"-{a}" if kind == "neg" else f"{_FLOAT_FUNCTIONS.get(kind, kind)}({', '.join(args)})"
    return f"!{a}" if dtype == BOOL else f"({c_type(dtype)})({_integer(kind, dtype, a, b)})"


def _integer(kind: str, dtype: DType, a: str, b: str) -> str:
    """Signed overflow is undefined in C, so whatever can wrap is done unsigned."""
    unsigned = "(u64)" if dtype.itemsize == 8 else "(u32)"
    negated, signed = f"0 - {unsigned}{a}", dtype.kind == "i"
    match kind:
        case "neg":
            return negated
        case "abs":
            return f"{a} < 0 ? {negated} : {unsigned}{a}" if signed else a
        case "not":
            return f"~{a}"
        case "shr":
            return f"{a} >> {b}"
        case "div" | "rem":
            # A CPU device traps on these divisors, even in a lane whose result is not selected.
            divisor = f"({b} == 0 || {b} == -1 ? 1 : {b})" if signed else f"({b} == 0 ? 1 : {b})"
            if kind == "rem":
                return f"{a} % {divisor}"
            quotient = f"{unsigned}({a} / {divisor})"
            return f"{b} == 0 ? 0 : " + (f"{b} == -1 ? {negated} : {quotient}" if signed else quotient)
    return f"{unsigned}{a} {_OPERATORS[kind]} {unsigned}{b}"
