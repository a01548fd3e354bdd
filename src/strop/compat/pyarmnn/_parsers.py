"""The parsers of model files."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from strop.api.inputs import checked_shapes, implied_shapes
from strop.compat._errors import RuntimeRefusal, refusing_with
from strop.compat.pyarmnn._ids import ModelWithIds
from strop.compat.pyarmnn._network import INetwork
from strop.compat.pyarmnn._tensors import Binding, TensorInfo
from strop.importers import load_model
from strop.importers.armnn.model import ArmModel
from strop.importers.tflite.model import TFLiteModel
from strop.ir import types

File: TypeAlias = str | os.PathLike[str]


class _Parsed(INetwork):
    """A network that was read from a file. No layers can be added to it."""

    def __init__(self, with_ids: ModelWithIds) -> None:
        super().__init__()
        self._parsed = with_ids

    def _with_ids(self) -> ModelWithIds:
        if self._layers:
            raise RuntimeRefusal("layers cannot be added to a parsed network; build it as an INetwork of its own")
        return self._parsed


class _Parser:
    """What the parsers share: the latest model, and the binding ids of its inputs and outputs."""

    _parsed: ModelWithIds | None = None

    def _network(self, with_ids: ModelWithIds) -> INetwork:
        with_ids.model.check()
        self._parsed = with_ids
        return _Parsed(with_ids)

    def _latest(self) -> ModelWithIds:
        if self._parsed is None:
            raise RuntimeRefusal("no model has been parsed; create a network first")
        return self._parsed

    @refusing_with(RuntimeRefusal)
    def _input(self, name: str) -> Binding:
        parsed = self._latest()
        return _binding("input", name, parsed.model.inputs, parsed.input_ids, parsed.inputs)

    @refusing_with(RuntimeRefusal)
    def _output(self, name: str) -> Binding:
        parsed = self._latest()
        return _binding("output", name, parsed.model.outputs, parsed.output_ids, parsed.outputs)


def _binding(
    side: str, name: str, declared: Sequence[types.TensorInfo], ids: Sequence[int], infos: Sequence[TensorInfo]
) -> Binding:
    names = [info.name for info in declared]
    if name not in names:
        raise RuntimeRefusal(f"No {side} binding found for name:{name}. Possible {side}s are: {names}")
    return ids[names.index(name)], TensorInfo(infos[names.index(name)])


@dataclass
class TfLiteParserOptions:
    """The options of ITfLiteParser."""

    m_StandInLayerForUnsupported: bool = False
    m_InferAndValidate: bool = False
    m_AllowExpandedDims: bool = False


class ITfLiteParser(_Parser):
    """Reads TFLite files. Only the main subgraph is listed; it runs any others."""

    def __init__(self, options: TfLiteParserOptions | None = None) -> None:
        self._stand_ins = bool(options and options.m_StandInLayerForUnsupported)

    @refusing_with(RuntimeRefusal)
    def CreateNetworkFromBinaryFile(self, graphFile: File) -> INetwork:
        if not isinstance(model := load_model(graphFile), TFLiteModel):
            raise RuntimeRefusal(f"{graphFile} is not a TFLite model; use IOnnxParser or IDeserializer")
        model = TFLiteModel(model.document, stand_ins=self._stand_ins)
        sides = model.input_tensors, model.output_tensors
        input_ids, output_ids = ([model.subgraph.tensors.index(tensor) << 8 for tensor in side] for side in sides)
        return self._network(ModelWithIds(model, [tensor.shape for tensor in sides[0]], input_ids, output_ids))

    def GetSubgraphCount(self) -> int:
        return int(self._parsed is not None)

    def GetSubgraphInputTensorNames(self, subgraphId: int) -> tuple[str, ...]:
        return tuple(info.name for info in self._subgraph(subgraphId).model.inputs)

    def GetSubgraphOutputTensorNames(self, subgraphId: int) -> tuple[str, ...]:
        return tuple(info.name for info in self._subgraph(subgraphId).model.outputs)

    def GetNetworkInputBindingInfo(self, subgraphId: int, name: str) -> Binding:
        self._subgraph(subgraphId)
        return self._input(name)

    def GetNetworkOutputBindingInfo(self, subgraphId: int, name: str) -> Binding:
        self._subgraph(subgraphId)
        return self._output(name)

    def _subgraph(self, number: int) -> ModelWithIds:
        if number != 0:
            raise RuntimeRefusal(f"the parser was called with an invalid subgraph index. subgraph:{number}")
        return self._latest()


class IOnnxParser(_Parser):
    """Reads ONNX files."""

    @refusing_with(RuntimeRefusal)
    def CreateNetworkFromBinaryFile(
        self, graphFile: File, inputShapes: Mapping[str, Iterable[int]] | None = None
    ) -> INetwork:
        """A free batch size is 1. Any other free dimension needs `inputShapes`."""
        model = load_model(graphFile)
        given = {name: tuple(shape) for name, shape in (inputShapes or {}).items()}
        implied = {info.name: implied_shapes([info])[0] for info in model.inputs if info.name not in given}
        shapes = checked_shapes(model.inputs, implied | given)
        return self._network(ModelWithIds(model, shapes, range(len(model.inputs)), range(len(model.outputs))))

    def GetNetworkInputBindingInfo(self, name: str) -> Binding:
        return self._input(name)

    def GetNetworkOutputBindingInfo(self, name: str) -> Binding:
        return self._output(name)


class IDeserializer(_Parser):
    """Reads `.armnn` files."""

    @refusing_with(RuntimeRefusal)
    def CreateNetworkFromBinary(self, graphFile: File) -> INetwork:
        if not isinstance(model := load_model(graphFile), ArmModel):
            raise RuntimeRefusal(f"{graphFile} is not an Arm NN model; use ITfLiteParser or IOnnxParser")
        return self._network(ModelWithIds.of_layers(model))

    def GetNetworkInputBindingInfo(self, layerId: int, name: str) -> Binding:
        return self._input(name)

    def GetNetworkOutputBindingInfo(self, layerId: int, name: str) -> Binding:
        return self._output(name)
