"""ONNX's operators. A case's name is the operator's, followed by what sets it apart from the others."""

from dataclasses import dataclass

import numpy as np
import onnx

from tests.support.contract import random_array
from tests.support.onnx_models import OnnxWriter

MAP, TOKENS, LOGITS = (1, 64, 56, 56), (1, 128, 768), (8, 32000)
"""A picture's features, a sentence's, and a language model's scores."""
CASES = {}


@dataclass(frozen=True)
class Random:
    """An operand that is made when its case is: normal floats or any bytes, unless it has a range."""

    shape: tuple
    dtype: str = "float32"
    within: tuple | None = None
    is_input: bool = True

    def array(self, rng):
        if self.within is None:
            return random_array(rng, self.dtype, self.shape)
        draw = rng.uniform if self.dtype.startswith("float") else rng.integers
        return draw(*self.within, self.shape).astype(self.dtype)


@dataclass(frozen=True)
class Boxes:
    """An input of boxes in a square picture, by their corners."""

    shape: tuple
    picture: float
    is_input: bool = True

    def array(self, rng):
        starts, sides = (rng.uniform(*ends, (*self.shape, 2)) for ends in ((0, 0.7), (0.05, 0.3)))
        return np.float32(np.concatenate((starts, starts + sides), -1) * self.picture)


def weights(*shape, dtype="float32", within=(-0.1, 0.1)):
    return Random(shape, dtype, within, is_input=False)


def case(name, *operands, gives=("float32",), opset=21, attributes=None, **keywords):
    """An operand that is a tuple is the shape of a float input. `gives` has the type of each output.

    Further keywords are the node's attributes, as are those in `attributes`.
    """

    def build():
        w, rng = OnnxWriter(opset), np.random.default_rng(0)

        def operand(given):
            given = Random(given) if isinstance(given, tuple) else given
            if not isinstance(given, Random | Boxes):
                return np.float32(given) if isinstance(given, float) else given
            return w.input(given.array(rng)) if given.is_input else given.array(rng)

        domain, _, operator = name.split()[0].rpartition(".")
        getattr(w, operator)(*map(operand, operands), outputs=len(gives), **keywords, **attributes or {})
        w.nodes[-1].domain = domain
        return w.model(*w.nodes[-1].output, dtypes=gives), w.arrays

    CASES[name] = build


def _elementwise():
    positive, unit = Random(MAP, within=(1.1, 9)), Random(MAP, within=(-0.9, 0.9))
    flags, whole, small = Random(MAP, "bool"), Random(MAP, "int32"), Random(MAP, "uint8", (0, 8))
    for name in [
        "Abs",
        "Asinh",
        "Atan",
        "Ceil",
        "Celu",
        "Cos",
        "Cosh",
        "Elu",
        "Erf",
        "Exp",
        "Floor",
        "Gelu",
        "HardSigmoid",
        "HardSwish",
        "LeakyRelu",
        "Mish",
        "Neg",
        "Relu",
        "Round",
        "Selu",
        "Shrink",
        "Sigmoid",
        "Sign",
        "Sin",
        "Sinh",
        "Softplus",
        "Softsign",
        "Tanh",
        "ThresholdedRelu",
        "com.microsoft.FastGelu",
        "com.microsoft.Gelu",
        "com.microsoft.QuickGelu",
    ]:
        case(name, MAP)
    for names, x in (("Acosh Log Reciprocal Sqrt", positive), ("Acos Asin Atanh Tan", unit)):
        for name in names.split():
            case(name, x)
    for name in ["Add", "Sub", "Mul", "Div", "Max", "Min", "Mean", "Sum"]:
        case(name, MAP, positive)
    for name in ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]:
        case(name, MAP, MAP, gives=["bool"])
    for name in ["And", "Or", "Xor"]:
        case(name, flags, flags, gives=["bool"])
        case(f"Bitwise{name}", whole, whole, gives=["int32"])
    for name, x in (("Not", flags), ("IsInf", MAP), ("IsNaN", MAP)):
        case(name, x, gives=["bool"])
    case("BitwiseNot", whole, gives=["int32"])
    case("BitShift", small, small, gives=["uint8"], direction="LEFT")
    case("Mul by channel", MAP, (1, 64, 1, 1))
    case("Pow", positive, unit)
    case("Pow by a constant", positive, 0.3)
    case("Pow of 2", MAP, 2.0)
    case("Mod of floats", MAP, positive, fmod=1)
    case("Mod of integers", Random(MAP, "int64"), np.int64(7), gives=["int64"])
    case("Clip", MAP, 0.0, 6.0)
    case("PRelu", MAP, weights(64, 1, 1))
    case("Where", flags, MAP, MAP)
    case("Cast to int64", MAP, gives=["int64"], to=onnx.TensorProto.INT64)
    case("Cast from uint8", Random(MAP, "uint8"), to=onnx.TensorProto.FLOAT)
    case("com.microsoft.BiasGelu", TOKENS, weights(768))


def _reductions():
    positive = Random(TOKENS, within=(0.99, 1.01))
    for name in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]:
        case(f"Reduce{name}", positive, [-1])
    for name in ("Max", "Mean"):
        case(f"Reduce{name} of channels", MAP, [1])
        case(f"Reduce{name} of planes", MAP, [2, 3])
    for name in ("ArgMax", "ArgMin"):
        case(name, LOGITS, gives=["int64"], axis=-1)
    case("ArgMax of channels", (1, 21, 128, 128), gives=["int64"], axis=1)
    for name in ("Softmax", "LogSoftmax", "Hardmax"):
        case(name, LOGITS)
    case("Softmax of channels", (1, 21, 128, 128), axis=1)
    case("Softmax of pairs", (1, 16800, 2))
    case("CumSum", LOGITS, np.int64(1))
    case("CumProd", positive, np.int64(2), opset=26)
    case("CumSum of rows", TOKENS, np.int64(1))
    case("CumSum of integers", Random((8, 4096), "int64"), np.int64(1), gives=["int64"])
    case("LayerNormalization", TOKENS, weights(768), weights(768))
    case("RMSNormalization", TOKENS, weights(768), opset=23)
    case("com.microsoft.SkipLayerNormalization", TOKENS, TOKENS, weights(768), weights(768))
    case("BatchNormalization", MAP, *[weights(64)] * 3, weights(64, within=(1, 2)))
    case("InstanceNormalization", MAP, weights(64), weights(64))
    case("GroupNormalization", MAP, weights(64), weights(64), num_groups=8)
    case("LpNormalization", TOKENS)
    case("MeanVarianceNormalization", MAP)
    case("LRN", MAP, size=5)


def _windows():
    halving = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    for name in ("MaxPool", "AveragePool", "LpPool"):
        case(name, (1, 64, 112, 112), **halving)
        case(f"{name} 2x2", (1, 64, 112, 112), kernel_shape=[2, 2], strides=[2, 2])
        case(f"Global{name}", (1, 1280, 7, 7))
    case("MaxPool 5x5", (1, 128, 20, 20), kernel_shape=[5, 5], pads=[2] * 4)
    case("MaxPool of a heat map", (1, 80, 128, 128), kernel_shape=[3, 3], pads=[1] * 4)
    case("MaxPool with indices", MAP, gives=["float32", "int64"], kernel_shape=[2, 2], strides=[2, 2])
    places = np.arange(64 * 56 * 56).reshape(MAP)[..., ::2, ::2]
    case("MaxUnpool", (1, 64, 28, 28), places, kernel_shape=[2, 2], strides=[2, 2])
    case("Conv", MAP, weights(64, 64, 3, 3), pads=[1] * 4)
    case("Conv 1x1", MAP, weights(128, 64, 1, 1))
    case("Conv depthwise", MAP, weights(64, 1, 3, 3), pads=[1] * 4, group=64)
    case("Conv in one dimension", (1, 80, 1000), weights(128, 80, 3), pads=[1, 1])
    case("ConvTranspose", MAP, weights(64, 32, 2, 2), strides=[2, 2])
    case("ConvTranspose in one dimension", (1, 128, 200), weights(128, 64, 16), strides=[8], pads=[4, 4])
    case("DeformConv", (1, 32, 28, 28), weights(32, 32, 3, 3), (1, 18, 28, 28), pads=[1] * 4, opset=22)
    case("Col2Im", (1, 64 * 9, 28 * 28), [28, 28], [3, 3], pads=[1] * 4)
    case("Col2Im of sound", (1, 1024, 200), [1, 1024 + 199 * 256], [1, 1024], strides=[1, 256])
    for mode in ("nearest", "linear", "cubic"):
        case(f"Resize {mode}", (1, 64, 40, 40), None, np.float32([1, 1, 2, 2]), mode=mode)
    case("Resize of a photograph", (1, 3, 480, 640), None, None, [1, 3, 224, 224], mode="linear")
    case("GridSample", MAP, Random((1, 56, 56, 2), within=(-1, 1)))
    case("GridSample of a picture", (1, 3, 256, 256), Random((1, 256, 256, 2), within=(-1, 1)))
    case("GridSample for attention", (8, 32, 40, 40), Random((8, 300, 4, 2), within=(-1, 1)))
    case("AffineGrid", (1, 2, 3), [1, 3, 256, 256])
    pooling = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    case("RoiAlign", (1, 256, 50, 50), Boxes((100,), 50), np.zeros(100, np.int64), **pooling)


def _products():
    octets, levels = Random((128, 768), "uint8"), weights(768, 768, dtype="int8", within=(-63, 64))
    scale, middle, zero = np.float32(0.02), np.uint8(128), np.int8(0)
    case("MatMul", TOKENS, weights(768, 768))
    case("MatMul of inputs", (12, 128, 64), (12, 64, 128))
    case("Gemm", (1, 1280), weights(1000, 1280), weights(1000), transB=1)
    case("Einsum", (12, 128, 64), (12, 128, 64), equation="hqd,hkd->hqk")
    case("MatMulInteger", octets, levels, middle, gives=["int32"])
    case("QLinearMatMul", octets, scale, middle, levels, scale, zero, 1.0, middle, gives=["uint8"])
    case("com.microsoft.DynamicQuantizeMatMul", (128, 768), levels, scale, zero)
    picture, filters = Random(MAP, "uint8"), weights(64, 64, 3, 3, dtype="int8", within=(-63, 64))
    case("ConvInteger", picture, filters, middle, gives=["int32"], pads=[1] * 4)
    case("QLinearConv", picture, scale, middle, filters, scale, zero, 1.0, middle, gives=["uint8"], pads=[1] * 4)
    packed = weights(2048, 64, 16, dtype="uint8", within=(0, 256)), weights(2048 * 64)
    case("com.microsoft.MatMulNBits", (1, 2048), *packed, K=2048, N=2048, bits=4, block_size=32, accuracy_level=4)
    case("QuantizeLinear", MAP, scale, middle, gives=["uint8"])
    case("DequantizeLinear", picture, scale, middle)
    case("DynamicQuantizeLinear", TOKENS, gives=["uint8", "float32", "uint8"])
    for name in ("Add", "Mul"):
        case(f"com.microsoft.QLinear{name}", *(picture, scale, middle) * 2, 0.03, middle, gives=["uint8"])
    case("com.microsoft.QLinearSigmoid", picture, scale, middle, 1 / 256, np.uint8(0), gives=["uint8"])
    case(
        "com.microsoft.QLinearSoftmax",
        octets,
        scale,
        middle,
        1 / 256,
        np.uint8(0),
        gives=["uint8"],
        attributes={"opset": 13},
    )
    case("Attention", *[(1, 12, 128, 64)] * 3, opset=23)
    case("com.microsoft.MultiHeadAttention", *[TOKENS] * 3, num_heads=12)
    case("RotaryEmbedding", (1, 12, 128, 64), (1, 128, 32), (1, 128, 32), opset=23)
    for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        case(name, (100, 1, 128), *[weights(1, gates * 128, 128)] * 2, hidden_size=128)
    case("Det", (1000, 3, 3))
    case("DFT", (100, 512, 1), onesided=1)
    case("DFT of one signal", (1, 4096, 2))
    case("DFT inverse", (100, 1024, 2), inverse=1)
    for size in (400, 512):
        case(f"STFT {size}", (1, 16000, 1), np.int64(160), np.float32(np.hanning(size)))


def _fused():
    """What ONNX Runtime's optimiser and quantiser write."""
    picture, scaling = Random(MAP, "uint8"), (np.float32(0.02), np.uint8(128))
    octets, levels = Random((128, 768), "uint8"), weights(768, 768, dtype="int8", within=(-63, 64))
    gives, gain = {"gives": ["uint8"]}, weights(768)
    case("SimplifiedLayerNormalization", TOKENS, gain)
    case("com.microsoft.SkipSimplifiedLayerNormalization", TOKENS, TOKENS, gain)
    case("com.microsoft.Attention", TOKENS, weights(768, 2304, within=(-0.05, 0.05)), weights(2304), num_heads=12)
    cache, lengths = (1, 4, 511, 64), (np.int32([511]), np.int32(512))
    case(
        "com.microsoft.GroupQueryAttention",
        (1, 1, 1024),
        (1, 1, 256),
        (1, 1, 256),
        cache,
        cache,
        *lengths,
        gives=["float32"] * 3,
        num_heads=16,
        kv_num_heads=4,
    )
    case("com.microsoft.RotaryEmbedding", TOKENS, np.arange(128)[None], weights(128, 32), weights(128, 32))
    tables = weights(8000, 768), weights(512, 768)
    case(
        "com.microsoft.EmbedLayerNormalization",
        Random((1, 128), "int32", (0, 8000)),
        None,
        *tables,
        None,
        gain,
        gain,
        gives=["float32", "int32"],
    )
    case("com.microsoft.FusedConv", MAP, weights(64, 64, 3, 3), pads=[1] * 4, activation="Relu")
    case("com.microsoft.FusedGemm", (128, 768), weights(768, 768), gain, activation="Relu")
    case("com.microsoft.FusedMatMul", (12, 128, 64), (12, 128, 64), transB=1, alpha=0.125)
    case("com.microsoft.MatMulIntegerToFloat", octets, levels, 0.02, 0.02, np.uint8(128))
    case("com.microsoft.QGemm", octets, *scaling, levels, 0.02, np.int8(0))
    case("com.microsoft.QLinearAveragePool", picture, *scaling * 2, kernel_shape=[2, 2], strides=[2, 2], **gives)
    case("com.microsoft.QLinearGlobalAveragePool", Random((1, 1280, 7, 7), "uint8"), *scaling * 2, **gives)
    case("com.microsoft.QLinearConcat", 0.03, np.uint8(128), *(picture, *scaling) * 2, axis=1, **gives)
    case("com.microsoft.QLinearLeakyRelu", picture, *scaling * 2, alpha=0.1, **gives)
    case("com.microsoft.NhwcMaxPool", Random((1, 56, 56, 64), "uint8"), kernel_shape=[3, 3], strides=[2, 2], **gives)


def _movement():
    case("Concat", MAP, MAP, axis=1)
    case("Concat of rows", (1, 8400, 4), (1, 8400, 80), axis=2)
    case("Split", MAP, gives=["float32"] * 2, axis=1, num_outputs=2)
    case("Slice", MAP, [0, 0], [56, 56], [2, 3], [2, 2])
    case("Transpose", MAP, perm=[0, 2, 3, 1])
    case("Transpose of heads", (1, 128, 12, 64), perm=[0, 2, 1, 3])
    case("Transpose of a picture", Random((1, 480, 640, 3), "uint8"), gives=["uint8"], perm=[0, 3, 1, 2])
    for mode in ("constant", "reflect", "edge"):
        case(f"Pad {mode}", MAP, [0, 0, 1, 1] * 2, mode=mode)
    case("DepthToSpace", MAP, blocksize=2, mode="CRD")
    case("SpaceToDepth", MAP, blocksize=2)
    case("Expand", (1, 1, 768), list(TOKENS))
    case("Tile", (1, 64, 28, 28), [1, 1, 2, 2])
    case("Reshape", MAP, [64, -1])
    case("Trilu", (512, 512))
    case("OneHot", Random((128,), "int64", (0, 1000)), np.int64(1000), np.float32([0, 1]))
    case("ReverseSequence", (100, 8, 256), Random((8,), "int64", (1, 100)))
    case("Gather", weights(8000, 768), Random((1, 128), "int64", (0, 8000)))
    case("Gather of columns", (84, 8400), Random((1000,), "int64", (0, 8400)), axis=1)
    case("GatherElements", (1, 8400, 80), Random((1, 300, 80), "int64", (0, 8400)), axis=1)
    case("GatherND", (64, 64, 64), Random((4000, 2), "int64", (0, 64)))


def _selection():
    best = {"gives": ["float32", "int64"]}
    case("TopK of classes", (1, 1000), [5], **best)
    case("TopK of tokens", LOGITS, [50], **best)
    case("TopK of detections", (1, 8400 * 80), [300], **best)
    case("TopK of experts", (512, 64), [4], **best)
    case("TopK as a sort", (1, 32000), [32000], **best)
    case("NonZero", Random(MAP, "bool"), gives=["int64"])
    case("Compress", (8400, 84), Random((8400,), "bool"), axis=0)
    case("Unique", Random((20000,), "int64", (0, 1000)), gives=["int64"] * 4)
    limits = [100], np.float32([0.5])
    case("NonMaxSuppression", Boxes((1, 8400), 640), (1, 80, 8400), *limits, np.float32([3]), gives=["int64"])
    case("NonMaxSuppression of one class", Boxes((1, 3000), 640), (1, 1, 3000), *limits, gives=["int64"])
    case("ScatterND", (4096, 64), Random((1000, 1), "int64", (0, 4096)), (1000, 64))
    case("ScatterND of elements", (512, 512), Random((20000, 2), "int64", (0, 512)), (20000,), reduction="add")
    case("ScatterElements", (128, 1000), Random((128, 200), "int64", (0, 1000)), (128, 200), axis=1)
    case("TensorScatter", (1, 8, 512, 64), (1, 8, 1, 64), Random((1,), "int64", (0, 512)), opset=24)
    for name in ("RandomUniformLike", "RandomNormalLike"):
        case(name, (1, 192, 500))
    case("Bernoulli", Random((1, 192, 500), within=(0, 1)))
    case("Multinomial", LOGITS, gives=["int32"])


for _add_cases in (_elementwise, _reductions, _windows, _products, _fused, _movement, _selection):
    _add_cases()
