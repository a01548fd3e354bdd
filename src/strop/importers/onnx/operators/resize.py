"""Resize and Upsample, one axis at a time. Coordinates are float32, as in ONNX Runtime, so that ties fall alike."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from strop.errors import require
from strop.importers.onnx.operators.resize_open import TIE, resized_open
from strop.importers.onnx.operators.shapes import normalized_axes
from strop.importers.onnx.registry import lowers
from strop.importers.onnx.site import Site
from strop.ir.graph import Value
from strop.ir.size import is_open
from strop.ir.types import F32, F64, I64, Array, TensorType
from strop.ir.verify import check_type
from strop.ops.arithmetic import Clamp, Select
from strop.ops.builder import constant
from strop.ops.functions import Round
from strop.ops.recipes.resample import blend, take


@dataclass(frozen=True)
class _Axis:
    size: int
    resized: int
    scale: np.float32
    start: np.float32
    end: np.float32


def _half_pixel(x: Array, axis: _Axis) -> Array:
    return (x + 0.5) / axis.scale - 0.5


def _symmetric(x: Array, axis: _Axis) -> Array:
    offset = np.float32(axis.size / 2) * (1 - axis.resized / (axis.scale * axis.size))
    return (_half_pixel(x.astype(F64), axis) + offset).astype(F32)


def _cropped(x: Array, axis: _Axis) -> Array:
    if axis.resized == 1:
        return x + (axis.start + axis.end) * 0.5 * (axis.size - 1)
    return axis.start * (axis.size - 1) + x * (axis.end - axis.start) * (axis.size - 1) / (axis.resized - 1)


_COORDINATES: dict[str, Callable[[Array, _Axis], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda x, axis: _half_pixel(x, axis) if axis.resized > 1 else x,
    "align_corners": lambda x, axis: x * (axis.size - 1) / max(axis.resized - 1, 1),
    "asymmetric": lambda x, axis: x / axis.scale,
    "tf_half_pixel_for_nn": lambda x, axis: (x + 0.5) / axis.scale,
    "tf_crop_and_resize": _cropped,
}
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_REACH = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2}


def _kernel(distance: Array, reach: int, a: float) -> Array:
    if reach == 1:
        return (1 - distance).clip(0)
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _taps(at: Array, size: int, reach: int, stretch: float, a: float, exclude_outside: int) -> tuple[Array, Array]:
    """Sources and weights, [taps, outputs]. Antialiasing stretches the kernel."""
    radius = math.ceil(reach * stretch)
    check_type(TensorType(F64, (2 * radius, at.size)))
    sources = np.floor(at) + np.arange(1 - radius, radius + 1)[:, None]
    weights = _kernel(np.abs(sources - at) / stretch, reach, a)
    if exclude_outside:
        weights = weights * ((sources >= 0) & (sources < size))
    total = weights.sum(0)
    used = weights.any(1) | (np.arange(2 * radius) == radius - 1)
    return sources.clip(0, size - 1).astype(I64)[used], (weights / np.where(total, total, 1))[used]


def _axes_of(
    b: Site, x: Value, roi: Value | None, scales: Value | None, sizes: Value | None, axes: Sequence[int], policy: str
) -> dict[int, _Axis]:
    chosen = normalized_axes(axes or range(x.rank), x.rank)
    old = np.array([x.shape[axis] for axis in chosen], F32)
    if sizes and sizes.type.size:
        new = np.array(b.integers(sizes))
        factors = new.astype(F32) / np.maximum(old, 1)
        if common := b.choose(
            "keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max}
        ):
            factors = np.full_like(factors, common(factors))
            new = np.floor(factors * old + 0.5)
    else:
        require(scales and scales.type.size, "it has neither scales nor sizes")
        factors = b.known(scales).astype(F32) if scales else old
        new = np.floor(factors * old)
    starts, ends = b.known(roi).astype(F32).reshape(2, -1) if roi else (old * 0, old * 0 + 1)
    rows = zip(chosen, new, factors, starts, ends, strict=True)
    found = {axis: _Axis(x.shape[axis], int(size), *rest) for axis, size, *rest in rows}
    shape = tuple(found[axis].resized if axis in found else size for axis, size in enumerate(x.shape))
    require(min(shape) >= 0 and (x.type.size or 0 in shape), f"{x.type} cannot be resized to {list(shape)}")
    check_type(TensorType(x.dtype, shape))
    return found


@lowers("Resize")
def resize(
    b: Site,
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
    place = b.choose("coordinate_transformation_mode", coordinate_transformation_mode, _COORDINATES)
    reach, dtype, cropping = b.choose("mode", mode, _REACH), x.dtype, place is _cropped
    is_plain = not (cropping or antialias or exclude_outside or reach > 1) and keep_aspect_ratio_policy == "stretch"
    given = sizes if sizes and sizes.type.size else None
    if is_plain and (x.dtype == F32 or not reach) and is_open(*x.shape, *b.integers(given)):
        chosen, rounding = normalized_axes(axes or range(x.rank), x.rank), "" if early else nearest_mode
        return resized_open(b, x, chosen, given, scales, coordinate_transformation_mode, rounding, bool(reach))
    resized = _axes_of(b, x, roi if cropping else None, scales, sizes, axes, keep_aspect_ratio_policy)
    x = b.cast(x, np.promote_types(dtype, F32)) if reach else x
    outside = np.zeros((), bool)
    for index, axis in sorted(resized.items(), key=lambda item: (item[1].scale, -item[0])):
        if (axis.scale == axis.end == 1 and axis.start == 0) or axis.size == axis.resized == 0:
            continue
        at = place(np.arange(axis.resized, dtype=F32), axis).astype(F64)
        if cropping:
            outside = outside | ((at < 0) | (at > axis.size - 1)).reshape(-1, *(1,) * (x.rank - index - 1))
        if reach:
            stretch = max(1 / float(axis.scale), 1) if antialias and axis.resized else 1
            x = blend(b, x, index, *_taps(at, axis.size, reach, stretch, cubic_coeff_a, exclude_outside))
        else:
            rounding = ("ceil" if axis.scale < 1 else "floor") if early else nearest_mode
            x = take(b, x, index, b.choose("nearest_mode", rounding, _NEAREST)(at).clip(0, axis.size - 1).astype(I64))
    if x.dtype != dtype:
        x = b.cast(b.add(Clamp(np.iinfo(dtype).min, np.iinfo(dtype).max), b.add(Round(), x)), dtype)
    return b.add(Select(), constant(outside), extrapolation_value, x) if outside.any() else x


@lowers("Upsample")
def upsample(
    b: Site, x: Value, given: Value | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()
) -> Value:
    return resize(b, x, given or constant(scales, F32), mode=mode)
