"""Resizing images."""

import numpy as np

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.quantized import round_away, single
from strop.ir.graph import Value
from strop.ir.types import F32, I8, I16, I32, I64, Array, TensorType
from strop.ir.verify import check_type
from strop.ops.arithmetic import Add, Mul
from strop.ops.builder import constant
from strop.ops.fixed_point import ShiftRounding
from strop.ops.recipes.resample import blend, take

_ONE = 1024
"""The unit of an integer resize's coordinates."""


def _sizes(call: Call) -> dict[int, tuple[int, int]]:
    """The old and new size of each axis. Width comes first, which leaves whole rows for the larger second step."""
    (height, width), x = call.integers(1, 2), call.input()
    require(x.rank == 4 and min(height, width, *x.shape[1:3]) > 0, f"{x.type} cannot be resized to {height}x{width}")
    check_type(TensorType(x.dtype, (x.shape[0], height, width, x.shape[3])))
    return {2: (x.shape[2], width), 1: (x.shape[1], height)}


def _spans(call: Call, old: int, new: int) -> tuple[int, int]:
    return (old - 1, new - 1) if call.options["align_corners"] and new > 1 else (old, new)


def _centres(call: Call, old: int, new: int) -> Array:
    above, below = _spans(call, old, new)
    return np.asarray((np.arange(new, dtype=F32) + 0.5 * call.options["half_pixel_centers"]) * single(above / below))


@lowers("RESIZE_NEAREST_NEIGHBOR")
def nearest(call: Call) -> Value:
    x = call.input()
    for axis, (old, new) in _sizes(call).items():
        sources = (round_away if call.options["align_corners"] else np.floor)(_centres(call, old, new))
        x = take(call.b, x, axis, np.minimum(sources, old - 1).astype(I32))
    return x


def _float_taps(call: Call, old: int, new: int) -> tuple[Array, Array]:
    at = _centres(call, old, new) - 0.5 * call.options["half_pixel_centers"]
    sources = np.clip([np.floor(at), np.ceil(at)], 0, old - 1)
    return sources.astype(I32), np.array([1 - (at - sources[0]), at - sources[0]], F32)


def _integer_taps(call: Call, old: int, new: int) -> tuple[Array, Array]:
    above, below = _spans(call, old, new)
    step = (_ONE * above + below // 2) // below
    at = np.arange(new) * step + (step // 2 - _ONE // 2 if call.options["half_pixel_centers"] else 0)
    sources = np.clip([at // _ONE, (at + _ONE - 1) // _ONE], 0, old - 1)
    beyond = np.where(sources[0] == sources[1], 0, at - sources[0] * _ONE)
    return sources, np.array([_ONE - beyond, beyond])


@lowers("RESIZE_BILINEAR")
def bilinear(call: Call) -> Value:
    b, x, sizes = call.b, call.input(), _sizes(call)
    if all(old == new for old, new in sizes.values()):
        return x
    if x.dtype.kind == "f":
        for axis, (old, new) in sizes.items():
            x = x if old == new else blend(b, x, axis, *_float_taps(call, old, new))
        return x
    if x.dtype in (I8, I16):
        total = b.cast(x, I32 if x.dtype == I8 else I64)
        for axis, (old, new) in sizes.items():
            total = blend(b, total, axis, *_integer_taps(call, old, new))
        return b.cast(b.add(ShiftRounding(20), total), x.dtype)
    # Unsigned bytes are blended in float32, and the order of its roundings shows.
    (columns, across), (rows, down) = (_float_taps(call, *size) for size in sizes.values())
    total = constant(0, F32)
    for column, row in ((0, 0), (0, 1), (1, 0), (1, 1)):
        corner = b.cast(take(b, take(b, x, 2, columns[column]), 1, rows[row]), F32)
        weighted = b.add(
            Mul(), b.add(Mul(), corner, constant(down[row, :, None, None])), constant(across[column, :, None])
        )
        total = b.add(Add(), total, weighted) if column or row else weighted
    return b.cast(b.cast(b.add(Add(), total, 0.5), I32), x.dtype)
