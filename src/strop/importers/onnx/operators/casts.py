"""Conversion between element types."""

from strop.importers.onnx import narrow
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.registry import lowers
from strop.importers.onnx.tensors import element_type, is_computable, stored_type
from strop.ir.graph import Value
from strop.ir.types import F16, I8, I32, I64, U32, U64, DType
from strop.ops.arithmetic import Add, And, Cast, Less, Mul, Select, Sub
from strop.ops.elementary import BitCast, Sign


@lowers("Cast", raw=True)
def cast(b: NodeBuilder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """`round_mode` concerns only casts to float8e8m0, which are refused."""
    return converted(b, x, stored_type(to), bool(saturate))


@lowers("CastLike", raw=True)
def cast_like(b: NodeBuilder, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return converted(b, x, b.type_of(like), bool(saturate))


def converted(b: NodeBuilder, x: Value, dtype: DType, saturate: bool = True) -> Value:
    if b.type_of(x) == dtype:
        return x
    x = b.widened(b.computable(x)) if dtype != F16 else b.computable(x)
    if dtype.name in narrow.INTEGER_RANGES:
        return b.holding(_wrapped(b, x, *narrow.INTEGER_RANGES[dtype.name]), dtype)
    if not is_computable(dtype):
        return b.holding(narrow.rounded(b, x, dtype, saturate), dtype)
    if x.dtype.kind == "f" and dtype.kind in "iu":
        return _truncated(b, x, dtype)
    return b.add(Cast(dtype), x) if x in b.narrow else b.cast(x, dtype)  # the result is not of the narrow type


def _truncated(b: NodeBuilder, x: Value, dtype: DType) -> Value:
    """By way of a wider or a signed type, so that -1 or 300 wraps around as on ONNX Runtime, on every backend."""
    if dtype == U64:
        return b.add(Select(), b.add(Less(), x, 0), b.cast(b.cast(x, I64), U64), b.cast(x, U64))
    return b.cast(b.cast(x, I64 if dtype in (U32, I64) else I32), dtype)


def _wrapped(b: NodeBuilder, x: Value, low: int, high: int) -> Value:
    """As a 4-bit or 2-bit integer. ONNX Runtime rounds a float for these, with ties away from zero."""
    if x.dtype.kind == "f":
        x = b.add(Add(), x, b.add(Mul(), b.add(Sign(), x), 0.5))
    return b.cast(b.add(Add(), b.add(And(), b.add(Sub(), b.cast(x, I32), low), high - low), low), I8)


@lowers("BitCast", raw=True)
def bit_cast(b: NodeBuilder, x: Value, *, to: int) -> Value:
    return b.add(BitCast(element_type(to)), b.plain(x))
