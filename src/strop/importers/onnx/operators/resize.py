"""Resize and Upsample, one axis at a time. For fixed sizes, the builder folds the indices and weights to constants."""

import math
from collections.abc import Sequence

import numpy as np

from strop.errors import require
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators.resize_geometry import COORDINATES, Axis, axes_of
from strop.importers.onnx.registry import lowers
from strop.ir.graph import Value
from strop.ir.op import Op
from strop.ir.size import ceil_div, exact_quotient, is_open, larger, typical
from strop.ir.types import F32, F64, TensorType
from strop.ir.verify import check_type
from strop.ops.arithmetic import Add, Clamp, Div, Equal, Greater, Less, Maximum, Mul, Or, Select, Sub
from strop.ops.builder import constant
from strop.ops.functions import Floor, Round
from strop.ops.interpolation import CubicWeight, LinearWeight
from strop.ops.recipes.resample import blend, repeated, take, within_axis
from strop.ops.reduction import Reduce
from strop.ops.sequence import Iota

_TIE = 1e-6
"""How near to halfway a coordinate counts as halfway."""
_ROUNDS_UP_BEYOND = {"round_prefer_floor": 0.5 + _TIE, "round_prefer_ceil": 0.5 - _TIE, "floor": 1, "ceil": 0}
_REPEATING = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    *((mode, f"round_prefer_{tie}") for mode in ("half_pixel", "pytorch_half_pixel") for tie in ("floor", "ceil")),
}
"""The placements and roundings by which a whole scale repeats each element."""
_REACH = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2}


def _nearest(b: NodeBuilder, x: Value, index: int, axis: Axis, at: Value, placement: str, rounding: str) -> Value:
    times = exact_quotient(axis.resized, axis.size) if is_open(axis.size) else None
    if (
        times is not None
        and not is_open(times)
        and axis.factor in (None, times)
        and (placement, rounding) in _REPEATING
    ):
        return repeated(b, x, index, times)
    below = b.add(Floor(), at)
    goes_up = b.add(Greater(), b.add(Sub(), at, below), b.choose("nearest_mode", rounding, _ROUNDS_UP_BEYOND))
    return take(b, x, index, within_axis(b, b.add(Add(), below, b.cast(goes_up, at.dtype)), axis.size))


def _radius(axis: Axis, reach: int) -> int:
    """The taps on each side of an antialiased sample, whose kernel is stretched by as much as the axis shrinks."""
    if axis.factor is None:
        return larger(ceil_div(reach * axis.size, larger(axis.resized, 1)), reach)
    return math.ceil(reach * max(1 / axis.factor, 1))


def _taps(
    b: NodeBuilder, axis: Axis, at: Value, kernel: Op, antialias: bool, exclude_outside: bool
) -> tuple[Value, Value]:
    """Sources and weights, [taps, outputs]."""
    reach = 1 if isinstance(kernel, LinearWeight) else 2
    radius, at = _radius(axis, reach) if antialias else reach, at if at.data is None else b.cast(at, F64)
    check_type(TensorType(F64, (2 * radius, axis.resized)))
    steps = b.reshape(b.add(Add(), b.cast(b.add(Iota(2 * radius)), at.dtype), 1 - radius), (2 * radius, 1))
    places = b.add(Add(), b.add(Floor(), at), steps)
    offsets, sources = b.add(Sub(), places, at), within_axis(b, places, axis.size)
    if antialias:
        offsets = b.add(Div(), offsets, b.add(Maximum(), b.add(Div(), 1, b.cast(axis.scale(b), at.dtype)), 1))
    weights = b.add(kernel, offsets)
    if exclude_outside:
        weights = b.add(Mul(), weights, b.cast(b.add(Equal(), b.cast(sources, at.dtype), places), at.dtype))
    if antialias or exclude_outside:
        total = b.add(Reduce("add", (0,)), weights)
        weights = b.add(Div(), weights, b.add(Select(), b.add(Equal(), total, 0), 1, total))
    if sources.data is None or weights.data is None:
        return sources, weights
    used = weights.data.any(1) | (np.arange(2 * radius) == radius - 1)
    return constant(sources.data[used]), constant(weights.data[used])


def _is_unchanged(axis: Axis, placement: str) -> bool:
    if axis.size == axis.resized == 0:
        return True
    if (axis.start, axis.end) != (0, 1) or axis.factor not in (None, 1):
        return False
    if placement == "tf_half_pixel_for_nn":  # unlike the others, it would move the samples of sizes that prove equal
        return bool(axis.size >= axis.resized and axis.size <= axis.resized)
    return axis.size == axis.resized


@lowers("Resize")
def resize(
    b: NodeBuilder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    early = b.opset < 11  # these have only scales, and one way to place samples
    if early:
        roi, scales, coordinate_transformation_mode = None, roi, "asymmetric"
    placement = coordinate_transformation_mode
    place, cropping = b.choose("coordinate_transformation_mode", placement, COORDINATES), "crop" in placement
    reach, dtype = b.choose("mode", mode, _REACH), x.dtype
    resized = axes_of(b, x, roi if cropping else None, scales, sizes, axes, keep_aspect_ratio_policy)
    shape = tuple(resized[axis].resized if axis in resized else size for axis, size in enumerate(x.shape))
    require(
        all(size >= 0 for size in shape) and (x.type.size != 0 or 0 in shape),
        f"{x.type} cannot be resized to {list(shape)}",
    )
    check_type(TensorType(dtype, shape))
    x, outside = b.cast(x, np.promote_types(dtype, F32)) if reach else x, constant(False)
    for index, axis in sorted(
        resized.items(), key=lambda item: (_growth(item[1], dtype.kind != "f" and reach > 0), -item[0])
    ):
        if _is_unchanged(axis, placement):
            continue
        at = place(b, b.cast(b.add(Iota(axis.resized)), F32), axis)
        if cropping:
            beyond = b.add(Or(), b.add(Less(), at, 0), b.add(Greater(), at, axis.size - 1))
            outside = b.add(Or(), outside, b.reshape(beyond, (axis.resized, *(1,) * (x.rank - index - 1))))
        if reach:
            kernel = LinearWeight() if reach == 1 else CubicWeight(cubic_coeff_a)
            x = blend(
                b, x, index, *_taps(b, axis, at, kernel, bool(antialias and axis.resized != 0), bool(exclude_outside))
            )
        else:
            rounding = ("ceil" if (axis.factor or 1) < 1 else "floor") if early else nearest_mode
            x = _nearest(b, x, index, axis, at, placement, rounding)
    if x.dtype != dtype:
        x = b.cast(b.add(Clamp(np.iinfo(dtype).min, np.iinfo(dtype).max), b.add(Round(), x)), dtype)
    return b.add(Select(), outside, extrapolation_value, x) if outside.data is None or outside.data.any() else x


def _growth(axis: Axis, is_rounded: bool) -> float:
    """Axes that shrink go first. The order shows in a result that is rounded to integers, so that takes the sizes."""
    if is_rounded and not _is_unchanged(axis, ""):
        return axis.factor or int(axis.resized) / max(int(axis.size), 1)
    return axis.factor or typical(axis.resized) / max(typical(axis.size), 1)


@lowers("Upsample")
def upsample(
    b: NodeBuilder, x: Value, given: Value | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()
) -> Value:
    return resize(b, x, given or constant(scales, F32), mode=mode)
