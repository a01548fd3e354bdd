"""ONNX's narrow types: those that NumPy lacks. A tensor of one is held in float32 or int8, which has all its values."""

from strop.errors import Unsupported
from strop.ir.graph import Value
from strop.ir.types import F32, I8, DType
from strop.ops.builder import Builder
from strop.ops.narrow_floats import FloatFormat, RoundToFormat

INTEGER_RANGES = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}
_FORMATS = {
    "bfloat16": FloatFormat(7, -126, 255 * 2.0**120, has_infinities=True),
    "float8_e4m3fn": FloatFormat(3, -6, 448, has_infinities=False),
    "float8_e4m3fnuz": FloatFormat(3, -7, 240, has_infinities=False),
    "float8_e5m2": FloatFormat(2, -14, 57344, has_infinities=True),
    "float8_e5m2fnuz": FloatFormat(2, -15, 57344, has_infinities=False),
    "float4_e2m1fn": FloatFormat(1, 0, 6, has_infinities=False),
}


def holder(dtype: DType) -> DType:
    """The type that holds a tensor of a narrow type."""
    return I8 if dtype.name in INTEGER_RANGES else F32


def rounded(b: Builder, x: Value, dtype: DType, saturate: bool = False) -> Value:
    """The nearest values of a narrow float type. Only float8 has the choice to saturate; float4 always does."""
    if dtype.name not in _FORMATS:
        raise Unsupported(f"{dtype} is supported only for constants; export the model with another type")
    saturate = saturate if dtype.name.startswith("float8") else dtype.name.startswith("float4")
    return b.add(RoundToFormat(_FORMATS[dtype.name], saturate), b.cast(x, F32))
