"""Operators that rearrange a tensor."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from strop.errors import Unsupported, require
from strop.importers.offsets import Offsets, element_of, part_at
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.registry import lowers
from strop.importers.regions import Item, Undecided
from strop.ir.equating import assume_equal
from strop.ir.graph import Value
from strop.ir.size import LARGEST_SIZE, ceil_div, exact_quotient, is_open, larger, smaller
from strop.ir.types import BOOL, TensorType
from strop.ir.verify import check_type
from strop.ops.base import broadcast, normalized_axis
from strop.ops.builder import constant
from strop.ops.movement import Broadcast, Concat, Pad
from strop.ops.recipes.parts import part_of
from strop.ops.recipes.resample import mirrored, padded_with_edges, take, wrapped

_PADDINGS: dict[str, Callable[..., Value]] = {"reflect": mirrored, "edge": padded_with_edges, "wrap": wrapped}


def normalized_axes(axes: Sequence[int], rank: int) -> list[int]:
    found = [normalized_axis(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), f"the axes {list(axes)} repeat")
    return found


def expand_to(b: NodeBuilder, x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else b.add(Broadcast(tuple(shape)), x)


@lowers("Identity", raw=True)
def identity(b: NodeBuilder, x: Item) -> Item:
    return x


@lowers("Dropout")
def dropout(
    b: NodeBuilder,
    x: Value,
    rate: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> list[Value]:
    if training and b.number(training) and (b.number(rate) if rate else ratio):
        raise Unsupported("it is in training mode; export the model for inference")
    return [x, expand_to(b, constant(1, x.dtype if b.opset < 10 else BOOL), x.shape)]


@lowers("Reshape", moves=True)
def reshape(b: NodeBuilder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    """A zero copies the input's size. An open size that divides the input's is zero only where the tensor is empty."""

    def is_zero(size: int) -> bool:
        return not (is_open(size) and exact_quotient(x.type.size, size) is not None) and not size

    return b.reshape(x, [x.shape[i] if not allowzero and is_zero(n) else n for i, n in enumerate(b.integers(shape))])


@lowers("Flatten", moves=True)
def flatten(b: NodeBuilder, x: Value, *, axis: int = 1) -> Value:
    require(-x.rank <= axis <= x.rank, f"{x.type} has no axis {axis}")
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@lowers("Squeeze", moves=True)
def squeeze(b: NodeBuilder, x: Value, given: Value | None = None, *, axes: Sequence[int] = ()) -> Value:
    gone = {normalized_axis(axis, x.rank) for axis in b.integers(given or axes)}
    gone = gone or {axis for axis, size in enumerate(x.shape) if size >= 1 and size <= 1}
    require(
        all(assume_equal(x.shape[axis], 1) for axis in gone),
        f"the axes {sorted(gone)} of {x.type} are not all of size 1",
    )
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


@lowers("Unsqueeze", moves=True)
def unsqueeze(b: NodeBuilder, x: Value, given: Value | None = None, *, axes: Sequence[int] = ()) -> Value:
    added, shape = b.integers(given or axes), list(x.shape)
    for axis in sorted(normalized_axes(added, x.rank + len(added))):
        shape.insert(axis, 1)
    return b.reshape(x, shape)


@lowers("Transpose", moves=True)
def transpose(b: NodeBuilder, x: Value, *, perm: Sequence[int] = ()) -> Value:
    return b.transpose(x, perm or reversed(range(x.rank)))


@lowers("Expand", moves=True)
def expand(b: NodeBuilder, x: Value, shape: Value) -> Value:
    return expand_to(b, x, broadcast(x.shape, tuple(b.integers(shape))))


@lowers("Tile", moves=True)
def tile(b: NodeBuilder, x: Value, repeats: Value) -> Value:
    counts = b.integers(repeats)
    require(len(counts) == x.rank, f"{counts} is not a count for each axis of {x.type}")
    for axis, count in enumerate(counts):
        if count != 1:
            before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            copies = expand_to(b, b.reshape(x, (*before, 1, size, *after)), (*before, count, size, *after))
            x = b.reshape(copies, (*before, count * size, *after))
    return x


@lowers("Concat")
def concat(b: NodeBuilder, *parts: Value, axis: int) -> Value:
    filled = [part for part in parts if part.type.size != 0] or parts  # exporters give empty parts any shape
    return b.add(Concat(normalized_axis(axis, filled[0].rank)), *filled)


@lowers("Split", moves=True)
def split_up(
    b: NodeBuilder,
    x: Value,
    given: Value | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int = 0,
) -> list[Value]:
    axis, sizes = normalized_axis(axis, x.rank), b.integers(given or split)
    if not sizes:
        count = num_outputs or len(b.operation.outputs)
        require(count <= len(b.operation.outputs) + x.shape[axis], f"{x.type} cannot be split in {count}")
        each = ceil_div(x.shape[axis], count)
        sizes = [larger(smaller(each, x.shape[axis] - i * each), 0) for i in range(count)]
    return split_by(b, x, axis, sizes)


def split_by(b: NodeBuilder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    fits = all(size >= 0 for size in sizes) and assume_equal(sum(sizes), x.shape[axis])
    require(fits, f"axis {axis} of {x.type} does not split into {list(sizes)}")
    return [part_of(b, x, axis, *pair) for pair in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)]


@lowers("Slice", moves=True)
def slice_of(
    b: NodeBuilder,
    x: Value,
    given_starts: Value | None = None,
    given_ends: Value | None = None,
    given_axes: Value | None = None,
    steps: Value | None = None,
    *,
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    axes: Sequence[int] = (),
) -> Value:
    offsets = Offsets(b)
    if not b.in_loop:
        b.await_all(given_starts, given_ends, given_axes, steps)
    if given_starts and given_ends:
        starts, ends = offsets.of(given_starts), offsets.of(given_ends)
    axes = normalized_axes(b.integers(given_axes or axes) or range(len(starts)), x.rank)
    slices = [slice(None)] * x.rank
    for entry, (axis, start, end, step) in enumerate(
        zip(axes, starts, ends, b.integers(steps) or [1] * len(starts), strict=True)
    ):
        size = x.shape[axis]
        if given_starts and not offsets.is_known(start, end):
            if step != 1 or (length := offsets.length_within(start, end, size)) is None:
                raise Undecided(value for value in (given_starts, given_ends) if value and b.numbers_in(value) is None)
            x = part_at(b, x, axis, element_of(b, given_starts, entry), length)
            continue
        # Unlike Python, ONNX clamps a backward slice's start to the first element.
        step = (
            max(min(int(step), LARGEST_SIZE), -LARGEST_SIZE)
            if is_open(size, step)
            else max(min(step, size + 1), -size - 1)
        )
        slices[axis] = slice(start if step > 0 or start == -1 else larger(start, -size), end, step)
    return b.slice(x, slices)


@lowers("Pad")
def pad(
    b: NodeBuilder,
    x: Value,
    given: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
    pads: Sequence[int] = (),
    value: float = 0.0,
) -> Value:
    mode = b.choose("mode", mode, {name: name for name in ("constant", "reflect", "edge", "wrap")})
    amounts, chosen = b.integers(given or pads), normalized_axes(b.integers(axes) if axes else range(x.rank), x.rank)
    require(len(amounts) == 2 * len(chosen), f"{amounts} are not two amounts for each padded axis of {x.type}")
    pairs = [(0, 0)] * x.rank
    for i, axis in enumerate(chosen):
        pairs[axis] = (amounts[i], amounts[len(chosen) + i])
    if any(amount < 0 for amount in amounts):
        sizes = [size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True)]
        require(all(size >= 0 for size in sizes), f"{amounts} crop more than all of {x.type}")
        axes_ = zip(pairs, x.shape, strict=True)
        x = b.slice(x, [slice(larger(-pair[0], 0), larger(size + smaller(pair[1], 0), 0)) for pair, size in axes_])
        befores = [smaller(larger(pair[0], 0), size) for pair, size in zip(pairs, sizes, strict=True)]
        pairs = [(before, size - before - kept) for before, size, kept in zip(befores, sizes, x.shape, strict=True)]
    if mode == "constant":
        scalar = b.reshape(fill, ()) if fill and fill.type.size else constant(value, x.dtype)
        return b.add(Pad(tuple(pairs)), x, scalar)
    for axis, pair in enumerate(pairs):
        check_type(TensorType(x.dtype, (x.shape[axis] + sum(pair),)))
        if pair == (0, 0):
            continue
        size = x.shape[axis]
        if (
            not is_open(size, *pair)
            or not size >= 1
            or not (mode == "edge" or all(n <= size - (mode == "reflect") for n in pair))
        ):
            x = take(b, x, axis, np.pad(np.arange(size), [*map(int, pair)], mode))  # type: ignore[call-overload]
        else:
            x = _PADDINGS[mode](b, x, axis, pair)
    return x


@lowers("DepthToSpace", moves=True)
def depth_to_space(b: NodeBuilder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    size, depth = blocksize, channels // blocksize**2
    parts, order = b.choose(
        "mode",
        mode,
        {"DCR": ((size, size, depth), (0, 3, 4, 1, 5, 2)), "CRD": ((depth, size, size), (0, 1, 4, 2, 5, 3))},
    )
    woven = b.transpose(b.reshape(x, (batch, *parts, height, width)), order)
    return b.reshape(woven, (batch, depth, height * size, width * size))


@lowers("SpaceToDepth", moves=True)
def space_to_depth(b: NodeBuilder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    size, order = blocksize, b.choose("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    blocks = b.transpose(b.reshape(x, (batch, channels, height // size, size, width // size, size)), order)
    return b.reshape(blocks, (batch, channels * size**2, height // size, width // size))
