"""Softmax and the normalisations."""

from strop.errors import require
from strop.importers.armnn.context import LayerContext, lowers
from strop.importers.tflite.quantized import range_of
from strop.ir.graph import Value
from strop.ir.types import Quantization
from strop.ops.arithmetic import Add, Div, Maximum, Mul, Sub
from strop.ops.base import normalized_axis
from strop.ops.functions import Pow, Rsqrt, Sqrt
from strop.ops.recipes import statistics
from strop.ops.reduction import Pool
from strop.ops.window import Window


@lowers("Softmax", "LogSoftmax")
def softmax(layer: LayerContext) -> Value:
    x, beta = layer.stored(), layer["Beta"]
    axis = normalized_axis(layer["Axis"], x.rank)
    as_in_tflite = layer.kind == "Softmax" and layer.on_bytes() and axis == x.rank - 1 and beta > 0
    if as_in_tflite and layer.output.quantization == Quantization((1 / 256,), (range_of(layer.output.dtype)[0],)):
        return layer.tflite("SOFTMAX", layer.operand(), beta=beta)
    recipe = statistics.softmax if layer.kind == "Softmax" else statistics.log_softmax
    return layer.result(recipe(layer.b, layer.real() if beta == 1 else layer.b.add(Mul(), layer.real(), beta), axis))


@lowers("BatchNormalization")
def batch_normalization(layer: LayerContext) -> Value:
    b = layer.b
    mean, variance, beta, gamma = (b.reshape(layer.real(position), (-1,)) for position in range(1, 5))
    gain = b.add(Div(), gamma, b.add(Sqrt(), b.add(Add(), variance, layer["Eps"])))
    scaled = b.add(Mul(), layer.channels_last(layer.real()), gain)
    return layer.in_own_layout(layer.result(b.add(Add(), scaled, b.add(Sub(), beta, b.add(Mul(), gain, mean)))))


@lowers("InstanceNormalization")
def instance_normalization(layer: LayerContext) -> Value:
    b, x = layer.b, layer.channels_last(layer.real())
    space = range(1, x.rank - 1)
    centred = b.add(Sub(), x, statistics.mean(b, x, space))
    variance = statistics.mean(b, b.add(Mul(), centred, centred), space)
    gain = b.add(Mul(), b.add(Rsqrt(), b.add(Add(), variance, layer["Eps"])), layer["Gamma"])
    return layer.in_own_layout(layer.result(b.add(Add(), b.add(Mul(), centred, gain), layer["Beta"])))


@lowers("L2Normalization")
def l2_normalization(layer: LayerContext) -> Value:
    """A tensor of lower rank counts as one of rank 4 with leading ones."""
    b, shape = layer.b, layer.stored().shape
    x = b.reshape(layer.real(), (1,) * (4 - len(shape)) + shape)
    total = statistics.reduce(b, "add", b.add(Mul(), x, x), [layer.choice("DataLayout", {"NCHW": 1, "NHWC": 3})])
    return layer.result(b.reshape(b.add(Div(), x, b.add(Sqrt(), b.add(Maximum(), total, layer["Eps"]))), shape))


@lowers("Normalization")
def local_response(layer: LayerContext) -> Value:
    b, x, radius = layer.b, layer.channels_last(layer.real()), layer["NormSize"] // 2
    layer.choice("NormMethodType", {"LocalBrightness": True})
    require(x.rank == 4 and radius < 2**16, f"it cannot normalise {x.type} over {layer['NormSize']} neighbours")
    if layer.choice("NormChannelType", {"Across": True, "Within": False}):
        options = {"radius": radius, "bias": layer["K"], "alpha": layer["Alpha"], "beta": layer["Beta"]}
        return layer.in_own_layout(layer.result(layer.tflite("LOCAL_RESPONSE_NORMALIZATION", x, **options)))
    window = Window((2 * radius + 1,) * 2, (1, 1), (1, 1), ((radius, radius),) * 2)
    nearby = b.add(Pool("add", window), b.add(Mul(), x, x))
    base = b.add(Add(), b.add(Mul(), nearby, layer["Alpha"]), layer["K"])
    return layer.in_own_layout(layer.result(b.add(Mul(), x, b.add(Pow(), base, -layer["Beta"]))))
