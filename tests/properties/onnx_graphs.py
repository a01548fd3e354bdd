"""Random ONNX graphs, float and quantised. ONNX Runtime runs each one as it grows."""

import math

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as ort

from tests.properties.draws import CHANNELS, Case, Draws, Misfit, Tensor, Wild, broadcasts, is_tame, joins, need
from tests.support.onnx_models import OnnxWriter, oracle

REFUSALS = (ort.Fail, ort.InvalidArgument, ort.InvalidGraph, ort.NotImplemented, ort.RuntimeException)
STEPS, WILD_STEPS = [], []
SUMS = ("ReduceSum", "ReduceMean", "AveragePool", "GlobalAveragePool", "CumSum")
APPROXIMATED = ("Sigmoid", "Elu", "Selu", "Softplus", "Gelu", "Mish", "LogSoftmax", "HardSwish", "HardSigmoid")
"""ONNX Runtime's errors in these are absolute, and so too large for a result that is small throughout."""


def step(weight=1, steps=STEPS):
    def register(function):
        steps.extend([function] * weight)
        return function

    return register


def onnx_case(seed, wild=False):
    g = (WildGraph if wild else Graph)(seed)
    g.tensors.append(g.fed(g.first_shape(), g.choice(("float32",) * 6 + ("uint8", "uint8", "int8", "int32", "int64"))))
    g.grow(STEPS + WILD_STEPS * wild)
    results = g.results()
    data = g.model.model(*(t.handle for t in results), dtypes=[t.dtype for t in results])
    return Case(data, g.model.arrays, oracle(data)(g.model.arrays), g.operators)


class Graph(Draws):
    deepest = 200
    """The most input channels of a layer."""

    def __init__(self, seed):
        super().__init__(seed)
        self.model = OnnxWriter(self.choice((18, 21, 22)))

    def first_shape(self):
        batch, *spatial, channels = self.image()
        return (batch, channels, *spatial) if self.chance(0.55) else self.shape(self.randint(1, 5))

    def values(self, shape, dtype):
        """For an input or a constant that is not a layer's weights."""
        return self.array(shape, dtype)

    def accepts(self, operator, operands, run, arrays):
        """Whether the model's newest outputs can be held to the contract."""
        return all(map(is_tame, arrays))

    def fed(self, shape, dtype):
        array = self.values(shape, dtype)
        return Tensor(self.model.input(array), array)

    def operand(self, shape, dtype):
        """A new input or constant."""
        array = self.values(shape, dtype)
        return self.fed(shape, dtype) if self.chance(0.4) else Tensor(array, array)

    def op(self, operator, *operands, moves=False, dtype=None, count=1, **attributes):
        """The result is typed as the first tensor. A list of integers is int64."""
        tensors = [x for x in operands if isinstance(x, Tensor)]
        dtype = np.dtype(dtype or tensors[0].dtype)
        handles = [x.handle if isinstance(x, Tensor) else x for x in operands]
        names = getattr(self.model, operator)(*handles, outputs=count, **attributes)
        names = names if count > 1 else [names]
        try:
            run = oracle(self.model.model(*names, dtypes=[dtype] * count))
            arrays = run(self.model.arrays)
            need(self.accepts(operator, tensors, run, arrays))
        except (*REFUSALS, Misfit):
            self.model.nodes.pop()
            raise Misfit from None
        exact = all(x.exact for x in tensors) and (moves or dtype.kind != "f")
        self.tensors += [Tensor(name, array, exact) for name, array in zip(names, arrays, strict=True)]
        for x in tensors:
            x.used = True
        self.operators.append(operator)
        return self.tensors[-1]

    def scaling(self, dtype, span=8.0):
        """A scale and a zero point. Some scales are powers of two, which make ties."""
        scale = span * 2 ** self.uniform(-1.5, 1.5) / 256
        scale = 2.0 ** round(math.log2(scale)) if self.chance(0.2) else scale
        return np.float32(scale), np.dtype(dtype).type(self.randint(-60, 60) + 128 * (dtype == np.uint8))

    def window(self, x, dilated=True):
        """Attributes for a window that fits the padded `x`."""
        need(3 <= x.rank <= 5)
        axes, plain = range(x.rank - 2), self.chance(0.3)
        size = [self.choice((1, 3))] * len(axes) if plain else [self.randint(1, 4) for _ in axes]
        strides = [1 if plain else self.choice((1, 1, 2, 3)) for _ in axes]
        dilations = [self.choice((1, 1, 1, 2, 3)) if dilated and not plain else 1 for _ in axes]
        pads = [n // 2 if plain else self.randrange(n) for n in size * 2]
        spans = (np.array(size) - 1) * dilations + 1
        need((spans <= np.add(pads[: len(size)], pads[len(size) :]) + x.shape[2:]).all())
        return {"kernel_shape": size, "strides": strides, "pads": pads} | ({"dilations": dilations} if dilated else {})

    def filters(self, x, window):
        """The number of groups, and the shape of the weights."""
        channels = x.shape[1]
        need(0 < channels < self.deepest)
        groups = self.choice([n for n in (1, 1, 1, 2, 3, channels, channels) if channels % n == 0])
        outputs = groups * (self.choice(CHANNELS) if groups == 1 else self.choice((1, 1, 2, 5)))
        return groups, (outputs, channels // groups, *window["kernel_shape"])

    def weights(self, shape, depth):
        return self.array(shape) / np.float32(math.sqrt(depth))


class WildGraph(Wild, Graph):
    deepest = 10_000

    def scaling(self, dtype, span=8.0):
        return super().scaling(dtype, span * self.magnitude * 2 ** (self.uniform(-8, 8) * self.chance(0.4)))

    def accepts(self, operator, operands, run, arrays):
        if operator in APPROXIMATED and np.abs(arrays[0]).max(initial=1) < 1e-2:
            return False
        summed = operands[0].array if operator in SUMS else None
        return self.is_well_conditioned(run, self.model.arrays, arrays, summed)


def is_float(x):
    return x.dtype == np.float32


def is_byte(x):
    return x.dtype in (np.int8, np.uint8)


@step(9)
def convolution(g, x):
    window = g.window(x)
    groups, shape = g.filters(x, window)
    depth = math.prod(shape[1:])
    if is_float(x):
        weights = g.weights(shape, depth)
        weights = g.model.input(weights) if g.chance(0.1) else weights
        g.op("Conv", x, weights, *[g.array(shape[:1])] * g.chance(0.7), group=groups, **window)
        return
    need(is_byte(x))
    weights = g.array(shape, g.choice((np.int8, x.dtype)))
    scale, zero_point = g.scaling(weights.dtype, 4 / math.sqrt(depth))
    if g.chance(0.2):
        g.op("ConvInteger", x, weights, g.scaling(x.dtype)[1], zero_point, dtype="int32", group=groups, **window)
        return
    if g.chance():
        scale = (scale * g.numbers.uniform(0.3, 2, shape[0])).astype(np.float32)
    bias = g.numbers.integers(-3000, 3000, shape[0], np.int32)
    operands = (x, *g.scaling(x.dtype), weights, scale, zero_point, *g.scaling(x.dtype), bias)
    g.op("QLinearConv", *operands, group=groups, **window)


@step(2)
def transposed_convolution(g, x):
    need(is_float(x))
    window = g.window(x)
    groups, (outputs, depth, *size) = g.filters(x, window)
    extra = [g.randrange(stride) for stride in window["strides"]]
    weights = g.weights((x.shape[1], outputs // groups, *size), depth)
    g.op("ConvTranspose", x, weights, g.array((outputs,)), group=groups, output_padding=extra, **window)


@step(5)
def matrix_product(g, x):
    need(x.rank and x.shape[-1] < 2.5 * g.deepest and (x.shape[-1] or is_float(x)))
    depth, columns = x.shape[-1], g.choice(CHANNELS)
    shape = g.choice(((depth,), (depth, columns), (depth, columns), (*g.broadcastable(x.shape[:-2]), depth, columns)))
    y = g.operand(shape, x.dtype)
    if not is_byte(x):
        g.op("MatMul", x, y)
    elif g.chance():
        g.op("MatMulInteger", x, y, g.scaling(x.dtype)[1], g.scaling(x.dtype)[1], dtype="int32")
    else:
        result = g.scaling(x.dtype, 30 * math.sqrt(depth))
        g.op("QLinearMatMul", x, *g.scaling(x.dtype), y, *g.scaling(x.dtype), *result)


@step(1)
def gemm(g, x):
    need(x.rank == 2 and is_float(x))
    flip_a, flip_b, columns = g.randint(0, 1), g.randint(0, 1), g.choice(CHANNELS)
    y = g.operand((x.shape[1 - flip_a], columns)[:: 1 - 2 * flip_b], x.dtype)
    bias = g.operand(g.broadcastable((x.shape[flip_a], columns), False), x.dtype)
    g.op("Gemm", x, y, bias, transA=flip_a, transB=flip_b, alpha=g.choice((1.0, 0.3)), beta=g.choice((1.0, -2.0)))


@step(3)
def pool(g, x):
    window = g.window(x, dilated=False) | {"ceil_mode": g.randint(0, 1)}
    if g.chance():
        g.op("MaxPool", x, moves=True, **window)
    elif g.chance(0.7):
        # With both flags, ONNX Runtime long counted the overhang as padding.
        g.op("AveragePool", x, count_include_pad=g.randint(0, 1 - window["ceil_mode"]), **window)
    else:
        g.op(g.choice(("GlobalAveragePool", "GlobalMaxPool")), x)


def other_operand(g, x):
    sibling = g.sibling(x, lambda shape: broadcasts(shape, x.shape) and math.prod(shape) <= x.array.size)
    per_channel = (x.shape[1], *[1] * (x.rank - 2)) if x.rank > 2 and g.chance(0.3) else None
    return sibling or g.operand(per_channel or g.broadcastable(x.shape), x.dtype)


@step(8)
def arithmetic(g, x):
    operator = g.choice(("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"))
    g.op(operator, *g.sample([x, other_operand(g, x)], 2), moves=operator in ("Max", "Min"))


@step(2)
def division(g, x):
    need(x.dtype.kind != "b")
    divisor = g.array(g.broadcastable(x.shape), x.dtype)
    divisor = np.where(np.abs(divisor.astype(float)) <= 1, 3, divisor).astype(x.dtype)
    g.op("Div" if is_float(x) else g.choice(("Div", "Mod")), x, g.model.input(divisor) if g.chance() else divisor)


@step(6)
def function(g, x):
    names = (
        "Relu Relu LeakyRelu Sigmoid Tanh Erf Abs Neg Elu Selu HardSigmoid HardSwish Softplus Softsign Gelu Exp Mish"
    )
    operator = g.choice(names.split())
    need(operator != "Exp" or x.array.max(initial=0) < 5)
    g.op(operator, x, moves=operator in ("Relu", "Abs", "Neg"))


@step(2)
def bounded(g, x):
    if g.chance():
        g.op("PRelu", x, g.array(g.broadcastable(x.shape, False), x.dtype))
    else:
        g.op("Clip", x, *(bound if g.chance(0.8) else None for bound in np.sort(g.array((2,), x.dtype))), moves=True)


@step(4)
def normalization(g, x):
    need(is_float(x) and x.rank > 1 and np.abs(x.array).max(initial=0) < 30)
    operator, axis = g.choice(("Softmax", "LogSoftmax", "Batch", "Batch", "Layer", "Instance")), g.axis(x)
    scale, bias, mean, variance = g.array((4, x.shape[1]))
    if operator == "Batch":
        g.op("BatchNormalization", x, scale, bias, mean, np.abs(variance) + 0.5)
    elif operator == "Layer":
        g.op("LayerNormalization", x, g.array(x.shape[axis:]), g.array(x.shape[axis:]), axis=axis, epsilon=0.1)
    elif operator == "Instance":
        need(x.array.size)  # ONNX Runtime would crash
        g.op("InstanceNormalization", x, scale, bias, epsilon=0.1)
    else:
        g.op(operator, x, axis=axis)


@step(4)
def reduction(g, x):
    names = ("Sum", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSumExp")
    need(is_float(x) or np.abs(x.array.astype(float)).sum() < 2**53)  # ONNX Runtime sums integers as float64
    name = g.choice(names if is_float(x) else names[:3])
    g.op(f"Reduce{name}", x, g.axes(x), moves=name in ("Max", "Min"), keepdims=g.randint(0, 1))


@step(3)
def conversion(g, x):
    if is_byte(x):
        g.op("DequantizeLinear", x, *g.scaling(x.dtype), dtype="float32")
    elif is_float(x):
        need(x.exact)
        dtype = g.choice((np.int8, np.uint8))
        g.op("QuantizeLinear", x, *g.scaling(dtype), dtype=dtype)
    else:
        g.op("Cast", x, to=1, dtype="float32", moves=True)


@step(1)
def selection(g, x):
    y = other_operand(g, x)
    need(x.exact and y.exact)
    condition = g.op(g.choice(("Less", "GreaterOrEqual", "Equal")), x, y, dtype="bool")
    g.op("Where", condition, x, g.operand(g.broadcastable(x.shape, False), x.dtype), dtype=x.dtype, moves=True)


@step(1)
def along_an_axis(g, x):
    if x.exact and g.chance(0.7):
        options = {"axis": g.axis(x), "keepdims": g.randint(0, 1), "select_last_index": g.randint(0, 1)}
        g.op(g.choice(("ArgMax", "ArgMin")), x, dtype="int64", **options)
    else:
        g.op("CumSum", x, g.axis(x), exclusive=g.randint(0, 1), reverse=g.randint(0, 1))


@step(3)
def reshape(g, x):
    if g.chance(0.3) or not x.array.size:
        g.op("Unsqueeze", x, [g.randint(0, x.rank)], moves=True)
    else:
        g.op("Reshape", x, g.refactored(x.array.size, g.choice((1, 2, 3, 4, 4, 5))), moves=True)


@step(4)
def transpose(g, x):
    need(x.rank > 1)
    g.op("Transpose", x, perm=g.sample(range(x.rank), x.rank), moves=True)


@step(3)
def pad(g, x):
    need(x.rank)
    mode, spatial = g.choice(("constant", "constant", "constant", "reflect", "edge")), x.rank > 2 and g.chance()
    most = [0 if spatial and axis < 2 else min(3, n - 1) if mode == "reflect" else 3 for axis, n in enumerate(x.shape)]
    fill = [g.array((), x.dtype)] * (mode == "constant" and g.chance())
    g.op("Pad", x, [g.randint(0, max(m, 0)) for m in most * 2], *fill, mode=mode, moves=True)


@step(3)
def strided_slice(g, x):
    axes = g.axes(x)
    need(all(x.shape[axis] for axis in axes))
    steps = [g.choice((1, 1, 1, 2, 3, -1, -2)) for _ in axes]
    ends = [sorted(g.sample(range(x.shape[a] + 1), 2), reverse=s < 0) for a, s in zip(axes, steps, strict=True)]
    g.op("Slice", x, [start for start, _ in ends], [stop for _, stop in ends], axes, steps, moves=True)


@step(3)
def concatenation(g, x):
    axis, parts = g.axis(x), [x]
    for _ in range(g.randint(1, 3)):
        shape = list(x.shape)
        shape[axis] = g.randint(1, 9)
        parts.append(g.sibling(x, lambda other: joins(other, x.shape, axis)) or g.operand(tuple(shape), x.dtype))
    g.op("Concat", *g.sample(parts, len(parts)), moves=True, axis=axis)


@step(1)
def split(g, x):
    axis = g.axis(x)
    first = g.randint(0, x.shape[axis])
    g.op("Split", x, [first, x.shape[axis] - first], moves=True, count=2, axis=axis)


@step(2)
def gather(g, x):
    need(x.array.size)
    operator, axis = g.choice(("Gather", "Gather", "GatherElements")), g.axis(x)
    shape = g.shape(g.randint(0, 2)) if operator == "Gather" else [g.randint(1, n) for n in x.shape]
    indices = np.asarray(g.numbers.integers(-x.shape[axis], x.shape[axis], shape))
    g.op(operator, x, g.model.input(indices) if g.chance() else indices, moves=True, axis=axis)


@step(2)
def repetition(g, x):
    need(x.rank)
    if g.chance():
        g.op("Tile", x, [g.choice((1, 1, 2, 3)) for _ in x.shape], moves=True)
    else:
        g.op("Expand", x, [g.randint(1, 4) if n == 1 else n for n in (1,) * g.chance() + x.shape], moves=True)


@step(1)
def blocks(g, x):
    need(x.rank == 4)
    if g.chance():
        g.op("SpaceToDepth", x, moves=True, blocksize=2)
    else:
        g.op("DepthToSpace", x, moves=True, blocksize=2, mode=g.choice(("DCR", "CRD")))


@step(2)
def resize(g, x):
    need(x.rank == 4 and is_float(x))
    mode = g.choice(("nearest", "linear", "cubic"))
    # Other ratios put a nearest neighbour on a tie that rounding decides.
    sizes = [n * g.choice((1, 2, 4)) if mode == "nearest" else g.randint(2, 20) for n in x.shape[2:]]
    coordinates = g.choice(
        ("half_pixel", "asymmetric", "pytorch_half_pixel", "align_corners")[: 4 - (mode == "nearest")]
    )
    g.op("Resize", x, None, None, [*x.shape[:2], *sizes], mode=mode, coordinate_transformation_mode=coordinates)


@step(4, WILD_STEPS)
def masked_softmax(g, x):
    """Attention's mask: a huge negative number, added or selected, and perhaps the product with the values."""
    need(is_float(x) and x.rank)
    hidden, fill = g.array(g.broadcastable(x.shape, False), "bool"), np.float32(g.choice((-1e4, -1e9, -1e29)))
    x = g.op("Add", x, np.asarray(hidden * fill)) if g.chance() else g.op("Where", hidden, fill, x, moves=True)
    x = g.op(g.choice(("Softmax", "Softmax", "LogSoftmax")), x)
    if x.rank > 1 and g.chance():
        g.op("MatMul", x, g.fed((*x.shape[:-2], x.shape[-1], g.choice(CHANNELS)), "float32"))


@step(3, WILD_STEPS)
def norm_of_any_values(g, x):
    need(is_float(x) and x.rank)
    gain, epsilon = g.array(x.shape[-1:]), g.choice((1e-5, 1e-12))
    g.op(g.choice(("LayerNormalization", "SimplifiedLayerNormalization")), x, gain, epsilon=epsilon)
