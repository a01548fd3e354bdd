"""Choosing elements by their values."""

from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.registry import lowers
from strop.ir.graph import Value
from strop.ops.base import normalized_axis
from strop.ops.selection import Compress, NonZero, TopK, Unique


@lowers("TopK")
def top_k(
    b: NodeBuilder,
    x: Value,
    count: Value | None = None,
    *,
    axis: int = -1,
    k: int = 0,
    largest: int = 1,
    sorted: int = 1,
) -> list[Value]:
    """The result is sorted whether or not that is asked for."""
    return list(b.add_many(TopK(b.number(count) if count else k, normalized_axis(axis, x.rank), bool(largest)), x))


@lowers("NonZero")
def non_zero(b: NodeBuilder, x: Value) -> Value:
    return b.add(NonZero(), x)


def _along(b: NodeBuilder, x: Value, axis: int | None) -> tuple[Value, int]:
    """float16 stays as it is, since no cast may follow a result of unknown shape."""
    x = b.computable(x)
    return (b.reshape(x, (x.type.size,)), 0) if axis is None else (x, normalized_axis(axis, x.rank))


@lowers("Unique", raw=True)
def unique(b: NodeBuilder, x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x, axis = _along(b, x, axis)
    return list(b.add_many(Unique(axis, bool(sorted)), x))


@lowers("Compress", raw=True)
def compress(b: NodeBuilder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x, axis = _along(b, x, axis)
    return b.add(Compress(axis), x, condition)
