"""The sizes that Resize gives, and where its samples lie: in float32, as in ONNX Runtime, so that ties fall alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from strop.errors import require
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators.shapes import normalized_axes
from strop.importers.regions import Undecided
from strop.ir.graph import Value
from strop.ir.size import is_open, larger, smaller
from strop.ir.types import F32, F64, I64
from strop.ops.arithmetic import Add, Div, Mul, Sub
from strop.ops.builder import constant
from strop.ops.functions import Floor

_SIZES_CHECKED = 1 << 16


@dataclass(frozen=True)
class Axis:
    """An axis of `size` becomes one of `resized`. `factor` is None where the scale is just their ratio.

    `start` and `end` are those of the region of interest, as parts of the axis.
    """

    size: int
    resized: int
    factor: float | None
    start: float
    end: float

    def scale(self, b: NodeBuilder) -> Value:
        if self.factor is None:
            return b.add(Div(), b.sizes(self.resized, F32), b.sizes(larger(self.size, 1), F32))
        return constant(self.factor, F32)


def axes_of(
    b: NodeBuilder,
    x: Value,
    roi: Value | None,
    scales: Value | None,
    sizes: Value | None,
    axes: Sequence[int],
    policy: str,
) -> dict[int, Axis]:
    b.await_all(roi, scales, sizes)
    chosen = normalized_axes(axes or range(x.rank), x.rank)
    old = [x.shape[axis] for axis in chosen]
    factors: Sequence[float | None] = [None] * len(chosen)
    if sizes and sizes.type.size:
        new = b.integers(sizes)
        choices = {"stretch": None, "not_larger": min, "not_smaller": max}
        if common := b.choose("keep_aspect_ratio_policy", policy, choices):
            factor = common(np.array(new, F32) / np.maximum(np.array(old, F32), 1))
            new, factors = [int(factor * F32.type(size) + 0.5) for size in old], [float(factor)] * len(old)
    else:
        require(scales and scales.type.size, "it has neither scales nor sizes")
        factors = given = b.known(scales).astype(F32).tolist() if scales else []
        new = _scaled_sizes(b, old, given)
    starts, ends = b.known(roi).astype(F32).reshape(2, -1).tolist() if roi else ([0] * len(old), [1] * len(old))
    return dict(zip(chosen, (Axis(*row) for row in zip(old, new, factors, starts, ends, strict=True)), strict=True))


def _scaled_sizes(b: NodeBuilder, sizes: Sequence[int], factors: Sequence[float]) -> list[int]:
    """A size that no fraction gives is computed by the run, and is a new dimension from there on."""
    found = [_scaled(size, factor) for size, factor in zip(sizes, factors, strict=True)]
    if None not in found:
        return [size for size in found if size is not None]
    (computed,) = b.progress or [b.cast(b.add(Floor(), b.add(Mul(), b.sizes(sizes, F32), constant(factors, F32))), I64)]
    if (numbers := b.numbers_in(computed)) is None:
        raise Undecided([computed], progress=[computed])
    return [number if size is None else size for size, number in zip(found, numbers, strict=True)]


def _scaled(size: int, factor: float) -> int | None:
    """The float32 product, rounded down. An open size is multiplied by a fraction, up to where that gives the same."""
    if factor == 1:
        return size
    if is_open(size) and 2**-12 <= factor < 2**20:
        fraction = Fraction(factor).limit_denominator(4096)
        limit = _first_difference(factor, fraction)
        return size * fraction.numerator // fraction.denominator if limit >= _SIZES_CHECKED and size < limit else None
    return int(np.floor(F32.type(factor) * F32.type(int(size))))


def _first_difference(factor: float, fraction: Fraction) -> int:
    """Below this size, the float32 product with `factor` and the exact one with `fraction` round down alike."""
    above, below = fraction.as_integer_ratio()
    if fraction == factor:
        return 2**24 // above
    sizes, limit = np.arange(_SIZES_CHECKED), _SIZES_CHECKED
    if F32.type(above / below) == factor:  # errors stay under 1 / below, so only a product that is whole can differ
        sizes, limit = sizes * below, min(_SIZES_CHECKED * below, 2**23 // above)
    differ = np.floor(sizes.astype(F32) * F32.type(factor)) != sizes * above // below
    return int(sizes[differ].min(initial=limit))


def _centres(b: NodeBuilder, x: Value, axis: Axis) -> Value:
    return b.add(Div(), b.add(Add(), x, 0.5), b.cast(axis.scale(b), x.dtype))


def _half_pixel(b: NodeBuilder, x: Value, axis: Axis) -> Value:
    return b.add(Sub(), _centres(b, x, axis), 0.5)


def _symmetric(b: NodeBuilder, x: Value, axis: Axis) -> Value:
    share = b.add(Div(), axis.resized, b.add(Mul(), axis.scale(b), axis.size))
    offset = b.add(Mul(), b.add(Mul(), b.sizes(axis.size, F32), 0.5), b.add(Sub(), 1, share))
    return b.cast(b.add(Add(), _half_pixel(b, b.cast(x, F64), axis), b.cast(offset, F64)), F32)


def _as_in_pytorch(b: NodeBuilder, x: Value, axis: Axis) -> Value:
    """A lone output is at the start."""
    return b.add(Mul(), _half_pixel(b, x, axis), larger(smaller(axis.resized - 1, 1), 0))


def _corners_aligned(b: NodeBuilder, x: Value, axis: Axis) -> Value:
    return b.add(Div(), b.add(Mul(), x, axis.size - 1), larger(axis.resized - 1, 1))


def _cropped(b: NodeBuilder, x: Value, axis: Axis) -> Value:
    start, end, last = F32.type(axis.start), F32.type(axis.end), b.sizes(axis.size - 1, F32)
    if axis.resized <= 1:
        return b.add(Add(), x, b.add(Mul(), last, float((start + end) * 0.5)))
    steps = _corners_aligned(b, b.add(Mul(), x, float(end - start)), axis)
    return b.add(Add(), b.add(Mul(), last, axis.start), steps)


COORDINATES: dict[str, Callable[[NodeBuilder, Value, Axis], Value]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": _as_in_pytorch,
    "align_corners": _corners_aligned,
    "asymmetric": lambda b, x, axis: b.add(Div(), x, axis.scale(b)),
    "tf_half_pixel_for_nn": _centres,
    "tf_crop_and_resize": _cropped,
}
"""Each gives the place in the input of the outputs at the positions `x`."""
