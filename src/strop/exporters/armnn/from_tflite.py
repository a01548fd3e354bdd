"""Translates TFLite's operators to Arm NN's layers.

Each operator is first lowered as for a run, which gives its shapes and folds constants. One with a layer of its own,
which may be quantised, has a function here. Any other is written as the nodes that it was lowered to.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from strop.errors import Unsupported
from strop.exporters.armnn.from_graph import clamped, concatenated, convolved, translate_nodes
from strop.exporters.armnn.network import NetworkBuilder, NoSuchLayer, need, window_settings
from strop.importers.armnn.document import ArmLayer, Connection, Constant, Info
from strop.importers.regions import Undecided
from strop.importers.tflite.binding import Scope
from strop.importers.tflite.call import Call
from strop.importers.tflite.flexbuffer import settings
from strop.importers.tflite.model import TFLiteModel
from strop.importers.tflite.operators.linear import convolution_window
from strop.importers.tflite.quantized import BOUNDS, fused_activation
from strop.importers.tflite.windows import padded
from strop.ir.graph import Value
from strop.ir.types import F32, I32, Quantization, Shape, TensorType
from strop.ops.builder import Builder
from strop.ops.window import Window

logger = logging.getLogger(__name__)

_Translation: TypeAlias = Callable[[NetworkBuilder, Call, Info], Connection]
"""Given an operator and the type of its first output, adds its layers and returns the last. Activations come after."""
_TRANSLATIONS: dict[str, _Translation] = {}


def layers_of_tflite(model: TFLiteModel, shapes: Sequence[Shape]) -> list[ArmLayer]:
    net, b = NetworkBuilder(), Builder()
    scope = Scope(b, {tensor: b.input(TensorType(tensor.dtype, tensor.shape)) for tensor in model.variables})
    for tensor, info, shape in zip(model.input_tensors, model.inputs, shapes, strict=True):
        scope.values[tensor] = value = b.input(TensorType(tensor.dtype, shape), tensor.name)
        value.quantization = tensor.quantization
        net.input(value, info.name, tensor.quantization)
    for operator in model.subgraph.operators:
        refusal = f"Arm NN's format cannot hold layer {operator.layer.name!r} ({operator.kind})"
        if operator.kind in ("VAR_HANDLE", "CALL_ONCE") or any(t in model.variables for t in operator.inputs):
            raise Unsupported(f"{refusal}: it keeps no state between runs. Run the model in Strop as it is")
        values = [scope.read(tensor) if tensor else None for tensor in operator.inputs]
        call, first = Call(b, operator, values, {}, scope.inline), len(b.nodes)
        try:
            outputs = scope.lower(operator)
        except Undecided:
            raise Unsupported(f"{refusal}: its shapes must be constant. Run the model in Strop as it is") from None
        with net.translating(operator.layer, outputs):
            if all(map(net.holds, outputs)):
                continue
            if translation := _TRANSLATIONS.get(operator.kind):
                last = translation(net, call, Info(outputs[0].shape, outputs[0].dtype, call.output.quantization))
                last = _activated(net, last, fused_activation(call))
                for slot, value in enumerate(outputs):
                    net.hold(value, last._replace(slot=slot))
            else:
                translate_nodes(net, b.nodes[first:])
    return net.finish([info.name for info in model.outputs], list(map(scope.read, model.output_tensors)))


def _translates(*kinds: str) -> Callable[[_Translation], _Translation]:
    def register(translation: _Translation) -> _Translation:
        _TRANSLATIONS.update(dict.fromkeys(kinds, translation))
        return translation

    return register


def _activated(net: NetworkBuilder, x: Connection, activation: str) -> Connection:
    if activation == "TANH":
        return net.then("Activation", x, Function="TanH", A=1.0, B=1.0)
    return x if activation == "NONE" else clamped(net, x, *BOUNDS[activation])


def _need_reals(call: Call) -> None:
    need(call.quantized or call.input().dtype == F32, f"it has no layer for this arithmetic on {call.input().dtype}")


def _parameters(call: Call, x: int, bias: int, axes: Sequence[int]) -> tuple[Constant, Constant | None]:
    """The weights with their `axes` in the order that puts outputs first, and the bias."""
    data, q, offsets = call.input(1).data, call.tensor(1).quantization, call.optional(bias)
    if data is None or (offsets and offsets.data is None):
        raise NoSuchLayer("its weights and biases must be constant")
    need(not call.tensor(1).packing, "it has no weights of fewer than 8 bits, or in blocks")
    data, q = data.transpose(axes), q and replace(q, axis=0 if len(q.scales) > 1 else None)
    offset_data = offsets.data.ravel() if offsets and offsets.data is not None and offsets.type.size else None
    if call.input(x).dtype == F32:
        if q:
            logger.warning(
                "Arm NN has no dynamic-range layers: %r is written with float weights", call.operator.layer.name
            )
            data = data.view(np.int8) * np.array(q.scales, F32).reshape(-1, *(1,) * (data.ndim - 1))
        return Constant(data.astype(F32), None), None if offset_data is None else Constant(offset_data, None)
    need(data.dtype == call.input(x).dtype, f"it cannot multiply {call.input(x).dtype} by {data.dtype} weights")
    assert q is not None
    scales = tuple((np.array(q.scales, F32) * np.float32(call.scaling(x).scale)).tolist())
    steps = np.zeros(len(data), I32) if offset_data is None else offset_data
    return Constant(data, q), Constant(steps, Quantization(scales, (0,) * len(scales), q.axis))


@_translates("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(net: NetworkBuilder, call: Call, result: Info) -> Connection:
    weights, bias = _parameters(call, 0, 2, (0, 1, 2, 3) if call.kind == "CONV_2D" else (3, 1, 2, 0))
    x, shape = call.input(), weights.data.shape
    window = convolution_window(call, shape[1:3], x.shape[1:3])
    return convolved(net, x, weights, bias, window, x.shape[3] // shape[3], result)


@_translates("TRANSPOSE_CONV")
def _transposed_convolution(net: NetworkBuilder, call: Call, result: Info) -> Connection:
    (weights, bias), x, shape = _parameters(call, 2, 3, range(4)), call.input(2), result.shape or ()
    window = convolution_window(call, weights.data.shape[1:3], shape[1:3])
    need(x.shape[0] == 1, "Arm NN 20.08 takes it only with a batch of 1")
    axes = zip(x.shape[1:3], window.strides, window.size, window.pads, shape[1:3], strict=True)
    pads = tuple((pad[0], (n - 1) * stride + taps - pad[0] - wanted) for n, stride, taps, pad, wanted in axes)
    need(min(after for _, after in pads) >= 0, "its output cannot reach beyond the last window")
    constants = {"weights": weights} | ({"biases": bias} if bias else {})
    fields = window_settings(replace(window, pads=pads))
    return net.add(
        "TransposeConvolution2d", [net.read(x)], result, constants=constants, BiasEnabled=bool(bias), **fields
    )


@_translates("FULLY_CONNECTED")
def _fully_connected(net: NetworkBuilder, call: Call, result: Info) -> Connection:
    """As a 1x1 convolution if there is a scale for each output, which Arm NN's dense layer does not take."""
    (weights, bias), x = _parameters(call, 0, 2, (0, 1)), call.input()
    outputs, depth = weights.data.shape
    rows, constants = x.type.size // depth, {"weights": weights} | ({"biases": bias} if bias else {})
    if weights.quantization and len(weights.quantization.scales) > 1:
        constants["weights"] = weights._replace(data=weights.data.reshape(outputs, 1, 1, depth))
        image, result = net.read(x, (1, 1, rows, depth)), result._replace(shape=(1, 1, rows, outputs))
        fields = window_settings(Window.valid((1, 1)))
        return net.add("Convolution2d", [image], result, constants=constants, BiasEnabled=True, **fields)
    matrix, result = net.read(x, (rows, depth)), result._replace(shape=(rows, outputs))
    return net.add(
        "FullyConnected", [matrix], result, constants=constants, BiasEnabled=bool(bias), TransposeWeightMatrix=True
    )


_POOLS = {"MAX_POOL_2D": "Max", "AVERAGE_POOL_2D": "Average", "L2_POOL_2D": "L2"}


@_translates(*_POOLS)
def _pool(net: NetworkBuilder, call: Call, result: Info) -> Connection:
    x, o = call.input(), call.options
    window = Window.valid((o["filter_height"], o["filter_width"]), (o["stride_h"], o["stride_w"]))
    fields = window_settings(padded(window, x, o["padding"]))
    return net.add("Pooling2d", [net.read(x)], result, PoolType=_POOLS[call.kind], PaddingMethod="Exclude", **fields)


_BINARY = {"ADD": "Addition", "SUB": "Subtraction", "MUL": "Multiplication", "DIV": "Division"}


@_translates(*_BINARY, "MAXIMUM", "MINIMUM", "PRELU")
def _binary(net: NetworkBuilder, call: Call, result: Info) -> Connection:
    _need_reals(call)
    need(call.input(1).dtype == result.dtype, "its inputs must have one type")
    return net.add(_BINARY.get(call.kind, call.kind.title()), net.broadcast(call.inputs), result)


_UNARY: dict[str, tuple[str, dict[str, Any]]] = {
    "RELU": ("Activation", {"Function": "ReLu"}),
    **{k: ("Activation", {"Function": "BoundedReLu", "B": a, "A": b}) for k, (a, b) in BOUNDS.items() if b < math.inf},
    "LOGISTIC": ("Activation", {"Function": "Sigmoid"}),
    "TANH": ("Activation", {"Function": "TanH", "A": 1.0, "B": 1.0}),
    "ELU": ("Activation", {"Function": "Elu", "A": 1.0}),
    "HARD_SWISH": ("Activation", {"Function": "HardSwish"}),
    "SQUARE": ("Activation", {"Function": "Square"}),
    "ABS": ("Activation", {"Function": "Abs"}),
    "SQRT": ("Activation", {"Function": "Sqrt"}),
    "RSQRT": ("Rsqrt", {}),
    "QUANTIZE": ("Quantize", {}),
    "DEQUANTIZE": ("Dequantize", {}),
}


@_translates(*_UNARY, "LEAKY_RELU")
def _unary(net: NetworkBuilder, call: Call, result: Info) -> Connection:
    _need_reals(call)
    kind, fields = _UNARY.get(call.kind) or ("Activation", {"Function": "LeakyReLu", "A": call.options["alpha"]})
    return net.add(kind, [net.read(call.input())], result, **fields)


@_translates("SOFTMAX")
def _softmax(net: NetworkBuilder, call: Call, result: Info) -> Connection:
    x = call.input()
    need(x.dtype == result.dtype, "its input and output must have one type")
    rows = (x.type.size // x.shape[-1], x.shape[-1])
    return net.add("Softmax", [net.read(x, rows)], result._replace(shape=rows), Beta=call.options["beta"])


@_translates("LOG_SOFTMAX")
def _log_softmax(net: NetworkBuilder, call: Call, result: Info) -> Connection:
    need(result.dtype == F32, "its LogSoftmax takes floats")
    return net.add("LogSoftmax", [net.read(call.input())], result)


@_translates("MEAN")
def _mean(net: NetworkBuilder, call: Call, result: Info) -> Connection:
    _need_reals(call)
    x = call.input()
    need(x.rank <= 4, "it averages over at most four axes")
    axes = sorted({axis % x.rank for axis in call.integers(1)})
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return net.add("Mean", [net.read(x)], result._replace(shape=kept), Axis=axes, KeepDims=True)


@_translates("ARG_MAX", "ARG_MIN")
def _position_of_extreme(net: NetworkBuilder, call: Call, result: Info) -> Connection:
    x = call.input()
    axis = call.integer(1) % x.rank
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    columns, result = net.read(x, (before, x.shape[axis], after)), result._replace(shape=(before, after))
    return net.add("ArgMinMax", [columns], result, Function=call.kind[4:].title(), Axis=1)


@_translates("CONCATENATION")
def _concatenation(net: NetworkBuilder, call: Call, result: Info) -> Connection:
    return concatenated(net, call.inputs, call.options["axis"] % max(call.input().rank, 1), result)


@_translates("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(net: NetworkBuilder, call: Call, result: Info) -> Connection:
    (height, width), method = call.integers(1), "Bilinear" if "BILINEAR" in call.kind else "NearestNeighbor"
    fields = {"AlignCorners": call.options["align_corners"], "HalfPixelCenters": call.options["half_pixel_centers"]}
    x = net.read(call.input())
    return net.add("Resize", [x], result, TargetHeight=height, TargetWidth=width, Method=method, **fields)


@_translates("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def _blocks(net: NetworkBuilder, call: Call, result: Info) -> Connection:
    kind = call.kind.title().replace("_", "")
    return net.add(kind, [net.read(call.input())], result, BlockSize=call.options["block_size"])


@_translates("TFLite_Detection_PostProcess")
def _detection(net: NetworkBuilder, call: Call, result: Info) -> Connection:
    counts = ("max_detections", "max_classes_per_detection", "num_classes")
    reals = ("nms_score_threshold", "nms_iou_threshold", *(f"{axis}_scale" for axis in "xywh"))
    kinds = dict.fromkeys(counts, int) | dict.fromkeys(reals, float)
    options = settings(call.operator.custom_options, **kinds, detections_per_class=100, use_regular_nms=False)
    fields = {name.title().replace("_", ""): value for name, value in options.items()}
    fields |= {f"Scale{axis}": fields[f"{axis}Scale"] for axis in "XYWH"}
    if (anchors := call.input(2).data) is None:
        raise NoSuchLayer("its anchors must be constant")
    places = (result.shape or ())[:2]
    outputs = [result, Info(places, F32, None), Info(places, F32, None), Info((1,), F32, None)]
    constants = {"anchors": Constant(anchors, call.tensor(2).quantization)}
    inputs: list[Value] = call.inputs[:2]
    return net.add("DetectionPostProcess", list(map(net.read, inputs)), *outputs, constants=constants, **fields)
