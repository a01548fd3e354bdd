"""Small graphs that reach every kernel family at awkward sizes."""

from dataclasses import replace

import numpy as np

from strop.ir.expr import Table
from strop.ir.primitives import Rounding
from strop.ir.types import BOOL, F32, I8, I16, I32, U8, TensorType
from strop.ops import arithmetic as a
from strop.ops.append import Append
from strop.ops.attention import Attention
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv, MatMul
from strop.ops.functions import Gelu, Rsqrt, Sigmoid, Tanh
from strop.ops.movement import Concat, Pad
from strop.ops.normalization import Softmax
from strop.ops.quantized_dense import QuantizedDense
from strop.ops.recipes import linear, statistics
from strop.ops.reduction import Pool
from strop.ops.sequence import AppendToCache
from strop.ops.window import Window
from tests.support.contract import random_array

CONVOLUTIONS = {
    # input shape, outputs, size, stride, dilation, groups
    "pointwise": ((1, 7, 7, 96), 24, 1, 1, 1, 1),
    "ragged": ((2, 5, 3, 19), 13, 1, 1, 1, 1),
    "padded": ((2, 6, 5, 32), 40, 3, 1, 1, 1),
    "stem": ((1, 13, 11, 3), 8, 3, 2, 1, 1),
    "grouped": ((1, 6, 7, 32), 12, 2, 2, 2, 2),
    "dense": ((1, 1, 1, 528), 35, 1, 1, 1, 1),
    "depthwise": ((2, 7, 5, 24), 24, 3, 1, 1, 24),
    "depthwise_strided": ((1, 9, 10, 6), 6, 3, 2, 2, 6),
    "projection": ((2, 7, 5, 24), 20, 1, 1, 1, 1),
    "multiplier": ((1, 5, 5, 3), 6, 3, 1, 1, 3),
}
EXPANSIONS = {
    "before_depthwise": ((2, 7, 5, 40), 24, 1, 1, 1, 1),
    "before_depthwise_strided": ((1, 9, 10, 16), 6, 1, 1, 1, 1),
}
KINDS = ("float", "int8", "uint8", "int16")


def convolution(b, name, kind, rng, x=None):
    """A convolution with the epilogue that an importer would give it."""
    shape, outputs, size, stride, dilation, groups = (CONVOLUTIONS | EXPANSIONS)[name]
    window = Window.valid((size, size), (stride, stride), (dilation, dilation)).same(shape[1:3])
    filters, op = (outputs, size, size, shape[3] // groups), Conv(window, groups)
    if kind == "float":
        weights = random_array(rng, F32, filters) / np.float32(np.sqrt(np.prod(filters[1:])))
        y = b.add(op, x or b.input(TensorType(F32, shape)), constant(weights))
        y = b.add(a.Clamp(-1, 6), b.add(a.Add(), y, constant(random_array(rng, F32, outputs))))
        return b.add(a.Add(), y, b.input(y.type))
    dtype, zero_point = {"int8": (I8, -3), "uint8": (U8, 77), "int16": (I16, 0)}[kind]
    weights = random_array(rng, U8, filters).astype(I16) - 151 if kind == "uint8" else random_array(rng, I8, filters)
    y = b.add(replace(op, zero_point=zero_point), x or b.input(TensorType(dtype, shape)), constant(weights))
    y = b.add(a.Add(), y, constant(rng.integers(-9000, 9000, outputs), I32))
    scale = constant(rng.integers(2**30, 2**31, outputs), I32), constant(rng.integers(-11, -8, outputs), I32)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return b.add(a.Requantize(Rounding.TWICE, zero_point, low, high, dtype), y, *scale)


def transposed_stem(b, rng):
    image = b.transpose(b.input(TensorType(F32, (1, 3, 13, 11))), (0, 2, 3, 1))
    return convolution(b, "stem", "float", rng, b.add(a.Sub(), image, 0.5))


def looked_up_stem(b, rng):
    table = Table(random_array(rng, I8, 256))
    return convolution(b, "stem", "int8", rng, b.add(a.Lookup(table), b.input(TensorType(U8, (1, 13, 11, 3)))))


def two_layers(b, rng):
    """No family takes both, so this is two launches with a tensor between them."""
    hidden = b.add(
        Conv(Window.valid((1, 1))),
        b.input(TensorType(F32, (2, 7, 5, 8))),
        constant(random_array(rng, F32, (24, 1, 1, 8))),
    )
    return convolution(b, "projection", "float", rng, hidden)


def expanded(kind, name):
    """A 1x1 convolution and the depthwise one after it, as in an inverted residual block."""
    return lambda b, rng: convolution(b, name, kind, rng, convolution(b, f"before_{name}", kind, rng))


def pooled_stem(b, rng):
    """A convolution with a window of its own, and a pool whose windows overlap each other and the padding."""
    return b.add(Pool("max", Window.valid((3, 3), (2, 2)).same((7, 6))), convolution(b, "stem", "int8", rng))


def averaged(b, rng):
    """A classifier's last convolution, and the mean of each image."""
    return statistics.mean(b, convolution(b, "ragged", "float", rng), (1, 2))


def viewed(b, rng):
    """A layer that reads a reshaped view of another's output."""
    return convolution(
        b, "pointwise", "float", rng, b.reshape(b.add(a.Abs(), b.input(TensorType(F32, (49, 96)))), (1, 7, 7, 96))
    )


def product(dtype, left, right):
    return lambda b, rng: b.add(MatMul(), b.input(TensorType(dtype, left)), b.input(TensorType(dtype, right)))


def given_weights(b, rng):
    op = Conv(Window.valid((2, 3)).same((5, 4)), 2, 5)
    return b.add(op, b.input(TensorType(I8, (1, 5, 4, 6))), b.input(TensorType(I8, (10, 2, 3, 3))))


def pool(combine, dtype):
    window = Window.valid((3, 3), (2, 2)).same((21, 20))
    return lambda b, rng: b.add(Pool(combine, window), b.input(TensorType(dtype, (2, 21, 20, 8))))


def norm(b, rng):
    """Over two axes, of a sum, with a scale for each channel."""
    x = b.add(a.Add(), *(b.input(TensorType(F32, (11, 7, 3, 20))) for _ in range(2)))
    centred = b.add(a.Sub(), x, statistics.mean(b, x, (2, 3)))
    scale = b.add(Rsqrt(), statistics.mean(b, b.add(a.Mul(), centred, centred), (2, 3)))
    return b.add(a.Mul(), b.add(a.Mul(), centred, scale), constant(random_array(rng, F32, 20)))


def crossed_norm(b, rng):
    """The rows' sums are taken off the columns, so no row can be finished on its own."""
    x = b.input(TensorType(F32, (70, 70)))
    return b.add(a.Sub(), x, b.reshape(statistics.reduce(b, "add", x, [1]), (70,)))


def small_steps(b, rng):
    return Softmax(0).decompose(b, b.input(TensorType(F32, (21, 5))))


def wide_layers(b, rng):
    """With fp16, the later layers' inputs are stored as float16, and can be copied asynchronously."""
    x = b.input(TensorType(F32, (1, 5, 15, 8)))
    for size, channels, activation in ((1, 24, Sigmoid()), (3, 40, Gelu()), (1, 12, Tanh())):
        weights = random_array(rng, F32, (channels, size, size, x.shape[3])) / np.float32(size * x.shape[3] ** 0.5)
        x = b.add(activation, b.add(Conv(Window.valid((size, size)).same((5, 15))), x, constant(weights)))
    return x


def independent(b, rng):
    """Two small kernels that may share a launch, since a product reads both."""
    x, y = b.input(TensorType(F32, (3, 1399))), b.input(TensorType(F32, (3, 1399)))
    return b.add(MatMul(), b.add(a.Abs(), x), b.transpose(y, (1, 0)))


def separable(kind):
    """A depthwise convolution and the 1x1 one after it."""
    return lambda b, rng: convolution(b, "projection", kind, rng, convolution(b, "depthwise", kind, rng))


def projected_attention(b, rng):
    """With the projections and transposes of a transformer, and a padding mask."""
    x, mask = b.input(TensorType(F32, (1, 1, 74, 16))), b.input(TensorType(BOOL, (2, 1, 1, 37)))

    def projection(x, outputs):
        y = linear.dense(b, x, constant(random_array(rng, F32, (outputs, x.shape[-1])) / 5))
        return b.add(a.Add(), constant(random_array(rng, F32, outputs)), y)

    q, k, v = (b.transpose(b.reshape(projection(x, 48), (2, 37, 2, 24)), (0, 2, 1, 3)) for _ in range(3))
    heads = b.add(Attention(0.2, ("mask",), fill=np.finfo(F32).min), q, k, v, mask)
    return projection(b.reshape(b.transpose(heads, (0, 2, 1, 3)), (2, 37, 48)), 8)


def attention(op, heads, groups, queries, keys, depth, width):
    def make(b, rng):
        shapes = (2, heads, queries, depth), (2, groups, keys, depth), (2, groups, keys, width)
        extras = {
            "bias": lambda: b.input(TensorType(F32, (1, heads, queries, keys))),
            "starts": lambda: constant([keys - queries, 3], I32),
            "lengths": lambda: constant([keys - 5, 0], I32),
            "sinks": lambda: b.input(TensorType(F32, (heads,))),
        }
        return b.add(op, *(b.input(TensorType(F32, shape)) for shape in shapes), *(extras[e]() for e in op.extras))

    return make


def packed(op, dtype, rows, depth, zero_points):
    """Two layers of one input, so that they are also merged."""

    def make(b, rng):
        x, blocks, results = b.input(TensorType(F32, (*rows, depth))), -(-depth // op.block), []
        for outputs in (13, 6):
            weights = constant(random_array(rng, dtype, (outputs, blocks * op.block * op.bits // 8)))
            scales = constant(random_array(rng, F32, (outputs, blocks)))
            results.append(b.add(op, x, weights, scales, constant(rng.random((1, blocks)) * 4, zero_points)))
        return b.add(Concat(len(rows)), *results)

    return make


def joined(b, rng):
    x, y = b.input(TensorType(I8, (33, 9, 8))), b.input(TensorType(I8, (33, 9, 12)))
    return b.add(Pad(((1, 0), (0, 2), (4, 0))), b.add(Concat(2), x, y), 7)


def pointwise(b, rng, x, outputs):
    weights = random_array(rng, F32, (outputs, 1, 1, x.shape[3])) / np.float32(x.shape[3] ** 0.5)
    return b.add(Tanh(), b.add(Conv(Window.valid((1, 1))), x, constant(weights)))


def concatenated(b, rng):
    """Layers that write into a concatenation within another. The next layer reads the first from its place there."""
    first = pointwise(b, rng, b.input(TensorType(F32, (2, 9, 11, 8))), 16)
    inner = b.add(Concat(3), pointwise(b, rng, first, 8), first)
    return pointwise(b, rng, b.add(Concat(3), inner, pointwise(b, rng, inner, 8)), 4)


def heads(b, rng):
    """A detector's outputs, joined at odd places: side by side, and then end to end."""
    x, y = b.input(TensorType(F32, (1, 33, 19, 4))), b.input(TensorType(F32, (1, 5, 1, 4)))
    wide = b.add(Concat(3), pointwise(b, rng, x, 3), b.add(a.Abs(), pointwise(b, rng, x, 4)))
    return b.add(Concat(1), b.reshape(pointwise(b, rng, y, 7), (1, 5, 7)), b.reshape(wide, (1, 33 * 19, 7)))


def pooled_shortcut(b, rng):
    """A 2x2 pool of an odd width, padded and added to another layer's output."""
    x = pointwise(b, rng, b.input(TensorType(F32, (1, 6, 7, 4))), 8)
    pooled = b.add(Pad(((0, 0), (0, 0), (0, 0), (0, 4))), b.add(Pool("max", Window.valid((2, 2), (2, 2))), x), 0)
    return b.add(a.Add(), pooled, pointwise(b, rng, b.input(TensorType(F32, (1, 3, 3, 4))), 12))


def excited(b, rng):
    """Squeeze-and-excite, and the 1x1 convolution after it."""
    x = b.input(TensorType(F32, (1, 15, 14, 24)))
    mean = b.reshape(statistics.mean(b, x, (1, 2)), (1, 1, 1, 24))
    return pointwise(b, rng, b.add(a.Mul(), x, pointwise(b, rng, pointwise(b, rng, mean, 6), 24)), 8)


def shuffled(b, rng):
    """A layer that reads every other channel of a tensor."""
    pairs = b.reshape(b.input(TensorType(U8, (2, 7, 5, 48))), (70, 24, 2))
    odd = b.slice(pairs, [slice(None), slice(None), slice(1, 2)])
    return convolution(b, "projection", "uint8", rng, b.reshape(odd, (2, 7, 5, 24)))


def appended(b, rng):
    """Two rows are added to a cache of five, in a buffer of nine. The first batch entry's start before its end."""
    buffer, new = (b.input(TensorType(F32, (2, 3, rows, 6))) for rows in (9, 2))
    return b.add(Append(AppendToCache(7), 5), buffer, new, constant([2, 5], I32))


CASES = {
    **{
        f"{n}-{k}": lambda b, rng, n=n, k=k: convolution(b, n, k, rng)
        for n in CONVOLUTIONS
        for k in KINDS
        if n != "projection"
    },
    "transposed_stem": transposed_stem,
    "looked_up_stem": looked_up_stem,
    "two_layers": two_layers,
    **{f"expanded-{kind}": expanded(kind, "depthwise") for kind in KINDS},
    **{f"expanded_strided-{kind}": expanded(kind, "depthwise_strided") for kind in ("float", "int8")},
    "pooled_stem": pooled_stem,
    "averaged": averaged,
    "viewed": viewed,
    "given_weights": given_weights,
    "product": product(F32, (2, 1, 9, 20), (3, 20, 12)),
    "product-int32": product(I32, (5, 7), (2, 7, 3)),
    "max_pool": pool("max", I8),
    "sum_pool": pool("add", F32),
    "mean": lambda b, rng: statistics.mean(b, b.input(TensorType(F32, (2, 7, 7, 52))), (1, 2)),
    "row_sum": lambda b, rng: statistics.reduce(b, "add", b.input(TensorType(I32, (7, 1001))), [1]),
    "softmax": lambda b, rng: Softmax(1).decompose(b, b.input(TensorType(F32, (14, 301)))),
    "long_softmax": lambda b, rng: statistics.log_softmax(b, b.input(TensorType(F32, (2, 9004))), 1),
    "norm": norm,
    "small_rows": lambda b, rng: statistics.reduce(b, "max", Softmax(1).decompose(b, small_steps(b, rng)), [1]),
    "independent": independent,
    "crossed_norm": crossed_norm,
    "small_steps": small_steps,
    "wide_layers": wide_layers,
    **{f"separable-{kind}": separable(kind) for kind in ("float", "uint8")},
    "projected_attention": projected_attention,
    "causal_attention": attention(Attention(0.3, ("bias",), ahead=0), 4, 2, 21, 70, 16, 8),
    "windowed_attention": attention(Attention(0.3, ("starts", "lengths", "sinks"), 9, 2, 2.0), 2, 2, 19, 75, 7, 5),
    "one_query": attention(Attention(0.2, ("lengths",)), 3, 1, 1, 130, 20, 36),
    "packed-4": packed(QuantizedDense(4, 32), U8, (1, 3), 300, U8),
    "packed-2": packed(QuantizedDense(2, 16, int8_input=True), I8, (), 64, F32),
    "packed-8": packed(QuantizedDense(8, 1100), I8, (9,), 1100, I8),
    "arg_max": lambda b, rng: statistics.arg_extreme(b, "max", b.input(TensorType(I8, (50, 9))), 0),
    "joined": joined,
    **{case.__name__: case for case in (concatenated, heads, pooled_shortcut, excited, shuffled, appended)},
}


def build(*makers, seed=0):
    """One graph with an output for each of `makers`, which are cases' names or functions, and random inputs for it."""
    b, rng = Builder(), np.random.default_rng(seed)
    graph = b.finish([CASES.get(maker, maker)(b, rng) for maker in makers])
    return graph, [random_array(rng, value.dtype, value.shape) for value in graph.inputs]
