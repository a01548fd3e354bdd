"""Translates Strop's own operators to Arm NN's layers: float arithmetic, and the moving of elements of any type."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from strop.errors import Unsupported
from strop.exporters.armnn.network import NetworkBuilder, NoSuchLayer, need, window_settings
from strop.importers.armnn.document import ArmLayer, Connection, Constant, Info
from strop.ir.graph import Layer, Node, Value
from strop.ir.model import Model
from strop.ir.types import F32, I32, Array, Shape, TensorType
from strop.ops import arithmetic as ops
from strop.ops import functions
from strop.ops.builder import Builder, constant
from strop.ops.composite import Composite
from strop.ops.contraction import Conv
from strop.ops.gather import Gather
from strop.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from strop.ops.reduction import Pool, Reduce
from strop.ops.window import Window
from strop.passes import simplify

_BINARY = {
    ops.Add: "Addition",
    ops.Sub: "Subtraction",
    ops.Mul: "Multiplication",
    ops.Div: "Division",
    ops.Maximum: "Maximum",
    ops.Minimum: "Minimum",
    functions.PRelu: "Prelu",
}
_COMPARISONS = {
    ops.Equal: "Equal",
    ops.NotEqual: "NotEqual",
    ops.Less: "Less",
    ops.LessEqual: "LessOrEqual",
    ops.Greater: "Greater",
    ops.GreaterEqual: "GreaterOrEqual",
}
# Arm NN 20.08 cannot read its own ElementwiseUnary layer, so activations take its place.
_ACTIVATIONS = {
    ops.Abs: "Abs",
    functions.Sqrt: "Sqrt",
    functions.Sigmoid: "Sigmoid",
    functions.Tanh: "TanH",
    functions.Elu: "Elu",
    functions.HardSwish: "HardSwish",
}
_LARGEST = float(np.finfo(F32).max)


def layers_of_model(model: Model, shapes: Sequence[Shape]) -> list[ArmLayer]:
    types = [TensorType(info.dtype, shape) for info, shape in zip(model.inputs, shapes, strict=True)]
    region = None if model.state or model.static_inputs else model.bind(types, {})
    if region is None or region.rest:
        raise Unsupported("Arm NN's format cannot hold state, or shapes and branches that depend on the inputs' values")
    net, graph = NetworkBuilder(), simplify(region.graph)
    for value, info in zip(graph.inputs, model.inputs, strict=True):
        net.input(value, info.name, info.quantization)
    for node in graph.nodes:
        with net.translating(next(iter(node.layers), Layer("", type(node.op).__name__)), node.outputs):
            translate_nodes(net, [node])
    return net.finish([info.name for info in model.outputs], graph.outputs)


def translate_nodes(net: NetworkBuilder, nodes: Iterable[Node]) -> None:
    for node in nodes:
        if isinstance(node.op, Reshape):
            net.hold(node.output, node.inputs[0])
        elif isinstance(node.op, Composite):
            b = Builder()
            result = node.op.decompose(b, *node.inputs)
            translate_nodes(net, b.nodes)
            net.hold(node.output, result)
        elif isinstance(node.op, Transpose | Slice | Pad | Concat | Gather):
            net.hold(node.output, _moved(net, node))
        else:
            others = [x.dtype.name for x in node.inputs if x.dtype != F32]
            need(not others, f"it has no layer for this arithmetic on {others and others[0]}")
            computed = _computed(net, node)  # which refuses a node with several outputs
            net.hold(node.output, computed)


def _known(value: Value, noun: str) -> Array:
    if value.data is None:
        raise NoSuchLayer(f"its {noun} must be constant")
    return value.data


def _moved(net: NetworkBuilder, node: Node) -> Connection:
    x, shape = node.inputs[0], node.output.shape
    match node.op:
        case Transpose(axes):
            sizes, axes = _fewest_axes(x.shape, axes)
            return net.then("Transpose", net.read(x, sizes), tuple(sizes[a] for a in axes), DimMappings=axes)
        case Slice(ranges):
            return _sliced(net, x, [each for each in ranges if isinstance(each, range)])
        case Pad(pads):
            need(x.rank <= 4, "it pads at most four axes")
            fill = float(_known(node.inputs[1], "padding"))
            padded = net.then("Pad", net.read(x), shape, PadList=pads, PadValue=fill)
            # Arm NN 20.08 folds any Pad into a convolution right after it, whatever its value and axes.
            return net.reshaped(padded, (math.prod(shape),))
        case Gather(axis):
            indices = node.inputs[1]
            if indices.data is not None:
                indices = constant(indices.data % x.shape[axis], I32)
            need(indices.dtype == I32, "it gathers by int32 indices")
            before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
            rows = net.read(x, (before, x.shape[axis], after))  # Arm NN 20.08 gathers along the first axis alone
            rows = net.then("Transpose", rows, (x.shape[axis], before, after), DimMappings=(1, 0, 2))
            found = net.info(rows)._replace(shape=(indices.type.size, before, after))
            picked = net.add("Gather", [rows, net.read(indices, (indices.type.size,))], found, Axis=0)
            return net.then("Transpose", picked, (before, indices.type.size, after), DimMappings=(1, 0, 2))
    assert isinstance(node.op, Concat)
    return concatenated(net, node.inputs, node.op.axis, None)


def concatenated(net: NetworkBuilder, parts: Sequence[Value], axis: int, result: Info | None) -> Connection:
    """Each part becomes a matrix, so that any rank fits. Without `result`, the type is that of the parts."""
    rows = math.prod(parts[0].shape[:axis])
    widths = [math.prod(part.shape[axis:]) for part in parts]
    inputs = [net.read(part, (rows, width)) for part, width in zip(parts, widths, strict=True)]
    origins = [(0, start) for start in itertools.accumulate(widths[:-1], initial=0)]
    result = result or max(map(net.info, inputs), key=lambda info: info.quantization is not None)
    result = result._replace(shape=(rows, sum(widths)))
    return net.add("Concat", inputs, result, ConcatAxis=1, NumViews=len(parts), NumDimensions=2, ViewOrigins=origins)


def _fewest_axes(shape: Shape, axes: Sequence[int]) -> tuple[Shape, tuple[int, ...]]:
    """The same transpose without axes of size 1, and with neighbours merged where they stay neighbours."""
    kept = [axis for axis in range(len(shape)) if shape[axis] > 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in axes if axis in kept):
        if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    ordered = sorted(runs)
    return tuple(math.prod(shape[a] for a in run) for run in ordered) or (1,), tuple(map(ordered.index, runs)) or (0,)


def _sliced(net: NetworkBuilder, x: Value, ranges: Sequence[range]) -> Connection:
    """One axis at a time, so that any rank fits."""
    result, shape = net.read(x, (x.type.size,)), list(x.shape)
    for axis, kept in enumerate(ranges):
        if kept != range(shape[axis]):
            before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
            source, shape[axis] = net.reshaped(result, (before, shape[axis], after)), len(kept)
            bounds = {"Begin": (0, kept.start, 0), "End": (before, kept.stop, after), "Stride": (1, kept.step, 1)}
            result = net.then("StridedSlice", source, (before, len(kept), after), EndMask=2 * (kept.stop < 0), **bounds)
    return result


def _computed(net: NetworkBuilder, node: Node) -> Connection:
    op, kind = node.op, type(node.op)
    need(len(node.outputs) == 1 and node.inputs, "it has no such layer")
    x, result = node.inputs[0], Info(node.output.shape, node.output.dtype, None)
    if kind in _BINARY:
        return net.add(_BINARY[kind], net.broadcast(node.inputs), result)
    if kind in _COMPARISONS:
        return net.add("Comparison", net.broadcast(node.inputs), result, Operation=_COMPARISONS[kind])
    if kind in _ACTIVATIONS:
        return net.then("Activation", net.read(x), Function=_ACTIVATIONS[kind], A=1.0, B=1.0)
    match op:
        case functions.Floor() | functions.Rsqrt():
            return net.then(kind.__name__, net.read(x))
        case ops.Neg():
            return _scaled(net, net.read(x), -1)
        case functions.Exp():  # sigmoid(x) / sigmoid(-x)
            sides = net.read(x), _scaled(net, net.read(x), -1)
            return net.add("Division", [net.then("Activation", side, Function="Sigmoid") for side in sides], result)
        case ops.Clamp(low, high):
            return clamped(net, net.read(x), low, high)
        case Conv(window, groups):
            weights = Constant(_known(node.inputs[1], "weights"), None)
            return convolved(net, x, weights, None, window, groups, result)
        case Pool(combine, window):
            need(len(window.size) <= 2 and max(window.dilations) == 1, "it pools over two axes, without dilation")
            if len(window.size) == 1:
                window = Window((1, *window.size), (1, *window.strides), (1, 1), ((0, 0), *window.pads))
            image = net.read(x, (x.shape[0], *(1,) * (4 - x.rank), *x.shape[1:]))
            return _pooled(net, combine, image, window)
        case Reduce(combine, axes):
            reduced, shape = net.read(x, (x.type.size,)), list(x.shape)
            for axis in axes:
                column = (math.prod(shape[:axis]), shape[axis], 1, math.prod(shape[axis + 1 :]))
                reduced, shape[axis] = (
                    _pooled(net, combine, net.reshaped(reduced, column), Window.valid(column[1:3])),
                    1,
                )
            return reduced
    raise NoSuchLayer(f"it has no layer for {kind.__name__}")


def clamped(net: NetworkBuilder, x: Connection, low: float, high: float) -> Connection:
    if (low, high) == (0, math.inf):
        return net.then("Activation", x, Function="ReLu")
    return net.then("Activation", x, Function="BoundedReLu", A=min(high, _LARGEST), B=max(low, -_LARGEST))


def convolved(
    net: NetworkBuilder, x: Value, weights: Constant, bias: Constant | None, window: Window, groups: int, result: Info
) -> Connection:
    """The weights are [outputs, height, width, inputs / groups]."""
    kind, (outputs, height, width, depth) = "Convolution2d", weights.data.shape
    if groups > 1:
        need(depth == 1, "it has no grouped convolution but a depthwise one")
        data = weights.data.reshape(groups, outputs // groups, height, width).transpose(1, 0, 2, 3)
        kind, weights = "DepthwiseConvolution2d", weights._replace(data=data)
    constants = {"weights": weights} | ({"biases": bias} if bias else {})
    return net.add(kind, [net.read(x)], result, constants=constants, BiasEnabled=bool(bias), **window_settings(window))


def _pooled(net: NetworkBuilder, combine: str, x: Connection, window: Window) -> Connection:
    need(combine in ("add", "max", "min"), "it has no layer for products along an axis")
    if combine == "min":
        return _scaled(net, _pooled(net, "max", _scaled(net, x, -1), window), -1)
    shape = net.info(x).shape or ()
    shape = (shape[0], *window.output_shape(TensorType(F32, shape)), shape[3])
    if combine == "max":
        return net.then("Pooling2d", x, shape, PoolType="Max", PaddingMethod="Exclude", **window_settings(window))
    mean = net.then("Pooling2d", x, shape, PoolType="Average", PaddingMethod="IgnoreValue", **window_settings(window))
    return _scaled(net, mean, math.prod(window.size))


def _scaled(net: NetworkBuilder, x: Connection, factor: float) -> Connection:
    return net.then("Activation", x, Function="Linear", A=float(factor), B=0.0)
