"""The Model that a session makes of an Arm NN network."""

import graphlib
import math
from collections.abc import Mapping, Sequence

from strop.errors import InvalidModel, Unsupported, require
from strop.importers.armnn import layers as _  # noqa: F401 (fills LOWERINGS)
from strop.importers.armnn.context import LOWERINGS, LayerContext, Operand
from strop.importers.armnn.document import ArmLayer, Connection, Info
from strop.ir.graph import Layer, Value
from strop.ir.model import Model, Region
from strop.ir.spelling import spelt
from strop.ir.types import I8, I16, U8, Array, Quantization, TensorInfo, TensorType
from strop.ops.builder import Builder


class ArmModel(Model):
    """A network of Arm NN layers.

    `sources` are its Input layers, `sinks` its Output layers, and `body` all others in the order in which they run.
    """

    def __init__(self, layers: Sequence[ArmLayer]) -> None:
        self._by_guid = {layer.guid: layer for layer in layers}
        require(len(self._by_guid) == len(layers), "two layers have the same index")
        self.sources, self.sinks = ([layer for layer in layers if layer.kind == kind] for kind in ("Input", "Output"))
        require(self.sinks, "the network has no output")
        wired = all(len(x.outputs) == 1 for x in self.sources)
        wired &= all(len(x.inputs) == 1 and not x.outputs for x in self.sinks)
        require(wired, "an Input or an Output layer must have one slot")
        self.body = [layer for layer in self._sorted(layers) if layer.kind not in ("Input", "Output")]
        self._names = _unique_names([*self.sources, *self.body])
        sink_names = _unique_names(self.sinks)
        self.inputs = tuple(_boundary(self._names[x.guid], x.outputs[0]) for x in self.sources)
        self.outputs = tuple(_boundary(sink_names[x.guid], self._info(x.inputs[0])) for x in self.sinks)
        self.layers = tuple(map(self._as_layer, self.body))

    def _sorted(self, layers: Sequence[ArmLayer]) -> Sequence[ArmLayer]:
        """Each layer after those that it reads, in the given order if that is one."""
        for connection in (connection for layer in layers for connection in layer.inputs):
            source = self._by_guid.get(connection.guid)
            require(source and connection.slot < len(source.outputs), "a layer reads an output that does not exist")
        order = {layer.guid: position for position, layer in enumerate(layers)}
        if all(order[connection.guid] < order[layer.guid] for layer in layers for connection in layer.inputs):
            return layers
        try:
            sorter = graphlib.TopologicalSorter({x.guid: [c.guid for c in x.inputs] for x in layers})
            return [self._by_guid[guid] for guid in sorter.static_order()]
        except graphlib.CycleError:
            raise InvalidModel("its layers read each other in a circle") from None

    def _info(self, connection: Connection) -> Info:
        return self._by_guid[connection.guid].outputs[connection.slot]

    def _tensor_name(self, guid: int, slot: int) -> str:
        return f"{self._names[guid]}:{slot}" if slot else self._names[guid]

    def _as_layer(self, layer: ArmLayer) -> Layer:
        inputs = tuple(self._tensor_name(connection.guid, connection.slot) for connection in layer.inputs)
        outputs = tuple(self._tensor_name(layer.guid, slot) for slot in range(len(layer.outputs)))
        return Layer(self._names[layer.guid], layer.kind, inputs, outputs)

    @property
    def boundary(self) -> tuple[list[str], list[str]]:
        return [info.name for info in self.inputs], [self._tensor_name(*sink.inputs[0][:2]) for sink in self.sinks]

    def check(self) -> None:
        if lacking := dict.fromkeys(layer.kind for layer in self.body if layer.kind not in LOWERINGS):
            raise Unsupported(f"Strop does not support this model's {', '.join(lacking)}; use its TFLite or ONNX form")

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        self.check()
        b, made = Builder(), {}
        for source, info, type_ in zip(self.sources, self.inputs, types, strict=True):
            made[source.guid, 0] = b.input(type_, info.name)
            made[source.guid, 0].quantization = info.quantization

        def read(connection: Connection) -> Operand:
            value = made[connection.guid, connection.slot]
            return Operand(b.reshape(value, connection.shape or value.shape), self._info(connection).quantization)

        for layer, named in zip(self.body, self.layers, strict=True):
            with b.layer(named):
                result = LOWERINGS[layer.kind](LayerContext(b, layer, [*map(read, layer.inputs)]))
                results = [result] if isinstance(result, Value) else result
                require(len(results) == len(layer.outputs), f"it has {len(results)} output(s), not as many as it lists")
                for slot, (value, declared) in enumerate(zip(results, layer.outputs, strict=True)):
                    made[layer.guid, slot] = value = _as_declared(b, value, declared, slot)
                    if not value.name:
                        value.name, value.quantization = named.outputs[slot], _visible(declared)
        return Region(b.finish(made[sink.inputs[0].guid, sink.inputs[0].slot] for sink in self.sinks))


def _as_declared(b: Builder, value: Value, declared: Info, slot: int) -> Value:
    """Arm NN has no rank 0, and its parsers add and drop axes of size 1 freely."""
    require(value.dtype == declared.dtype, f"it gives {value.dtype}, but its output is set to {declared.dtype}")
    shape = (value.shape or (1,)) if declared.shape is None else declared.shape
    if [size for size in shape if size != 1] != [size for size in value.shape if size != 1]:
        shapes = f"{spelt(shape)} != {spelt(value.shape)}"
        raise InvalidModel(f"TensorShape set on OutputSlot[{slot}] does not match the inferred shape. : {shapes}")
    return b.reshape(value, shape)


def _visible(info: Info) -> Quantization | None:
    return info.quantization if info.dtype in (I8, U8, I16) else None


def _boundary(name: str, info: Info) -> TensorInfo:
    require(math.prod(info.shape or ()) < 2**40, f"{name!r} is impossibly large")
    return TensorInfo(name, info.shape, info.dtype, _visible(info))


def _unique_names(layers: Sequence[ArmLayer]) -> dict[int, str]:
    """Arm NN's names are optional, and may repeat."""
    names: dict[str, int] = {}
    for position, layer in enumerate(layers):
        name = layer.name or f"{layer.kind}_{position}"
        while name in names:
            name += f"_{position}"
        names[name] = layer.guid
    return {guid: name for name, guid in names.items()}
