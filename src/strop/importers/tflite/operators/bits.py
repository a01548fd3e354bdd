"""Casts, and complex numbers as pairs of floats."""

import numpy as np

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.operators.movement import unstacked
from strop.ir.graph import Value
from strop.ir.types import BOOL, F32
from strop.ops.arithmetic import Abs, Add, Div, Equal, Maximum, Minimum, Mul, Select
from strop.ops.elementary import BitCast
from strop.ops.fourier import Fourier
from strop.ops.functions import Sqrt
from strop.ops.reinterpret import Reinterpret


@lowers("CAST")
def cast(call: Call) -> Value:
    x, dtype = call.input(), call.output.dtype
    return call.b.cast(_parts(call)[0] if x.dtype.kind == "c" != dtype.kind else x, dtype)


@lowers("BITCAST")
def bitcast(call: Call) -> Value:
    x, dtype = call.input(), call.output.dtype
    require(BOOL not in (x.dtype, dtype), "bool has no fixed bits")
    plain = x.dtype.itemsize == dtype.itemsize and "c" not in (x.dtype.kind, dtype.kind)
    return call.b.add(BitCast(dtype) if plain else Reinterpret(dtype), x)


@lowers("RFFT2D")
def spectrum(call: Call) -> Value:
    b, x, (height, width) = call.b, call.input(), call.integers(1, 2)
    require(x.rank >= 2 and x.dtype == F32, f"it takes float32 matrices, not {x.type}")
    pairs = b.add(Fourier(x.rank - 1, width, one_sided=True), b.reshape(x, (*x.shape, 1)))
    if (height, x.shape[-2]) != (1, 1):
        pairs = b.add(Fourier(x.rank - 2, height), pairs)
    return b.add(Reinterpret(np.dtype(np.complex64)), pairs)


def _parts(call: Call) -> list[Value]:
    x = call.input()
    require(x.dtype.kind == "c", f"it takes complex numbers, not {x.dtype}")
    return unstacked(call.b, call.b.add(Reinterpret(np.dtype(f"f{x.dtype.itemsize // 2}")), x), x.rank)


@lowers("REAL", "IMAG")
def complex_part(call: Call) -> Value:
    return _parts(call)[call.kind == "IMAG"]


@lowers("COMPLEX_ABS")
def magnitude(call: Call) -> Value:
    """Scaled by the larger part, so that the squares neither overflow nor vanish."""
    b, parts = call.b, [call.b.add(Abs(), part) for part in _parts(call)]
    small, large = b.add(Minimum(), *parts), b.add(Maximum(), *parts)
    ratio = b.add(Select(), b.add(Equal(), small, large), 1, b.add(Div(), small, large))
    return b.add(Mul(), large, b.add(Sqrt(), b.add(Add(), b.add(Mul(), ratio, ratio), 1)))
