"""Pooling."""

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.flexbuffer import settings
from strop.importers.tflite.quantized import activate, activation_range, clamped, fused_activation
from strop.importers.tflite.windows import empty_output, padded
from strop.ir.graph import Value
from strop.ir.types import I32
from strop.ops.arithmetic import Mul
from strop.ops.fixed_point import DivideRounding
from strop.ops.functions import Sqrt
from strop.ops.recipes.statistics import average_pool, window_counts
from strop.ops.reduction import Pool
from strop.ops.window import Window


@lowers("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
def pool(call: Call) -> Value:
    x, options = call.input(), call.options
    size, strides = (options["filter_height"], options["filter_width"]), (options["stride_h"], options["stride_w"])
    window = padded(Window.valid(size, strides), x, options["padding"])
    return _pooled(call, window)


@lowers("MaxPool3D", "AveragePool3D")
def pool_volume(call: Call) -> Value:
    options = settings(call.operator.custom_options, data_format="NDHWC", padding=str, ksize=tuple, strides=tuple)
    size, strides = options["ksize"], options["strides"]
    spatial = options["data_format"] == "NDHWC" and all(len(n) == 5 and n[0] == n[4] == 1 for n in (size, strides))
    require(spatial and options["padding"] in ("SAME", "VALID"), "it must pool over the three middle axes of NDHWC")
    return _pooled(call, padded(Window.valid(size[1:4], strides[1:4]), call.input(), options["padding"]))


def _pooled(call: Call, window: Window) -> Value:
    b, x = call.b, call.input()
    if empty := empty_output(call, window, x, x.shape[-1]):
        return empty
    if call.kind in ("MAX_POOL_2D", "MaxPool3D"):
        pooled = b.add(Pool("max", window), x)
    elif call.kind == "L2_POOL_2D":
        pooled = b.add(Sqrt(), average_pool(b, b.add(Mul(), x, x), window))
    elif x.dtype.kind == "f":
        pooled = average_pool(b, x, window)
    else:
        total = b.add(Pool("add", window), b.cast(x, I32))
        pooled = b.cast(b.add(DivideRounding(), total, window_counts(b, window, x.shape[1:-1])), x.dtype)
    if call.quantized:
        return clamped(b, pooled, *activation_range(fused_activation(call), call.result))
    return activate(b, pooled, fused_activation(call))
