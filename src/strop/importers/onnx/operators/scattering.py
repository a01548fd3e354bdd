"""Writing elements at indices."""

import math
from collections.abc import Sequence

import numpy as np

from strop.errors import require
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators.indexing import coordinates, positions
from strop.importers.onnx.operators.shapes import expand_to
from strop.importers.onnx.operators.windows import pairs_of, window_over
from strop.importers.onnx.registry import lowers
from strop.ir.equating import assume_equal
from strop.ir.graph import Value
from strop.ir.size import is_open
from strop.ir.types import F64, I32, I64, TensorType
from strop.ir.verify import check_type
from strop.ops.arithmetic import Add, Div, FloorDiv, Remainder
from strop.ops.base import normalized_axis
from strop.ops.builder import constant
from strop.ops.gather import Gather
from strop.ops.movement import Broadcast, Concat
from strop.ops.reduction import Combine
from strop.ops.scatter import ScatterNd

_REDUCTIONS: dict[str, Combine | None] = {
    "none": None,
    "add": "add",
    "mul": "mul",
    "min": "min",
    "max": "max",
    "mean": "add",
}


def _zeros(b: NodeBuilder, like: Value, shape: Sequence[int]) -> Value:
    return expand_to(b, constant(0, like.dtype), shape)


@lowers("ScatterND")
def scatter_nd(b: NodeBuilder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    op = ScatterNd(b.choose("reduction", reduction, _REDUCTIONS))
    if reduction == "mean":
        wide = F64 if x.dtype.kind == "f" else I64
        total = b.add(op, b.cast(x, wide), indices, b.cast(updates, wide))
        ones = [expand_to(b, constant(1, wide), value.shape) for value in (x, updates)]
        return b.cast(b.add(Div() if wide == F64 else FloorDiv(), total, b.add(op, ones[0], indices, ones[1])), x.dtype)
    if op.combine or indices.data is None or x.type.size == 0 or is_open(*x.shape):
        return b.add(op, x, b.cast(indices, I64), updates)
    # At known places this is a gather from the data and the updates together, which every backend generates.
    op.infer(x.type, indices.type, updates.type)
    leading, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    old, new = (b.reshape(value, (-1, *rest)) for value in (x, updates))
    numbers = np.arange(old.shape[0] + new.shape[0])
    sources = op.evaluate(
        numbers[: old.shape[0]].reshape(leading), indices.data, numbers[old.shape[0] :].reshape(indices.shape[:-1])
    )
    return b.reshape(b.add(Gather(0), b.add(Concat(0), old, new), constant(sources.ravel(), I32)), x.shape)


@lowers("Scatter", "ScatterElements")
def scatter_elements(
    b: NodeBuilder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    require(x.rank == indices.rank, f"{indices.type} and {x.type} differ in rank")
    axis = normalized_axis(axis, x.rank)
    return scatter_nd(b, x, coordinates(b, _of_rows(b, x, indices, axis), axis), updates, reduction=reduction)


def _of_rows(b: NodeBuilder, x: Value, indices: Value, axis: int) -> Value:
    """Without the last axes, if the indices are only expanded along those and cover them: whole rows then move."""
    if not (indices.producer and isinstance(indices.producer.op, Broadcast)):
        return indices
    (source,), rank = indices.producer.inputs, indices.rank
    given = (1,) * (rank - source.rank) + source.shape
    while rank > axis + 1 and given[rank - 1] == 1 and indices.shape[rank - 1] == x.shape[rank - 1]:
        rank -= 1
    return expand_to(b, b.reshape(source, given[:rank]), indices.shape[:rank])


@lowers("TensorScatter")
def update_cache(
    b: NodeBuilder, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    axis = normalized_axis(axis, cache.rank)
    shape = update.shape[: axis + 1]
    places = b.add(Add(), positions(b, shape, axis), b.reshape(starts, (-1, *(1,) * axis)) if starts else 0)
    if b.choose("mode", mode, {"linear": False, "circular": True}):
        places = b.add(Remainder(floored=True), places, cache.shape[axis])
    return b.add(ScatterNd(), cache, coordinates(b, expand_to(b, places, shape), axis), update)


@lowers("MaxUnpool")
def max_unpool(
    b: NodeBuilder,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Value:
    axes = zip(x.shape[2:], strides or [1] * len(kernel_shape), kernel_shape, pairs_of(pads, x.rank - 2), strict=True)
    inferred = [*x.shape[:2], *((size - 1) * stride + span - sum(pad) for size, stride, span, pad in axes)]
    shape = b.integers(output_shape) or inferred
    flat = b.add(ScatterNd(), _zeros(b, x, [math.prod(shape)]), b.reshape(indices, (-1, 1)), b.reshape(x, (-1,)))
    return b.reshape(flat, shape)


@lowers("Col2Im")
def columns_to_image(
    b: NodeBuilder,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Value:
    spatial = tuple(b.integers(image_shape))
    window, pixels = window_over(spatial, b.integers(block_shape), strides, dilations, pads), math.prod(spatial)
    check_type(TensorType(I64, spatial))
    taps = math.prod(window.size)
    blocks = math.prod(window.output_shape(TensorType(I64, (1, *spatial, 1))))
    require(
        x.rank == 3 and assume_equal(x.shape[2], blocks) and not x.shape[1] % taps,
        f"{x.type} does not hold {blocks} blocks",
    )
    # What falls in the padding goes to one more pixel, which is then dropped.
    targets = [seen for _, seen in window.taps(np.arange(pixels).reshape(1, *spatial, 1), pixels)]
    columns = b.transpose(b.reshape(x, (-1, taps * blocks)), (1, 0))
    empty = _zeros(b, x, (pixels + 1, columns.shape[1]))
    image = b.slice(
        b.add(ScatterNd("add"), empty, constant(np.reshape(targets, (-1, 1)), I64), columns), [slice(pixels)]
    )
    return b.reshape(b.transpose(image, (1, 0)), (x.shape[0], x.shape[1] // taps, *spatial))
