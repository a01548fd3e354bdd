"""Pooling."""

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.quantized import activate, activation_range, clamped, fused_activation
from strop.ir.graph import Value
from strop.ir.types import I32
from strop.ops.arithmetic import Mul
from strop.ops.builder import constant
from strop.ops.fixed_point import DivideRounding
from strop.ops.functions import Sqrt
from strop.ops.recipes.statistics import average_pool, window_counts
from strop.ops.reduction import Pool
from strop.ops.window import Window


def padded(window: Window, x: Value, padding: str) -> Window:
    require(x.rank == len(window.size) + 2, f"it takes a tensor of rank {len(window.size) + 2}, not {x.type}")
    return window.same(x.shape[1:-1]) if padding == "SAME" else window


@lowers("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
def pool(call: Call) -> Value:
    b, x, options = call.b, call.input(), call.options
    size, strides = (options["filter_height"], options["filter_width"]), (options["stride_h"], options["stride_w"])
    window = padded(Window.valid(size, strides), x, options["padding"])
    if call.kind == "MAX_POOL_2D":
        pooled = b.add(Pool("max", window), x)
    elif call.kind == "L2_POOL_2D":
        pooled = b.add(Sqrt(), average_pool(b, b.add(Mul(), x, x), window))
    elif x.dtype.kind == "f":
        pooled = average_pool(b, x, window)
    else:
        total = b.add(Pool("add", window), b.cast(x, I32))
        pooled = b.cast(b.add(DivideRounding(), total, constant(window_counts(window, x.shape[1:3]), I32)), x.dtype)
    if call.quantized:
        return clamped(b, pooled, *activation_range(fused_activation(call), call.result))
    return activate(b, pooled, fused_activation(call))
