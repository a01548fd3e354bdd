"""Clamps int32 values and stores them in 8 or 16 bits with NEON's saturating narrows, two vectors at a time."""

from strop.backends.cpu.codegen.fixed_point import Lower, match_rescale, rescaled, rescaled_reach
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.vector import Vec, in_pieces
from strop.ir.expr import Expr, limits
from strop.ir.types import I8, I16, I32, U8

_SMALL = 2**13
"""Offsets and bounds below this leave room in an int16: a value that saturates there is clamped anyway."""


def narrowed(phase: Phase, node: Expr, lower: Lower) -> Vec | None:
    """The value of `node`, if it has the form `cast(clamp(x + offset, low, high))` with a type of up to 16 bits."""
    if node.kind != "cast" or node.dtype not in (I8, U8, I16) or node.args[0].dtype != I32:
        return None
    x, low, high, offset = node.args[0], None, None, 0
    if _has_constant(x, "min"):
        x, high = x.args[0], int(x.args[1].attribute)
    floored = x
    if _has_constant(x, "max"):
        x, low = x.args[0], int(x.args[1].attribute)
    if _has_constant(x, "add") and max(map(abs, x.args[0].bounds)) < 2**31 - _SMALL:
        x, offset = x.args[0], int(x.args[1].attribute)
    least, greatest = limits(node.dtype)
    if low is None or high is None or not (least <= low <= high <= greatest and max(-low, high, abs(offset)) < _SMALL):
        return None
    if (scaling := match_rescale(floored)) and scaling.rescale is x:
        value, reach = rescaled(phase, scaling, lower, bare=True), rescaled_reach(phase, x, lower)
    else:
        value, reach = lower(x), max(map(abs, x.bounds))
    if value.width == 1:
        return (value + offset).max(low).min(high).cast(node.dtype)
    return _from_halves(value.cast(I16) if reach < 2**15 else _saturated(value, "sqxtn"), node, offset, low, high)


def _has_constant(x: Expr, kind: str) -> bool:
    return x.kind == kind and x.args[1].kind == "const"


def _from_halves(x: Vec, node: Expr, offset: int, low: int, high: int) -> Vec:
    least, greatest = limits(node.dtype)
    if node.dtype == I8 and offset == -128:  # the usual zero point after a ReLU; one flip serves twice as many lanes
        x = (_saturated(x, "sqxtun") ^ -128).cast(I8)
    else:
        x = x.function("sadd.sat", offset) if offset else x
        x = x if node.dtype == I16 else _saturated(x, "sqxtn" if node.dtype == I8 else "sqxtun").cast(node.dtype)
    x = x.max(low) if low > least else x
    return x.min(high) if high < greatest else x


def _saturated(x: Vec, instruction: str) -> Vec:
    """In elements of half the size."""
    dtype = I16 if x.dtype == I32 else I8

    def narrow(piece: Vec) -> Vec:
        result = Vec(piece.writer, "poison", dtype, piece.width)
        return result.call(f"aarch64.neon.{instruction}.{result.suffix}", piece)

    return in_pieces(16 // x.dtype.itemsize, narrow, x)
