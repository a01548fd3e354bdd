"""Reshapes, transposes, concatenations, splits and padding."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.quantized import (
    activate,
    activation_range,
    clamped,
    every_value,
    fused_activation,
    looked_up,
    range_of,
    round_away,
    single,
)
from strop.ir.equating import assume_equal
from strop.ir.graph import Value
from strop.ir.size import is_open
from strop.ir.types import F32
from strop.ops.base import normalized_axis
from strop.ops.builder import Builder, constant
from strop.ops.movement import Broadcast, Concat, Pad
from strop.ops.recipes.parts import part_of
from strop.ops.recipes.resample import mirrored, take


def joined(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else b.add(Concat(axis), *parts)


def stacked(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    return joined(b, [b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def unstacked(b: Builder, x: Value, axis: int) -> list[Value]:
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [b.reshape(part_of(b, x, axis, i, 1), shape) for i in range(x.shape[axis])]


@lowers("RESHAPE")
def reshape(call: Call) -> Value:
    shape = call.optional(1)
    if shape is not None and shape.rank == 1 and shape.dtype.kind == "i":
        return call.b.reshape(call.input(), call.integers(1))
    sizes = call.options["new_shape"]
    if sizes == (0,) and call.input().type.size == 1:  # how old files spell a scalar
        sizes = ()
    return call.b.reshape(call.input(), call.output.shape if sizes is None else sizes)


@lowers("SQUEEZE")
def squeeze(call: Call) -> Value:
    x = call.input()
    axes = {normalized_axis(axis, x.rank) for axis in call.options["squeeze_dims"] or ()}
    require(
        all(assume_equal(x.shape[axis], 1) for axis in axes) or not x.type.size,
        f"{x.type} has an axis to squeeze that is not of size 1",
    )
    return call.b.reshape(x, (n for axis, n in enumerate(x.shape) if (axis not in axes if axes else n < 1 or n > 1)))


@lowers("EXPAND_DIMS")
def expand_dims(call: Call) -> Value:
    return stacked(call.b, [call.input()], normalized_axis(call.integer(1), call.input().rank + 1))


@lowers("TRANSPOSE")
def transpose(call: Call) -> Value:
    return call.b.transpose(call.input(), call.integers(1, call.input().rank))


@lowers("REVERSE_V2")
def reverse(call: Call) -> Value:
    x = call.input()
    axes = {normalized_axis(axis, x.rank) for axis in call.integers(1)}
    return call.b.slice(x, [slice(None, None, -1 if axis in axes else 1) for axis in range(x.rank)])


@lowers("BROADCAST_TO")
def broadcast_to(call: Call) -> Value:
    return call.b.add(Broadcast(tuple(call.integers(1))), call.input())


@lowers("TILE")
def tile(call: Call) -> Value:
    b, x = call.b, call.input()
    pairs = list(zip(call.integers(1, x.rank), x.shape, strict=True))
    copies = b.add(Broadcast(sum(pairs, ())), b.reshape(x, (n for size in x.shape for n in (1, size))))
    return b.reshape(copies, map(math.prod, pairs))


@lowers("CONCATENATION")
def concatenate(call: Call) -> Value:
    b, parts = call.b, call.inputs
    axis = normalized_axis(call.options["axis"], max(parts[0].rank, 1))
    if not (call.quantized and call.output.quantization):
        result = joined(b, parts, axis) if parts[0].rank else stacked(b, parts, 0)
        return activate(b, result, fused_activation(call))
    result = joined(b, [_in_output_scale(call, position) for position in range(len(parts))], axis)
    return clamped(b, result, *activation_range(fused_activation(call), call.result))


def _in_output_scale(call: Call, position: int) -> Value:
    x, source, result = call.input(position), call.scaling(position), call.result
    if source == result or x.dtype.itemsize > 1:  # LiteRT copies int16 whatever its scale
        return x
    ratio = single(source.scale * single(1 / result.scale))
    levels = round_away(every_value(x.dtype).astype(F32) * ratio + single(-source.zero_point * ratio))
    return looked_up(call.b, x, levels + result.zero_point, result.dtype)


@lowers("PACK")
def pack(call: Call) -> Value:
    return stacked(call.b, call.inputs, normalized_axis(call.options["axis"], call.input().rank + 1))


@lowers("UNPACK")
def unpack(call: Call) -> list[Value]:
    x = call.input()
    axis, count = normalized_axis(call.options["axis"], x.rank), len(call.operator.outputs)
    require(assume_equal(x.shape[axis], count), f"{x.type} does not have {count} parts along axis {axis}")
    return unstacked(call.b, x, axis)


@lowers("SPLIT", "SPLIT_V")
def split(call: Call) -> list[Value]:
    even, count = call.kind == "SPLIT", len(call.operator.outputs)
    call.await_all(*((0,) if even else (1, 2)))
    x = call.input(1 if even else 0)
    axis = normalized_axis(call.integer(0 if even else 2), x.rank)
    sizes = [x.shape[axis] // max(count, 1)] * count if even else call.integers(1, count)
    sizes = [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    fits = assume_equal(sum(sizes), x.shape[axis]) and all(size >= 0 for size in sizes)
    require(fits, f"axis {axis} of {x.type} cannot be split into {sizes}")
    return [
        part_of(call.b, x, axis, *pair) for pair in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    ]


def _pairs(call: Call, position: int, count: int) -> tuple[tuple[int, int], ...]:
    numbers = call.integers(position, 2 * count)
    require(all(number >= 0 for number in numbers), f"input {position} holds a negative size")
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))


def _zero(call: Call) -> Value:
    """Real zero in the output's type."""
    dtype, q = call.input().dtype, call.output.quantization
    require(q is None or range_of(dtype)[0] <= q.zero_point <= range_of(dtype)[1], "its zero point is out of range")
    return constant(q.zero_point if q else 0, dtype)


@lowers("PAD", "PADV2")
def pad(call: Call) -> Value:
    x, fill = call.input(), call.optional(2)
    return call.b.add(Pad(_pairs(call, 1, x.rank)), x, _zero(call) if fill is None else call.b.reshape(fill, ()))


@lowers("MIRROR_PAD")
def mirror_pad(call: Call) -> Value:
    x, reflect = call.input(), call.options["mode"] == "REFLECT"
    for axis, pads in enumerate(_pairs(call, 1, x.rank)):
        size = x.shape[axis]
        fits = all(amount == 0 or amount <= size - reflect for amount in pads)
        require(fits, f"{x.type} is too small to mirror by {list(pads)}")
        if pads != (0, 0) and is_open(size, *pads):
            x = mirrored(call.b, x, axis, pads, repeats_edge=not reflect)
        elif pads != (0, 0):
            x = take(call.b, x, axis, np.pad(np.arange(size), pads, "reflect" if reflect else "symmetric"))
    return x


@lowers("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def shuffle_depth(call: Call) -> Value:
    b, x, block = call.b, call.input(), call.options["block_size"]
    require(x.rank == 4 and block > 0, f"{x.type} has no blocks of {block}")
    batch, height, width, depth = x.shape
    if call.kind == "SPACE_TO_DEPTH":
        split = (batch, height // block, block, width // block, block, depth)
        shape = (batch, height // block, width // block, depth * block**2)
    else:
        split = (batch, height, width, block, block, depth // block**2)
        shape = (batch, height * block, width * block, depth // block**2)
    return b.reshape(b.transpose(b.reshape(x, split), (0, 1, 3, 2, 4, 5)), shape)


@lowers("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def shuffle_batch(call: Call) -> Value:
    call.await_all(1, 2)
    b, x, blocks = call.b, call.input(), call.integers(1)
    rank, edges = len(blocks), _pairs(call, 2, len(blocks))
    require(0 < rank < x.rank and min(blocks) > 0, f"{x.type} has no blocks of {blocks}")
    rest = x.shape[rank + 1 :]
    to_batch = [*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), *range(2 * rank + 1, x.rank + rank)]
    if call.kind == "SPACE_TO_BATCH_ND":
        x = b.add(Pad(((0, 0), *edges, *((0, 0),) * len(rest))), x, _zero(call))
        coarse = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
        split = b.reshape(x, (x.shape[0], *itertools.chain(*zip(coarse, blocks, strict=True)), *rest))
        return b.reshape(b.transpose(split, to_batch), (x.shape[0] * math.prod(blocks), *coarse, *rest))
    batch, fine = x.shape[0] // math.prod(blocks), [n * block for n, block in zip(x.shape[1:], blocks, strict=False)]
    woven = b.transpose(b.reshape(x, (*blocks, batch, *x.shape[1:])), np.argsort(to_batch))
    require(all(sum(edge) <= size for edge, size in zip(edges, fine, strict=True)), "it crops more than there is")
    crops = (slice(before, size - after) for (before, after), size in zip(edges, fine, strict=True))
    return b.slice(b.reshape(woven, (batch, *fine, *rest)), [slice(None), *crops])
