"""Constants, detection, LSTMs and stand-ins."""

from collections.abc import Sequence

from strop.errors import InvalidModel, Unsupported, require
from strop.importers.armnn.site import Site, lowers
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


def _declared_shape(site: Site, slot: int = 0) -> Shape:
    if slot >= len(site.outputs) or (shape := site.outputs[slot].shape) is None:
        raise InvalidModel(f"the shape of its output {slot} must be set")
    return shape


@lowers("Constant")
def constant_layer(site: Site) -> Value:
    return site.stored()


@lowers("Fill")
def fill(site: Site) -> Value:
    return site.b.add(Broadcast(_declared_shape(site)), site.result(constant(site["Value"], F32)))


@lowers("Rank", "Shape")
def shape_of(site: Site) -> Value:
    return constant(site.stored().rank if site.kind == "Rank" else site.stored().shape, site.output.dtype)


@lowers("StandIn")
def stand_in(site: Site) -> Sequence[Value]:
    types = tuple(TensorType(info.dtype, _declared_shape(site, slot)) for slot, info in enumerate(site.outputs))
    return site.b.add_many(StandIn(site.name or site.kind, types), *(x.value for x in site.operands))


@lowers("DetectionPostProcess")
def detect(site: Site) -> Sequence[Value]:
    call = site.call(
        "TFLite_Detection_PostProcess",
        *(x if x.is_byte else site.dequantized(x) for x in map(site.operand, range(3))),
        max_detections=site["MaxDetections"],
        max_classes_per_detection=site["MaxClassesPerDetection"],
        detections_per_class=site["DetectionsPerClass"],
        num_classes=site["NumClasses"],
        use_regular_nms=bool(site["UseRegularNms"]),
        nms_score_threshold=float(site["NmsScoreThreshold"]),
        nms_iou_threshold=float(site["NmsIouThreshold"]),
        **{f"{axis.lower()}_scale": float(site[f"Scale{axis}"]) for axis in "XYWH"},
    )
    result = post_process(call)
    return [result] if isinstance(result, Value) else result


@lowers("Lstm", "UnidirectionalSequenceLstm")
def long_short_term_memory(site: Site) -> list[Value]:
    """Gives the next hidden and cell states and the output. Lstm has a scratch buffer ahead of them, left at zero."""
    require(len(site.operands) - len(site.constants) == 3, "it takes an input, a hidden state and a cell state")
    if site.output.dtype.kind != "f":
        raise Unsupported("only float LSTMs are supported")
    enabled = {name for name in ("Peephole", "Projection", "LayerNorm") if site[f"{name}Enabled"]}
    enabled |= set() if site["CifgEnabled"] else {"Input"}
    inputs: list[Value | None] = [site.real()]
    for name, _, needs in (entry.partition(":") for entry in _LSTM_INPUTS.split()):
        wanted = name != "-" and enabled.issuperset(filter(None, needs.split(",")))
        require(name in site.constants or not wanted or name == "ProjectionBias", f"it lacks its {name}")
        inputs.append(site.dequantized(site.constants[name]) if wanted and name in site.constants else None)
    inputs[_HIDDEN], inputs[_CELL] = site.real(1), site.real(2)
    clips = {"cell_clip": site["ClippingThresCell"], "proj_clip": site["ClippingThresProj"]}
    call = site.call("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, time_major=bool(site.settings.get("TimeMajor")), **clips)
    require(site["ActivationFunc"] in _LSTM_ACTIVATIONS, f"it has no activation number {site['ActivationFunc']}")
    call.options = {**call.options, "fused_activation_function": _LSTM_ACTIVATIONS[site["ActivationFunc"]]}
    states = [call.tensor(_HIDDEN), call.tensor(_CELL)]
    for tensor in states:
        tensor.is_variable = True
    output = lstm(call)
    assert isinstance(output, Value)
    results = [*(call.updates[tensor] for tensor in states), output]
    if site.kind == "Lstm":
        results.insert(0, site.b.add(Broadcast(_declared_shape(site)), constant(0, F32)))
    return [site.result(value) for value in results[-len(site.outputs) :]]
