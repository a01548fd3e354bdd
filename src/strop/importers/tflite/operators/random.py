"""Random numbers."""

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.ir.graph import Value
from strop.ir.types import F32, I32, I64, TensorType
from strop.ops.noise import Multinomial, random_numbers


@lowers("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def noise(call: Call) -> Value:
    shape = tuple(call.integers(0))
    require(min(shape, default=0) >= 0, f"the shape {list(shape)} has a negative size")
    return random_numbers(call.b, TensorType(F32, shape), call.kind != "RANDOM_UNIFORM", call.operator.stream)


@lowers("MULTINOMIAL")
def multinomial(call: Call) -> Value:
    require(call.output.dtype in (I32, I64), f"classes cannot be {call.output.dtype}")
    return call.b.cast(call.b.add(Multinomial(call.integer(1), call.operator.stream), call.input()), call.output.dtype)
