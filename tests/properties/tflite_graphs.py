"""Random TFLite graphs, float and quantised. LiteRT's reference kernels run each one as it grows."""

import math

import numpy as np

from tests.properties.draws import (
    CHANNELS,
    Case,
    Draws,
    Misfit,
    Tensor,
    Wild,
    broadcasts,
    is_tame,
    joins,
    need,
)
from tests.support.tflite_writer import ModelWriter, run_litert

ACTIVATIONS = ("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")
SUMS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL", "SUM", "MEAN", "AVERAGE_POOL_2D")
STEPS, WILD_STEPS = [], []


def step(weight=1, steps=STEPS):
    def register(function):
        steps.extend([function] * weight)
        return function

    return register


def tflite_case(seed, wild=False):
    g = (WildGraph if wild else Graph)(seed)
    dtype = g.choice(("float32", "float32", "float32", "int8", "int8", "int8", "uint8", "uint8", "int16"))
    g.tensors.append(g.fed(g.first_shape(), np.dtype(dtype)))
    g.grow(STEPS + WILD_STEPS * wild)
    data = g.model.finish(*(t.handle for t in g.results()))
    return Case(data, g.inputs, run_litert(data, g.inputs), g.operators)


class Graph(Draws):
    deepest = 200
    """The most input channels of a layer."""

    def __init__(self, seed):
        super().__init__(seed)
        self.model, self.inputs = ModelWriter(), []

    def first_shape(self):
        return self.image() if self.chance(0.65) else self.shape(self.randint(1, 5))

    def values(self, shape, dtype):
        """For an input or a constant that is not a layer's weights."""
        return self.array(shape, dtype)

    def accepts(self, operator, operands, data, arrays):
        """Whether the model's newest outputs can be held to the contract."""
        return all(map(is_tame, arrays))

    def scaling(self, dtype, span=8.0):
        """A quantisation that covers about `span`. Some scales are powers of two, which make ties."""
        if dtype.kind not in "iu" or dtype.itemsize > 2:
            return None
        scale = span * 2 ** self.uniform(-1.5, 1.5) / 256**dtype.itemsize
        scale = 2.0 ** round(math.log2(scale)) if self.chance(0.2) else float(np.float32(scale))
        offset = self.choice((-128, 0, self.randint(-40, 40), self.randint(-128, 127)))
        return scale, 0 if dtype.itemsize == 2 else offset + 128 * (dtype.kind == "u")

    def fed(self, shape, dtype, quantization=None):
        array, quantization = self.values(shape, dtype), quantization or self.scaling(dtype)
        self.inputs.append(array)
        return Tensor(self.model.input(shape, dtype, quantization), array, quantization=quantization)

    def stored(self, array, quantization=None):
        return Tensor(self.model.constant(array, quantization), array, quantization=quantization)

    def operand(self, shape, dtype, quantization=None):
        """A new input or constant."""
        if self.chance(0.4):
            return self.fed(shape, dtype, quantization)
        return self.stored(self.values(shape, dtype), quantization or self.scaling(dtype))

    def op(self, operator, *operands, moves=False, dtype=None, quantization=None, count=1, **options):
        """The result is typed as the first tensor. If the operator only `moves` values, it is quantised so too."""
        tensors = [x for x in operands if isinstance(x, Tensor)]
        dtype = np.dtype(dtype or tensors[0].dtype)
        if moves and dtype == tensors[0].dtype:
            quantization = tensors[0].quantization
        quantization = quantization or self.scaling(dtype)
        outputs = [self.model.tensor((), dtype, quantization) for _ in range(count)]
        handles = [x.handle if isinstance(x, Tensor) else x for x in operands]
        self.model.op(operator, *handles, outputs=outputs, **options)
        try:
            data = self.model.finish(*outputs)
            arrays = run_litert(data, self.inputs)
            need(self.accepts(operator, tensors, data, arrays))
        except (RuntimeError, ValueError, Misfit):
            self.model.graph.operators.pop()
            raise Misfit from None
        exact = all(x.exact for x in tensors) and (moves or dtype.kind != "f")
        for handle, array in zip(outputs, arrays, strict=True):
            self.model.graph.tensors[handle].shape = list(array.shape)
            self.tensors.append(Tensor(handle, array, exact, quantization))
        for x in tensors:
            x.used = True
        self.operators.append(operator)
        return self.tensors[-1]

    def weights(self, x, shape, axis, depth):
        """Weights whose output channels lie along `axis`, and a bias."""
        need(depth and math.prod(shape))
        if not x.quantization:
            weights = self.array(shape) / np.float32(math.sqrt(depth))
            return self.stored(weights), self.stored(self.array(shape[axis : axis + 1]))
        scale = 1 / 64 / math.sqrt(depth)
        if x.dtype == np.uint8:
            weights = self.stored(self.array(shape, "uint8"), (scale, self.randint(90, 170)))
        else:
            scale *= self.numbers.uniform(0.3, 2, shape[axis] if self.chance(0.7) else 1)
            weights = self.stored(self.array(shape, "int8").clip(-127), (scale, 0, axis))
        bias = self.numbers.integers(-3000, 3000, shape[axis]).astype("int64" if x.dtype == np.int16 else "int32")
        return weights, self.stored(bias, (np.float32(scale) * np.float32(x.quantization[0]), 0, 0))

    def sliding(self):
        strides = {f"stride_{axis}": self.choice((1, 1, 1, 2, 2, 3)) for axis in "hw"}
        return {"padding": self.choice(("SAME", "SAME", "VALID")), **strides}

    def activation(self):
        return {"fused_activation_function": self.choice(ACTIVATIONS)}


class WildGraph(Wild, Graph):
    deepest = 10_000

    def scaling(self, dtype, span=8.0):
        span *= min(max(self.magnitude, 1e-2), 1e6)  # below this, LiteRT overflows the bounds of an activation
        return super().scaling(dtype, span * 2 ** (self.uniform(-5, 8) * self.chance(0.4)))

    def accepts(self, operator, operands, data, arrays):
        summed = operands[0].array if operator in SUMS else None
        return self.is_well_conditioned(lambda inputs: run_litert(data, inputs), self.inputs, arrays, summed)

    def op(self, operator, *operands, **keywords):
        need(not upsets_litert(operator, [x for x in operands if isinstance(x, Tensor)]))
        return super().op(operator, *operands, **keywords)


def upsets_litert(operator, operands):
    """Whether the reference kernel may abort, or overflow into any value. The manual lists what Strop gives then."""
    scales = [np.max(x.quantization[0]) for x in operands if x.quantization]
    if any(not x.array.size for x in operands):
        return operator.startswith(("RESIZE", "REVERSE")) or (operator == "SUM" and bool(scales))
    if operator in ("LESS", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL", "TANH", "LOGISTIC", "BATCH_MATMUL"):
        return max(scales, default=0) >= 1
    return bool(scales) and (operator == "SQUARED_DIFFERENCE" or (operator == "SOFTMAX" and scales[0] < 1e-7))


def is_real(x):
    return x.dtype == np.float32 or x.quantization is not None


def convolve(g, x, outputs, size, options):
    """With `outputs` of None, depthwise."""
    need(x.rank == 4 and is_real(x) and x.shape[3] < g.deepest)
    if outputs:
        groups = g.choice([n for n in (1, 1, 1, 1, 2, 3, 4) if x.shape[3] % n == 0])
        shape = (-(-outputs // groups) * groups, *size, x.shape[3] // groups)
        return g.op("CONV_2D", x, *g.weights(x, shape, 0, math.prod(shape[1:])), **options, **g.activation())
    multiplier = g.choice((1, 1, 1, 2, 3)) if "dilation_h_factor" in options else 1
    weights = g.weights(x, (1, *size, x.shape[3] * multiplier), 3, math.prod(size))
    return g.op("DEPTHWISE_CONV_2D", x, *weights, depth_multiplier=multiplier, **options, **g.activation())


@step(9)
def convolution(g, x):
    size = g.choice(((1, 1), (3, 3), (g.randint(1, 5), g.randint(1, 5))))
    dilations = {f"dilation_{axis}_factor": g.choice((1, 1, 1, 1, 2, 3)) for axis in "hw"}
    options = (g.sliding() if g.chance(0.7) else {"padding": "SAME"}) | dilations
    convolve(g, x, g.choice(CHANNELS) if g.chance(0.6) else None, size, options)


@step(2)
def inverted_residual(g, x):
    need(x.rank == 4)
    stride, size = g.choice((1, 1, 2)), g.choice((3, 3, 5))
    y = convolve(g, x, g.choice(CHANNELS), (1, 1), {}) if g.chance(0.8) else x
    y = convolve(g, y, None, (size, size), {"padding": "SAME", "stride_h": stride, "stride_w": stride})
    y = convolve(g, y, x.shape[3], (1, 1), {})
    if y.shape == x.shape:
        g.op("ADD", x, y, pot_scale_int16=False)


@step(2)
def transposed_convolution(g, x):
    need(x.rank == 4 and is_real(x))
    size, options, outputs = (g.randint(1, 4), g.randint(1, 4)), g.sliding(), g.choice(CHANNELS[:10])
    strides, valid = (options["stride_h"], options["stride_w"]), options["padding"] == "VALID"
    spatial = [
        (n - 1) * s + (k if valid else g.randint(1, s)) for n, s, k in zip(x.shape[1:3], strides, size, strict=True)
    ]
    weights, bias = g.weights(x, (outputs, *size, x.shape[3]), 0, x.shape[3])
    shape = [x.shape[0], *spatial, outputs]
    g.op("TRANSPOSE_CONV", shape, weights, x, *[bias] * g.chance(), dtype=x.dtype, **options, **g.activation())


@step(3)
def fully_connected(g, x):
    need(x.rank and is_real(x) and x.shape[-1] < 2.5 * g.deepest)
    weights, bias = g.weights(x, (g.choice(CHANNELS), x.shape[-1]), 0, x.shape[-1])
    g.op("FULLY_CONNECTED", x, weights, bias if g.chance(0.8) else None, keep_num_dims=g.chance(), **g.activation())


@step(2)
def matrix_product(g, x):
    need(x.rank >= 2 and is_real(x))
    adj_x, adj_y = g.chance(0.3), g.chance(0.3)
    depth = x.shape[-1 - adj_x]
    y = g.operand((*g.broadcastable(x.shape[:-2]), *(depth, g.choice(CHANNELS))[:: -1 if adj_y else 1]), x.dtype)
    g.op("BATCH_MATMUL", x, y, adj_x=adj_x, adj_y=adj_y, quantization=g.scaling(x.dtype, 30 * math.sqrt(depth)))


@step(3)
def pool(g, x):
    need(x.rank == 4 and is_real(x))
    size = {"filter_height": g.randint(1, 5), "filter_width": g.randint(1, 5)}
    g.op(
        g.choice(("MAX_POOL_2D", "AVERAGE_POOL_2D")),
        x,
        moves=bool(x.quantization),
        **size,
        **g.sliding(),
        **g.activation(),
    )


def other_operand(g, x, quantization=None):
    sibling = g.sibling(x, lambda shape: broadcasts(shape, x.shape) and math.prod(shape) <= x.array.size)
    if sibling and quantization in (None, sibling.quantization):
        return sibling
    return g.operand(g.broadcastable(x.shape), x.dtype, quantization)


@step(7)
def arithmetic(g, x):
    need(x.dtype.kind != "b")
    operator = g.choice(("ADD", "ADD", "SUB", "MUL", "MUL", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM"))
    moves = operator in ("MAXIMUM", "MINIMUM")
    operands = g.sample([x, other_operand(g, x, x.quantization if moves else None)], 2)
    options = g.activation() if operator in ("ADD", "SUB", "MUL") else {}
    g.op(
        operator,
        *operands,
        moves=moves,
        **options,
        **({"pot_scale_int16": False} if operator in ("ADD", "SUB") else {}),
    )


@step(1)
def parametric_relu(g, x):
    need(is_real(x) and x.rank <= 4)
    slope = g.array(g.broadcastable(x.shape, False), "int8" if x.dtype == np.int16 else x.dtype)
    g.op("PRELU", x, g.stored(slope, g.scaling(slope.dtype, 2)))


def unit_range(x, signed):
    """The quantisation that LiteRT demands of results in [0, 1], or [-1, 1]."""
    if x.dtype == np.int16:
        return 2.0**-15, 0
    return x.quantization and (2.0 ** (signed - 8), 128 * (signed + (x.dtype == np.uint8) - 1))


@step(5)
def function(g, x):
    need(is_real(x))
    names = "RELU RELU6 RELU_N1_TO_1 LEAKY_RELU HARD_SWISH LOGISTIC TANH ABS NEG GELU ELU EXP SQUARE"
    operator = g.choice(names.split())
    options = {"alpha": g.uniform(0.01, 1.5)} if operator == "LEAKY_RELU" else {}
    quantization = unit_range(x, operator == "TANH") if operator in ("LOGISTIC", "TANH") else None
    g.op(operator, x, quantization=quantization, **options)


@step(2)
def softmax(g, x):
    need(is_real(x) and x.rank and (x.shape[-1] < 400 if x.quantization else np.abs(x.array).max(initial=0) < 30))
    g.op("SOFTMAX", x, quantization=unit_range(x, False), beta=g.choice((1.0, 1.0, 0.5, 2.0)))


@step(4)
def reduction(g, x):
    need(x.dtype.kind != "b")
    operator = g.choice(("MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"))
    axes = [1, 2] if x.rank == 4 and g.chance() else g.axes(x)
    moves = operator.startswith("REDUCE") or (bool(x.quantization) and g.chance(0.3))
    g.op(operator, x, axes, moves=moves, keep_dims=g.chance())


@step(2)
def conversion(g, x):
    if x.quantization and g.chance():
        g.op("DEQUANTIZE", x, dtype="float32")
    else:
        need(is_real(x) and x.exact)
        g.op("QUANTIZE", x, dtype=g.choice(("int8", "uint8", "int16")))


@step(1)
def selection(g, x):
    y = other_operand(g, x)
    need(x.exact and y.exact and x.dtype.kind != "b" and max(x.rank, y.rank) <= 4)
    need(x.array.size > 1)  # of single elements, LiteRT keeps the declared shape
    condition = g.op(g.choice(("LESS", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL")), x, y, dtype="bool")
    z = g.operand(g.broadcastable(x.shape, False), x.dtype, x.quantization)
    g.op("SELECT_V2", condition, x, z, dtype=x.dtype, quantization=x.quantization)


@step(1)
def position_of_extreme(g, x):
    need(x.exact and x.dtype.kind != "b")
    g.op(g.choice(("ARG_MAX", "ARG_MIN")), x, [g.axis(x)], dtype="int32", output_type=2)


@step(3)
def reshape(g, x):
    need(x.array.size)
    g.op("RESHAPE", x, g.refactored(x.array.size, g.choice((1, 2, 3, 4, 4, 4, 5))), moves=True)


@step(3)
def transpose(g, x):
    need(x.rank > 1)
    g.op("TRANSPOSE", x, g.sample(range(x.rank), x.rank), moves=True)


@step(3)
def pad(g, x):
    need(1 <= x.rank <= 5)
    operator, spatial = g.choice(("PAD", "PAD", "PADV2", "MIRROR_PAD")), x.rank == 4 and g.chance()
    most = [0 if spatial and axis in (0, 3) else 3 for axis in range(x.rank)]
    if operator == "MIRROR_PAD":
        need(x.array.size)
        pads = [[g.randint(0, min(m, n - 1)) for _ in "ab"] for m, n in zip(most, x.shape, strict=True)]
        g.op(operator, x, pads, moves=True, mode=g.choice(("REFLECT", "SYMMETRIC")))
    else:
        fill = [g.stored(g.array((), x.dtype), x.quantization)] if operator == "PADV2" else []
        g.op(operator, x, [[g.randint(0, m) for _ in "ab"] for m in most], *fill, moves=True)


@step(3)
def strided_slice(g, x):
    need(1 <= x.rank <= 5)
    begin, end = ([g.randint(-n - 1, n + 1) for n in x.shape] for _ in "be")
    masks = {f"{side}_mask": g.getrandbits(x.rank) | g.getrandbits(x.rank) for side in ("begin", "end")}
    g.op("STRIDED_SLICE", x, begin, end, [g.choice((1, 1, 1, 2, 3, -1, -2)) for _ in x.shape], moves=True, **masks)


@step(3)
def concatenation(g, x):
    axis, parts = g.axis(x), [x]
    for _ in range(g.randint(1, 3)):
        shape = list(x.shape)
        shape[axis] = g.randint(1, 9)
        sibling = g.sibling(x, lambda other: joins(other, x.shape, axis))
        parts.append(sibling or g.operand(tuple(shape), x.dtype, None if x.dtype == np.uint8 else x.quantization))
    g.op("CONCATENATION", *g.sample(parts, len(parts)), moves=True, axis=axis)


@step(1)
def split(g, x):
    axis = g.axis(x)
    count = g.choice([n for n in (1, 2, 3, 4) if x.shape[axis] % n == 0])
    g.op("SPLIT", np.int32(axis), x, moves=True, count=count, num_splits=count)


@step(2)
def gather(g, x):
    axis = g.axis(x)
    need(x.shape[axis])
    indices = g.numbers.integers(0, x.shape[axis], g.shape(g.randint(1, 2))).astype(np.int32)
    if g.chance():
        g.inputs.append(indices)
        indices = g.model.input(indices.shape, "int32")
    g.op("GATHER", x, indices, moves=True, axis=axis)


@step(1)
def repetition(g, x):
    need(x.rank)
    if g.chance():
        g.op("TILE", x, [g.choice((1, 1, 2, 3)) for _ in x.shape], moves=True)
    else:
        g.op("REVERSE_V2", x, [g.randrange(x.rank)], moves=True)


@step(1)
def blocks(g, x):
    need(x.rank == 4)
    g.op(g.choice(("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")), x, moves=True, block_size=g.choice((2, 2, 3)))


@step(2)
def resize(g, x):
    need(x.rank == 4 and is_real(x))
    size = [g.choice((2 * n, g.randint(1, 20))) for n in x.shape[1:3]]
    options = g.choice(({}, {"align_corners": True}, {"half_pixel_centers": True}))
    g.op(g.choice(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")), x, size, moves=bool(x.quantization), **options)


@step(4, WILD_STEPS)
def masked_softmax(g, x):
    """Attention's mask: a huge negative number, added or selected."""
    need(x.dtype == np.float32 and x.rank and x.array.size and np.abs(x.array).max() < 100)
    hidden, fill = g.array(g.broadcastable(x.shape, False), "bool"), np.float32(g.choice((-1e4, -1e9, -1e29)))
    if g.chance():
        x = g.op("ADD", x, g.stored(np.asarray(hidden * fill)))
    else:
        x = g.op("SELECT_V2", g.stored(hidden), g.stored(np.asarray(fill)), x, dtype="float32")
    g.op("SOFTMAX", x)


@step(3, WILD_STEPS)
def dynamic_range_layer(g, x):
    need(x.dtype == np.float32 and x.exact and x.rank >= 2 and x.shape[-1])
    outputs, options = g.choice(CHANNELS), {"asymmetric_quantize_inputs": g.chance()}
    scale = 10 ** g.uniform(-8, 2)
    if g.chance():
        weights = g.stored(g.array((outputs, x.shape[-1]), "int8").clip(-127), (scale, 0))
        g.op("FULLY_CONNECTED", x, weights, None, **options)
    else:
        need(x.rank < 4 or not options["asymmetric_quantize_inputs"])  # LiteRT then mixes up the stack's sums
        shape = (*g.broadcastable(x.shape[:-2], False), x.shape[-1], outputs)
        g.op("BATCH_MATMUL", x, g.stored(g.array(shape, "int8").clip(-127), (scale, 0)), **options)
