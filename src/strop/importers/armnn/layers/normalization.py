"""Softmax and the normalisations."""

from strop.errors import require
from strop.importers.armnn.site import Site, lowers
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
def softmax(site: Site) -> Value:
    x, beta = site.stored(), site["Beta"]
    axis = normalized_axis(site["Axis"], x.rank)
    as_in_tflite = site.kind == "Softmax" and site.on_bytes() and axis == x.rank - 1 and beta > 0
    if as_in_tflite and site.output.quantization == Quantization((1 / 256,), (range_of(site.output.dtype)[0],)):
        return site.tflite("SOFTMAX", site.operand(), beta=beta)
    recipe = statistics.softmax if site.kind == "Softmax" else statistics.log_softmax
    return site.result(recipe(site.b, site.real() if beta == 1 else site.b.add(Mul(), site.real(), beta), axis))


@lowers("BatchNormalization")
def batch_normalization(site: Site) -> Value:
    b = site.b
    mean, variance, beta, gamma = (b.reshape(site.real(position), (-1,)) for position in range(1, 5))
    gain = b.add(Div(), gamma, b.add(Sqrt(), b.add(Add(), variance, site["Eps"])))
    scaled = b.add(Mul(), site.channels_last(site.real()), gain)
    return site.in_own_layout(site.result(b.add(Add(), scaled, b.add(Sub(), beta, b.add(Mul(), gain, mean)))))


@lowers("InstanceNormalization")
def instance_normalization(site: Site) -> Value:
    b, x = site.b, site.channels_last(site.real())
    space = range(1, x.rank - 1)
    centred = b.add(Sub(), x, statistics.mean(b, x, space))
    variance = statistics.mean(b, b.add(Mul(), centred, centred), space)
    gain = b.add(Mul(), b.add(Rsqrt(), b.add(Add(), variance, site["Eps"])), site["Gamma"])
    return site.in_own_layout(site.result(b.add(Add(), b.add(Mul(), centred, gain), site["Beta"])))


@lowers("L2Normalization")
def l2_normalization(site: Site) -> Value:
    """A tensor of lower rank counts as one of rank 4 with leading ones."""
    b, shape = site.b, site.stored().shape
    x = b.reshape(site.real(), (1,) * (4 - len(shape)) + shape)
    total = statistics.reduce(b, "add", b.add(Mul(), x, x), [site.choice("DataLayout", {"NCHW": 1, "NHWC": 3})])
    return site.result(b.reshape(b.add(Div(), x, b.add(Sqrt(), b.add(Maximum(), total, site["Eps"]))), shape))


@lowers("Normalization")
def local_response(site: Site) -> Value:
    b, x, radius = site.b, site.channels_last(site.real()), site["NormSize"] // 2
    site.choice("NormMethodType", {"LocalBrightness": True})
    require(x.rank == 4 and radius < 2**16, f"it cannot normalise {x.type} over {site['NormSize']} neighbours")
    if site.choice("NormChannelType", {"Across": True, "Within": False}):
        options = {"radius": radius, "bias": site["K"], "alpha": site["Alpha"], "beta": site["Beta"]}
        return site.in_own_layout(site.result(site.tflite("LOCAL_RESPONSE_NORMALIZATION", x, **options)))
    window = Window((2 * radius + 1,) * 2, (1, 1), (1, 1), ((radius, radius),) * 2)
    nearby = b.add(Pool("add", window), b.add(Mul(), x, x))
    base = b.add(Add(), b.add(Mul(), nearby, site["Alpha"]), site["K"])
    return site.in_own_layout(site.result(b.add(Mul(), x, b.add(Pow(), base, -site["Beta"]))))
