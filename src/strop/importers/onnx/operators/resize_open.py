"""Nearest and linear Resize of axes whose sizes are open. The run computes the coordinates, in float32."""

from collections.abc import Sequence
from fractions import Fraction

from strop.errors import require
from strop.importers.onnx.site import Site
from strop.ir.graph import Value
from strop.ir.size import Specialise, dims_of, exact_quotient, is_open, larger, smaller, typical
from strop.ir.types import F32, F64, I32
from strop.ops.arithmetic import Add, Div, Maximum, Minimum, Mul, Sub
from strop.ops.builder import constant
from strop.ops.functions import Ceil, Floor
from strop.ops.gather import Gather
from strop.ops.recipes.resample import repeated
from strop.ops.sequence import Iota

TIE = 1e-6
"""How near to halfway a coordinate counts as halfway."""
_REPEATING = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    *((mode, f"round_prefer_{tie}") for mode in ("half_pixel", "pytorch_half_pixel") for tie in ("floor", "ceil")),
}
"""The placements and roundings by which a whole scale repeats each element."""


def resized_open(
    b: Site,
    x: Value,
    axes: Sequence[int],
    sizes: Value | None,
    scales: Value | None,
    mode: str,
    rounding: str,
    linear: bool,
) -> Value:
    """`rounding` is empty for the opsets that have no `nearest_mode`."""
    require(sizes or (scales and scales.type.size), "it has neither scales nor sizes")
    factors: list[float | None] = [None] * len(axes) if sizes or not scales else b.known(scales).astype(F32).tolist()
    targets = b.integers(sizes) or [
        _scaled(x.shape[axis], factor or 0) for axis, factor in zip(axes, factors, strict=True)
    ]
    rows = zip(axes, targets, factors, strict=True)
    for axis, new, factor in sorted(
        rows, key=lambda row: (typical(row[1]) / max(typical(x.shape[row[0]]), 1), -row[0])
    ):
        old = x.shape[axis]
        if new == old and factor in (None, 1):
            continue
        times = exact_quotient(new, old) if old != 0 else None
        nearest = rounding or ("ceil" if (factor or 1) < 1 else "floor")
        if (
            not linear
            and times is not None
            and not is_open(times)
            and factor in (None, times)
            and (mode, nearest) in _REPEATING
        ):
            x = repeated(b, x, axis, times)
        else:
            at = _coordinates(b, old, new, factor, mode)
            x = (
                _blended(b, x, axis, at)
                if linear
                else b.add(Gather(axis), x, _inside(b, _rounded(b, at, nearest), old))
            )
    return x


def _scaled(size: int, factor: float) -> int:
    """float32 gives the exact product of a size and a short fraction."""
    fraction = Fraction(factor)
    if not is_open(size):
        return int(F32.type(factor) * F32.type(size))
    if not (fraction.denominator <= 256 and 0 <= size * fraction.numerator < 2**24):
        raise Specialise(dims_of(size))
    return size * fraction.numerator // fraction.denominator


def _coordinates(b: Site, old: int, new: int, factor: float | None, mode: str) -> Value:
    position = b.cast(b.add(Iota(new)), F32)
    scale = b.add(Div(), b.sizes(new, F32), larger(old, 1)) if factor is None else constant(factor, F32)
    if mode == "align_corners":
        return b.add(Div(), b.add(Mul(), position, old - 1), larger(new - 1, 1))
    if mode == "asymmetric":
        return b.add(Div(), position, scale)
    centre = b.add(Div(), b.add(Add(), position, 0.5), scale)
    if mode == "tf_half_pixel_for_nn":
        return centre
    if mode == "pytorch_half_pixel":  # a lone output is at the start
        return b.add(Mul(), b.add(Sub(), centre, 0.5), larger(smaller(new - 1, 1), 0))
    if mode != "half_pixel":
        raise Specialise(dims_of(old, new))
    return b.add(Sub(), centre, 0.5)


def _rounded(b: Site, at: Value, how: str) -> Value:
    shifts = {"round_prefer_floor": -0.5 - TIE, "round_prefer_ceil": 0.5 + TIE, "floor": 0, "ceil": 0}
    shifted = b.add(Add(), b.cast(at, F64), b.choose("nearest_mode", how, shifts))
    return b.add(Ceil() if how in ("ceil", "round_prefer_floor") else Floor(), shifted)


def _inside(b: Site, position: Value, size: int) -> Value:
    return b.add(Maximum(), b.add(Minimum(), b.cast(position, I32), size - 1), 0)


def _blended(b: Site, x: Value, axis: int, at: Value) -> Value:
    below = b.add(Floor(), at)
    share = b.reshape(b.add(Sub(), at, below), (at.shape[0], *(1,) * (x.rank - axis - 1)))
    low, high = (b.add(Gather(axis), x, _inside(b, b.add(Add(), below, step), x.shape[axis])) for step in (0, 1))
    return b.add(Add(), b.add(Mul(), low, b.add(Sub(), 1, share)), b.add(Mul(), high, share))
