"""Constants, detection, LSTMs and stand-ins."""

from collections.abc import Sequence

from strop.errors import InvalidModel, Unsupported, require
from strop.importers.armnn.context import LayerContext, lowers
from strop.importers.tflite.operators.detection import post_process
from strop.importers.tflite.operators.lstm import lstm
from strop.ir.graph import Value
from strop.ir.types import F32, Shape, TensorType
from strop.ops.builder import constant
from strop.ops.movement import Broadcast
from strop.ops.stand_in import StandIn

# The inputs of TFLite's LSTM after the first, each with the setting that it needs. A dash is a state.
_LSTM_INPUTS = """
InputToInputWeights:Input InputToForgetWeights InputToCellWeights InputToOutputWeights
RecurrentToInputWeights:Input RecurrentToForgetWeights RecurrentToCellWeights RecurrentToOutputWeights
CellToInputWeights:Input,Peephole CellToForgetWeights:Peephole CellToOutputWeights:Peephole
InputGateBias:Input ForgetGateBias CellBias OutputGateBias ProjectionWeights:Projection ProjectionBias:Projection - -
InputLayerNormWeights:Input,LayerNorm ForgetLayerNormWeights:LayerNorm CellLayerNormWeights:LayerNorm
OutputLayerNormWeights:LayerNorm
"""
_HIDDEN, _CELL = 18, 19
_LSTM_ACTIVATIONS = {0: "NONE", 1: "RELU", 3: "RELU6", 4: "TANH", 6: "SIGMOID"}


def _declared_shape(layer: LayerContext, slot: int = 0) -> Shape:
    if slot >= len(layer.outputs) or (shape := layer.outputs[slot].shape) is None:
        raise InvalidModel(f"the shape of its output {slot} must be set")
    return shape


@lowers("Constant")
def constant_layer(layer: LayerContext) -> Value:
    return layer.stored()


@lowers("Fill")
def fill(layer: LayerContext) -> Value:
    return layer.b.add(Broadcast(_declared_shape(layer)), layer.result(constant(layer["Value"], F32)))


@lowers("Rank", "Shape")
def shape_of(layer: LayerContext) -> Value:
    return constant(layer.stored().rank if layer.kind == "Rank" else layer.stored().shape, layer.output.dtype)


@lowers("StandIn")
def stand_in(layer: LayerContext) -> Sequence[Value]:
    types = tuple(TensorType(info.dtype, _declared_shape(layer, slot)) for slot, info in enumerate(layer.outputs))
    return layer.b.add_many(StandIn(layer.name or layer.kind, types), *(x.value for x in layer.operands))


@lowers("DetectionPostProcess")
def detect(layer: LayerContext) -> Sequence[Value]:
    call = layer.call(
        "TFLite_Detection_PostProcess",
        *(x if x.is_byte else layer.dequantized(x) for x in map(layer.operand, range(3))),
        max_detections=layer["MaxDetections"],
        max_classes_per_detection=layer["MaxClassesPerDetection"],
        detections_per_class=layer["DetectionsPerClass"],
        num_classes=layer["NumClasses"],
        use_regular_nms=bool(layer["UseRegularNms"]),
        nms_score_threshold=float(layer["NmsScoreThreshold"]),
        nms_iou_threshold=float(layer["NmsIouThreshold"]),
        **{f"{axis.lower()}_scale": float(layer[f"Scale{axis}"]) for axis in "XYWH"},
    )
    result = post_process(call)
    return [result] if isinstance(result, Value) else result


@lowers("Lstm", "UnidirectionalSequenceLstm")
def long_short_term_memory(layer: LayerContext) -> list[Value]:
    """Gives the next hidden and cell states and the output. Lstm has a scratch buffer ahead of them, left at zero."""
    require(len(layer.operands) - len(layer.constants) == 3, "it takes an input, a hidden state and a cell state")
    if layer.output.dtype.kind != "f":
        raise Unsupported("only float LSTMs are supported")
    enabled = {name for name in ("Peephole", "Projection", "LayerNorm") if layer[f"{name}Enabled"]}
    enabled |= set() if layer["CifgEnabled"] else {"Input"}
    inputs: list[Value | None] = [layer.real()]
    for name, _, needs in (entry.partition(":") for entry in _LSTM_INPUTS.split()):
        wanted = name != "-" and enabled.issuperset(filter(None, needs.split(",")))
        require(name in layer.constants or not wanted or name == "ProjectionBias", f"it lacks its {name}")
        inputs.append(layer.dequantized(layer.constants[name]) if wanted and name in layer.constants else None)
    inputs[_HIDDEN], inputs[_CELL] = layer.real(1), layer.real(2)
    clips = {"cell_clip": layer["ClippingThresCell"], "proj_clip": layer["ClippingThresProj"]}
    call = layer.call(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, time_major=bool(layer.settings.get("TimeMajor")), **clips
    )
    require(layer["ActivationFunc"] in _LSTM_ACTIVATIONS, f"it has no activation number {layer['ActivationFunc']}")
    call.options = {**call.options, "fused_activation_function": _LSTM_ACTIVATIONS[layer["ActivationFunc"]]}
    states = [call.tensor(_HIDDEN), call.tensor(_CELL)]
    for tensor in states:
        tensor.is_variable = True
    output = lstm(call)
    assert isinstance(output, Value)
    results = [*(call.updates[tensor] for tensor in states), output]
    if layer.kind == "Lstm":
        results.insert(0, layer.b.add(Broadcast(_declared_shape(layer)), constant(0, F32)))
    return [layer.result(value) for value in results[-len(layer.outputs) :]]
