"""INetwork and its parts, with which a network is built layer by layer."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from strop.compat._errors import RuntimeRefusal, TypeRefusal, ValueRefusal
from strop.compat.pyarmnn._descriptors import Descriptor, LstmInputParams
from strop.compat.pyarmnn._ids import ModelWithIds
from strop.compat.pyarmnn._tensors import ConstTensor, TensorInfo
from strop.importers.armnn.document import ArmLayer, Connection, Constant
from strop.importers.armnn.model import ArmModel

_ALIASES = {"LogSoftmax": "Softmax", "DepthToSpace": "SpaceToDepth"}
_guids = itertools.count()


class IInputSlot:
    """One input of a layer."""

    def __init__(self) -> None:
        self._source: IOutputSlot | None = None

    def GetConnection(self) -> "IOutputSlot | None":
        return self._source


class IOutputSlot:
    """One output of a layer, which can be connected to any number of inputs."""

    def __init__(self, guid: int, index: int) -> None:
        self._guid, self._index = guid, index
        self._info: TensorInfo | None = None
        self._readers: list[IInputSlot] = []

    def Connect(self, destination: IInputSlot) -> int:
        if destination._source is not None:
            raise RuntimeRefusal("Tried to connect an output slot to an input slot that already has a connection")
        destination._source = self
        self._readers.append(destination)
        return len(self._readers) - 1

    def Disconnect(self, slot: IInputSlot) -> None:
        if slot in self._readers:
            self._readers.remove(slot)
            slot._source = None

    def GetNumConnections(self) -> int:
        return len(self._readers)

    def GetConnection(self, index: int) -> IInputSlot:
        if not 0 <= index < len(self._readers):
            raise ValueRefusal(f"Invalid index {index} provided")
        return self._readers[index]

    __getitem__, __len__ = GetConnection, GetNumConnections

    def SetTensorInfo(self, tensorInfo: TensorInfo) -> None:
        self._info = TensorInfo(tensorInfo)

    def GetTensorInfo(self) -> TensorInfo:
        return self._info or TensorInfo()

    def IsTensorInfoSet(self) -> bool:
        return self._info is not None

    def CalculateIndexOnOwner(self) -> int:
        return self._index

    def GetOwningLayerGuid(self) -> int:
        return self._guid


class IConnectableLayer:
    """A layer that has been added to a network."""

    def __init__(self, layer: ArmLayer, inputs: int, outputs: int) -> None:
        self._layer = layer
        self._inputs = [IInputSlot() for _ in range(inputs)]
        self._outputs = [IOutputSlot(layer.guid, index) for index in range(outputs)]

    def GetName(self) -> str:
        return self._layer.name

    def GetGuid(self) -> int:
        return self._layer.guid

    def GetNumInputSlots(self) -> int:
        return len(self._inputs)

    def GetNumOutputSlots(self) -> int:
        return len(self._outputs)

    def GetInputSlot(self, index: int) -> IInputSlot:
        return self._inputs[self._checked(index, len(self._inputs))]

    def GetOutputSlot(self, index: int = 0) -> IOutputSlot:
        return self._outputs[self._checked(index, len(self._outputs))]

    def _checked(self, index: int, count: int) -> int:
        if not 0 <= index < count:
            raise RuntimeRefusal(f'the {self._layer.kind} layer "{self.GetName()}" has no slot {index}, only {count}')
        return index

    def _as_it_stands(self) -> ArmLayer:
        layer, inputs, outputs = self._layer, [], []
        for source in (slot._source for slot in self._inputs):
            if source is None:
                raise RuntimeRefusal(f'Input not connected on {layer.kind} layer "{layer.name}"')
            inputs.append(Connection(source._guid, source._index))
        for slot in self._outputs:
            if slot._info is None:
                raise RuntimeRefusal(f'TensorInfo is not set on an output of {layer.kind} layer "{layer.name}"')
            outputs.append(slot._info._as_info())
        return replace(layer, inputs=inputs, outputs=outputs)


_Adder = Callable[..., IConnectableLayer]


def _plain(kind: str, inputs: int = 1, outputs: int = 1) -> _Adder:
    def add(self: "INetwork", name: str | None = None) -> IConnectableLayer:
        return self._add(kind, name, inputs, outputs)

    return add


def _described(kind: str, *constants: str, inputs: int = 1, outputs: int = 1) -> _Adder:
    """A method that takes a descriptor, `constants` and a name. PyArmNN names the first differently each time."""

    def add(self: "INetwork", *values: Any, **named: Any) -> IConnectableLayer:
        given = dict(zip(("descriptor", *constants, "name"), values, strict=False))
        given |= {"descriptor" if "desc" in name.lower() else name: value for name, value in named.items()}
        given = {"name" if isinstance(value, str) else key: value for key, value in given.items()}
        descriptor, name = given.pop("descriptor", None), given.pop("name", None)
        described = type(descriptor).__name__.removesuffix("Descriptor")
        if not isinstance(descriptor, Descriptor) or _ALIASES.get(described, described) != _ALIASES.get(kind, kind):
            raise TypeRefusal(f"Add{kind}Layer takes a {kind}Descriptor first")
        if len(values) > len(constants) + 2 or not given.keys() <= set(constants):
            raise TypeRefusal(f"Add{kind}Layer takes {', '.join(('a descriptor', *constants))} and a name")
        settings = descriptor._settings()
        tensors = {name: given.get(name) for name in constants if name != "biases" or settings["BiasEnabled"]}
        if "weights" in constants and not given:  # since 2021, they come from Constant layers
            return self._add(kind, name, 1 + len(tensors), outputs, settings)
        views = len(settings.get("ViewOrigins", ()))
        return self._add(
            kind,
            name,
            views if kind == "Concat" else settings.get("NumInputs", inputs),
            views if kind == "Splitter" else settings.get("NumOutputs", outputs),
            settings,
            tensors,
        )

    return add


class INetwork:
    """A network under construction."""

    def __init__(self) -> None:
        self._layers: list[IConnectableLayer] = []

    def _add(
        self,
        kind: str,
        name: str | None,
        inputs: int,
        outputs: int,
        settings: Mapping[str, Any] | None = None,
        tensors: Mapping[str, object] | None = None,
        binding: int = 0,
    ) -> IConnectableLayer:
        constants = {key: _copied(kind, key, tensor) for key, tensor in (tensors or {}).items()}
        layer = ArmLayer(next(_guids), kind, name or "", (), (), settings or {}, constants, binding)
        self._layers.append(IConnectableLayer(layer, inputs, outputs))
        return self._layers[-1]

    def _bindable(self, kind: str, id: int, name: str | None) -> IConnectableLayer:
        if any((layer._layer.kind, layer._layer.binding) == (kind, id) for layer in self._layers):
            raise RuntimeRefusal(f"A layer already exists with the specified id {id}")
        return self._add(kind, name, int(kind == "Output"), int(kind == "Input"), binding=id)

    def _with_ids(self) -> ModelWithIds:
        return ModelWithIds.of_layers(ArmModel([layer._as_it_stands() for layer in self._layers]))

    def AddInputLayer(self, id: int, name: str | None = None) -> IConnectableLayer:
        return self._bindable("Input", id, name)

    def AddOutputLayer(self, id: int, name: str | None = None) -> IConnectableLayer:
        return self._bindable("Output", id, name)

    def AddConstantLayer(self, input: ConstTensor, name: str | None = None) -> IConnectableLayer:
        return self._add("Constant", name, 0, 1, tensors={"input": input})

    def AddLstmLayer(
        self, descriptor: Descriptor, params: LstmInputParams, name: str | None = None
    ) -> IConnectableLayer:
        return self._add("Lstm", name, 3, 4, descriptor._settings(), params._tensors())

    def AddQLstmLayer(
        self, descriptor: Descriptor, params: LstmInputParams, name: str | None = None
    ) -> IConnectableLayer:
        return self._add("QLstm", name, 3, 3, descriptor._settings(), params._tensors())

    def AddQuantizedLstmLayer(self, params: LstmInputParams, name: str | None = None) -> IConnectableLayer:
        return self._add("QuantizedLstm", name, 3, 2, tensors=params._tensors())

    AddActivationLayer = _described("Activation")
    AddAdditionLayer = _plain("Addition", 2)
    AddArgMinMaxLayer = _described("ArgMinMax")
    AddBatchNormalizationLayer = _described("BatchNormalization", "mean", "variance", "beta", "gamma")
    AddBatchToSpaceNdLayer = _described("BatchToSpaceNd")
    AddCastLayer = _plain("Cast")
    AddChannelShuffleLayer = _described("ChannelShuffle")
    AddComparisonLayer = _described("Comparison", inputs=2)
    AddConcatLayer = _described("Concat")
    AddConvolution2dLayer = _described("Convolution2d", "weights", "biases")
    AddDepthToSpaceLayer = _described("DepthToSpace")
    AddDepthwiseConvolution2dLayer = _described("DepthwiseConvolution2d", "weights", "biases")
    AddDequantizeLayer = _plain("Dequantize")
    AddDetectionPostProcessLayer = _described("DetectionPostProcess", "anchors", inputs=2, outputs=4)
    AddDivisionLayer = _plain("Division", 2)
    AddElementwiseBinaryLayer = _described("ElementwiseBinary", inputs=2)
    AddElementwiseUnaryLayer = _described("ElementwiseUnary")
    AddFillLayer = _described("Fill")
    AddFloorLayer = _plain("Floor")
    AddFullyConnectedLayer = _described("FullyConnected", "weights", "biases")
    AddGatherLayer = _described("Gather", inputs=2)
    AddGatherNdLayer = _plain("GatherNd", 2)
    AddInstanceNormalizationLayer = _described("InstanceNormalization")
    AddL2NormalizationLayer = _described("L2Normalization")
    AddLogicalBinaryLayer = _described("LogicalBinary", inputs=2)
    AddLogSoftmaxLayer = _described("LogSoftmax")
    AddMaximumLayer = _plain("Maximum", 2)
    AddMeanLayer = _described("Mean")
    AddMergeLayer = _plain("Merge", 2)
    AddMinimumLayer = _plain("Minimum", 2)
    AddMultiplicationLayer = _plain("Multiplication", 2)
    AddNormalizationLayer = _described("Normalization")
    AddPadLayer = _described("Pad")
    AddPermuteLayer = _described("Permute")
    AddPooling2dLayer = _described("Pooling2d")
    AddPreluLayer = _plain("Prelu", 2)
    AddQuantizeLayer = _plain("Quantize")
    AddRankLayer = _plain("Rank")
    AddReduceLayer = _described("Reduce")
    AddReshapeLayer = _described("Reshape")
    AddResizeLayer = _described("Resize")
    AddShapeLayer = _plain("Shape")
    AddSliceLayer = _described("Slice")
    AddSoftmaxLayer = _described("Softmax")
    AddSpaceToBatchNdLayer = _described("SpaceToBatchNd")
    AddSpaceToDepthLayer = _described("SpaceToDepth")
    AddSplitterLayer = _described("Splitter")
    AddStackLayer = _described("Stack")
    AddStandInLayer = _described("StandIn")
    AddStridedSliceLayer = _described("StridedSlice")
    AddSubtractionLayer = _plain("Subtraction", 2)
    AddSwitchLayer = _plain("Switch", 2, 2)
    AddTransposeConvolution2dLayer = _described("TransposeConvolution2d", "weights", "biases")
    AddTransposeLayer = _described("Transpose")


def _copied(kind: str, name: str, tensor: object) -> Constant:
    if not isinstance(tensor, ConstTensor):
        raise RuntimeRefusal(f"Add{kind}Layer: {name} cannot be {'empty' if tensor is None else type(tensor).__name__}")
    data = tensor.get_memory_area().reshape(tuple(tensor.GetShape())).copy()
    return Constant(data, tensor.GetInfo()._as_info().quantization)
