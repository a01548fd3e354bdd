"""Resizing images. For fixed sizes, the builder folds the indices and weights to constants."""

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.operators.indexing import positions
from strop.importers.tflite.operators.movement import stacked
from strop.ir.graph import Value
from strop.ir.size import exact_quotient, is_open
from strop.ir.types import F32, I8, I16, I32, I64, TensorType
from strop.ir.verify import check_type
from strop.ops.arithmetic import Add, Div, Equal, FloorDiv, GreaterEqual, Mul, Select, Sub
from strop.ops.builder import constant
from strop.ops.fixed_point import ShiftRounding
from strop.ops.functions import Ceil, Floor
from strop.ops.recipes.parts import row_of
from strop.ops.recipes.resample import blend, repeated, take, within_axis

_ONE = 1024
"""The unit of an integer resize's coordinates."""


def _sizes(call: Call) -> dict[int, tuple[int, int]]:
    """The old and new size of each axis. Width comes first, which leaves whole rows for the larger second step."""
    (height, width), x = call.integers(1, 2), call.input()
    fits = x.rank == 4 and all(size > 0 for size in (height, width, *x.shape[1:3]))
    require(fits, f"{x.type} cannot be resized to {height}x{width}")
    check_type(TensorType(x.dtype, (x.shape[0], height, width, x.shape[3])))
    return {2: (x.shape[2], width), 1: (x.shape[1], height)}


def _spans(call: Call, old: int, new: int) -> tuple[int, int]:
    return (old - 1, new - 1) if call.options["align_corners"] and new > 1 else (old, new)


def _centres(call: Call, old: int, new: int) -> Value:
    b, (above, below) = call.b, _spans(call, old, new)
    places = b.add(Add(), b.cast(positions(b, new), F32), 0.5 * call.options["half_pixel_centers"])
    return b.add(Mul(), places, b.add(Div(), b.sizes(above, F32), b.sizes(below, F32)))


@lowers("RESIZE_NEAREST_NEIGHBOR")
def nearest(call: Call) -> Value:
    b, x, aligned = call.b, call.input(), call.options["align_corners"]
    for axis, (old, new) in _sizes(call).items():
        if is_open(old) and not aligned and (times := exact_quotient(new, old)) in (1, 2, 4, 8):  # exact in float32
            x = repeated(b, x, axis, times)
            continue
        at = _centres(call, old, new)
        sources = b.add(Floor(), at)
        if aligned:
            sources = b.add(Add(), sources, b.cast(b.add(GreaterEqual(), b.add(Sub(), at, sources), 0.5), F32))
        x = take(b, x, axis, within_axis(b, sources, old))
    return x


def _float_taps(call: Call, old: int, new: int) -> tuple[Value, Value]:
    b = call.b
    at = b.add(Sub(), _centres(call, old, new), 0.5 * call.options["half_pixel_centers"])
    low, high = (within_axis(b, b.add(rounding, at), old) for rounding in (Floor(), Ceil()))
    beyond = b.add(Sub(), at, b.cast(low, F32))
    return stacked(b, [low, high], 0), stacked(b, [b.add(Sub(), 1, beyond), beyond], 0)


def _integer_taps(call: Call, old: int, new: int) -> tuple[Value, Value]:
    b, (above, below) = call.b, _spans(call, old, new)
    step = (_ONE * above + below // 2) // below
    first = step // 2 - _ONE // 2 if call.options["half_pixel_centers"] else 0
    at = b.add(Add(), b.add(Mul(), b.cast(positions(b, new), I64), step), first)
    low, high = (within_axis(b, b.add(FloorDiv(), b.add(Add(), at, up), _ONE), old) for up in (0, _ONE - 1))
    beyond = b.add(Select(), b.add(Equal(), low, high), 0, b.add(Sub(), at, b.add(Mul(), b.cast(low, I64), _ONE)))
    return stacked(b, [low, high], 0), stacked(b, [b.add(Sub(), _ONE, beyond), beyond], 0)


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
        corner = b.cast(take(b, take(b, x, 2, row_of(b, columns, column)), 1, row_of(b, rows, row)), F32)
        weighted = b.add(Mul(), corner, b.reshape(row_of(b, down, row), (down.shape[1], 1, 1)))
        weighted = b.add(Mul(), weighted, b.reshape(row_of(b, across, column), (across.shape[1], 1)))
        total = b.add(Add(), total, weighted) if column or row else weighted
    return b.cast(b.cast(b.add(Add(), total, 0.5), I32), x.dtype)
