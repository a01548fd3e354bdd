"""The StableHLO operators that LiteRT's converters leave in a model, where TFLite has no equal."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from strop.errors import Unsupported, require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.operators.creation import dilated
from strop.importers.tflite.operators.indexing import gathered_at, indices_of, positions
from strop.importers.tflite.operators.movement import unstacked
from strop.ir.graph import Value
from strop.ir.op import Op
from strop.ir.types import BOOL, F32, I32, I64, Shape
from strop.ops import arithmetic as ops
from strop.ops.base import normalized_axis
from strop.ops.builder import Builder, constant
from strop.ops.elementary import BitCast, Shift
from strop.ops.gather import Gather
from strop.ops.movement import Broadcast, Pad
from strop.ops.reduction import Combine, Pool
from strop.ops.scatter import ScatterNd
from strop.ops.selection import TopK
from strop.ops.window import Window

_COMBINES: dict[str, Combine] = {
    "ADD": "add",
    "MULTIPLY": "mul",
    "MUL": "mul",
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "LOGICAL_AND": "min",
    "LOGICAL_OR": "max",
}
_NUMBERED_COMBINES: dict[int, Combine] = {1: "add", 2: "mul", 3: "min", 4: "max", 5: "min", 6: "max"}
_OPS: dict[Combine, Op] = {"add": ops.Add(), "mul": ops.Mul(), "max": ops.Maximum(), "min": ops.Minimum()}
_DIRECTIONS = (ops.Equal(), ops.NotEqual(), ops.GreaterEqual(), ops.Greater(), ops.LessEqual(), ops.Less())
_TOTAL_ORDER = 2


@lowers(*(f"STABLEHLO_{name}" for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM", "AND", "SHIFT_LEFT")))
def elementwise(call: Call) -> Value:
    name, x = call.kind.removeprefix("STABLEHLO_"), call.input(0)
    if call.quantized:
        raise Unsupported(f"it has no form for quantised {x.dtype}")
    if name not in _COMBINES:
        return call.b.add(ops.And() if name == "AND" else Shift(left=True), x, call.input(1))
    return _combined(call.b, _COMBINES[name], x, call.input(1))


def _combined(b: Builder, combine: Combine, x: Value, y: Value) -> Value:
    if x.dtype == BOOL:
        return b.add(ops.Or() if combine in ("add", "max") else ops.And(), x, y)
    return b.add(_OPS[combine], x, y)


def _comparable(b: Builder, x: Value, compare_type: int) -> Value:
    """In the total order, -0 comes before 0 and NaNs lie at the ends. These integers are ordered so."""
    if compare_type != _TOTAL_ORDER or x.dtype.kind != "f":
        return x
    bits = b.add(BitCast(I32), b.cast(x, F32)) if x.dtype.itemsize <= 4 else b.add(BitCast(I64), x)
    return b.add(ops.Select(), b.add(ops.Less(), bits, 0), b.add(ops.Xor(), bits, int(np.iinfo(bits.dtype).max)), bits)


@lowers("STABLEHLO_COMPARE")
def compare(call: Call) -> Value:
    b, direction = call.b, call.options["comparison_direction"]
    require(0 <= direction < len(_DIRECTIONS), f"there is no comparison number {direction}")
    return b.add(_DIRECTIONS[direction], *(_comparable(b, call.input(i), call.options["compare_type"]) for i in (0, 1)))


@lowers("STABLEHLO_SORT")
def sort(call: Call) -> list[Value]:
    """Every input is put in the order of the first, and ties keep their order."""
    b, keys, (body,) = call.b, call.input(), call.operator.subgraphs
    test = body.operators[0] if len(body.operators) == 1 else None
    direction = test.options.get("comparison_direction", 0) if test else 0
    if (
        not test
        or list(test.inputs) != body.inputs[:2]
        or list(test.outputs) != body.outputs
        or not 2 <= direction <= 5
    ):
        raise Unsupported("its subgraph must be one comparison of the first input's elements")
    require(all(x.shape == keys.shape for x in call.inputs), "its inputs differ in shape")
    axis = normalized_axis(call.options["dimension"], keys.rank)
    ranking = TopK(keys.shape[axis], axis, largest=direction <= 3)
    _, order = b.add_many(ranking, _comparable(b, keys, test.options["compare_type"]))
    places = [order if i == axis else positions(b, size, keys.rank - i - 1) for i, size in enumerate(keys.shape)]
    return [gathered_at(b, x, places) for x in call.inputs]


def _combine_of(call: Call) -> Combine | None:
    """What the operator's subgraph does with its two scalars, or None if it just returns the second."""
    (body,) = call.operator.subgraphs
    if not body.operators and len(body.inputs) == 2 and body.outputs == body.inputs[1:]:
        return None
    match body.operators:
        case [only] if set(only.inputs) == set(body.inputs) and list(only.outputs) == body.outputs:
            plain = only.options.get("fused_activation_function", "NONE") == "NONE"
            if plain and (combine := _COMBINES.get(only.kind.removeprefix("STABLEHLO_"))):
                return combine
    raise Unsupported("its subgraph must be one sum, product, minimum or maximum of its two inputs")


def _padded(
    b: Builder, x: Value, fill: Value, low: Sequence[int], high: Sequence[int], factors: Sequence[int]
) -> Value:
    """Dilates, and then pads each end, or crops it by a negative amount."""
    fits = len(low) == len(high) == len(factors) == x.rank and min(factors, default=1) > 0
    require(fits, f"its padding does not fit {x.type}")
    x = dilated(b, x, factors, fill)
    x = b.add(Pad(tuple((max(before, 0), max(after, 0)) for before, after in zip(low, high, strict=True))), x, fill)
    ends = zip(low, high, x.shape, strict=True)
    return b.slice(x, [slice(max(-before, 0), max(size + min(after, 0), 0)) for before, after, size in ends])


@lowers("STABLEHLO_PAD")
def pad(call: Call) -> Value:
    b, o = call.b, call.options
    factors = [between + 1 for between in o["interior_padding"]]
    return _padded(
        b, call.input(), b.reshape(call.input(1), ()), o["edge_padding_low"], o["edge_padding_high"], factors
    )


@lowers("STABLEHLO_REDUCE_WINDOW", "REDUCE_WINDOW")
def reduce_window(call: Call) -> Value:
    b, x, o, start = call.b, call.input(), call.options, call.b.reshape(call.input(1), ())
    if call.kind == "REDUCE_WINDOW":
        call.await_all(2, 3, 4)
        combine = _NUMBERED_COMBINES.get(o["reduce_function"])
        size, strides, dilations = (tuple(call.integers(position, x.rank)) for position in (2, 3, 4))
    else:
        ones, pads = (1,) * x.rank, o["padding"] or (0, 0) * x.rank
        combine, x = _combine_of(call), _padded(b, x, start, pads[::2], pads[1::2], o["base_dilations"] or ones)
        size, strides, dilations = o["window_dimensions"], o["window_strides"] or ones, o["window_dilations"] or ones
    if combine is None:
        raise Unsupported("it must take a sum, a product, a minimum or a maximum")
    require(len(size) == len(strides) == len(dilations) == x.rank, f"its window does not fit {x.type}")
    spans = Window.valid(size, strides, dilations).spans
    shape = tuple(max((n - span) // step + 1, 0) for n, span, step in zip(x.shape, spans, strides, strict=True))
    moving = [axis for axis in range(x.rank) if size[axis] > 1 or strides[axis] > 1]
    if 0 in shape:
        return constant(np.empty(shape, x.dtype))
    if moving:  # the axes before those are a pool's batch, and the axes after them its channels
        axes = slice(moving[0], moving[-1] + 1)
        image = b.reshape(x, (math.prod(x.shape[: axes.start]), *x.shape[axes], math.prod(x.shape[axes.stop :])))
        x = b.reshape(b.add(Pool(combine, Window.valid(size[axes], strides[axes], dilations[axes])), image), shape)
    return _combined(b, combine, x, start)


class _Windows:
    """The windows of an operand that a gather reads or a scatter writes, one for each vector of start indices.

    Both work on the operand as a matrix. Its columns span the `whole` axes, which every window covers entirely, and
    its rows the `partial` ones.
    """

    def __init__(self, call: Call, sizes: Sequence[int], indexed: Sequence[int]) -> None:
        self.b, self.x, self.sizes = call.b, call.input(), sizes
        x, indices, vector = self.x, self.b.cast(indices_of(call, 1), I64), call.options["index_vector_dim"]
        fits = len(sizes) == x.rank and all(0 <= size <= n for size, n in zip(sizes, x.shape, strict=True))
        require(fits and _are_axes(indexed, x.rank) and 0 <= vector <= indices.rank, f"its windows do not fit {x.type}")
        indices = self.b.reshape(indices, (*indices.shape, 1)) if vector == indices.rank else indices
        require(indices.shape[vector] == len(indexed), f"{indices.type} does not hold {len(indexed)} coordinate(s)")
        self.batch: Shape = indices.shape[:vector] + indices.shape[vector + 1 :]
        self.count = math.prod(self.batch)
        self.starts = dict(zip(indexed, unstacked(self.b, indices, vector), strict=True))
        self.partial = [axis for axis in range(x.rank) if axis in indexed or sizes[axis] < x.shape[axis]]
        self.whole = [axis for axis in range(x.rank) if axis not in self.partial]
        self.order = self.partial + self.whole
        self.rows, self.columns = (math.prod(x.shape[a] for a in axes) for axes in (self.partial, self.whole))
        require(self.rows < 2**31 - 1, f"{x.type} has too many rows")

    def matrix(self) -> Value:
        return self.b.reshape(self.b.transpose(self.x, self.order), (self.rows, self.columns))

    def row_numbers(self, clamped: bool) -> Value:
        """[window, *partial axes]. Each window is moved inside the operand, or else a row outside it is `rows`."""
        b, row, inside = self.b, constant(0, I64), []
        for depth, axis in enumerate(self.partial):
            size, limit = self.sizes[axis], self.x.shape[axis]
            at = b.cast(positions(b, size, len(self.partial) - depth - 1), I64)
            if start := self.starts.get(axis):
                start = b.add(ops.Clamp(0, limit - size) if clamped else ops.Clamp(-size, limit), start)
                at = b.add(ops.Add(), b.reshape(start, (self.count, *(1,) * len(self.partial))), at)
                inside += [] if clamped else [b.add(ops.GreaterEqual(), at, 0), b.add(ops.Less(), at, limit)]
            row = b.add(ops.Add(), b.add(ops.Mul(), row, limit), at)
        if inside:
            row = b.add(ops.Select(), functools.reduce(functools.partial(b.add, ops.And()), inside), row, self.rows)
        return b.add(Broadcast((self.count, *(self.sizes[axis] for axis in self.partial))), b.cast(row, I32))


def _are_axes(axes: Sequence[int], rank: int) -> bool:
    return len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)


@lowers("STABLEHLO_GATHER")
def gather(call: Call) -> Value:
    b, o = call.b, call.options
    windows, offsets = _Windows(call, o["slice_sizes"], o["start_index_map"]), o["offset_dims"]
    kept = [size for axis, size in enumerate(windows.sizes) if axis not in o["collapsed_slice_dims"]]
    rank = len(windows.batch) + len(kept)
    require(len(offsets) == len(kept) and _are_axes(offsets, rank), "its offset_dims do not fit its windows")
    found = b.add(Gather(0), windows.matrix(), windows.row_numbers(clamped=True))
    found = b.reshape(found, (windows.count, *(windows.sizes[axis] for axis in windows.order)))
    found = b.reshape(b.transpose(found, (0, *np.argsort(windows.order) + 1)), (*windows.batch, *kept))
    return b.transpose(found, np.argsort([*(axis for axis in range(rank) if axis not in offsets), *offsets]))


@lowers("STABLEHLO_SCATTER")
def scatter(call: Call) -> Value:
    """An update outside the operand is dropped: it goes to a spare row."""
    b, o, x, updates = call.b, call.options, call.input(), call.input(2)
    inner, spanned = o["update_window_dims"], [axis for axis in range(x.rank) if axis not in o["inserted_window_dims"]]
    require(len(inner) == len(spanned) and _are_axes(inner, updates.rank), f"{updates.type} does not fit {x.type}")
    sizes = [updates.shape[inner[spanned.index(axis)]] if axis in spanned else 1 for axis in range(x.rank)]
    windows = _Windows(call, sizes, o["scatter_dims_to_operand_dims"])
    updates = b.transpose(updates, (*(axis for axis in range(updates.rank) if axis not in inner), *inner))
    updates = b.transpose(b.reshape(updates, (windows.count, *sizes)), (0, *(axis + 1 for axis in windows.order)))
    rows = windows.row_numbers(clamped=False)
    table = b.add(Pad(((0, 1), (0, 0))), windows.matrix(), constant(0, x.dtype))
    rows, updates = b.reshape(rows, (rows.type.size, 1)), b.reshape(updates, (rows.type.size, windows.columns))
    table = b.slice(b.add(ScatterNd(_combine_of(call)), table, rows, updates), [slice(windows.rows)])
    return b.transpose(b.reshape(table, (x.shape[axis] for axis in windows.order)), np.argsort(windows.order))
