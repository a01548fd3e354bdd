"""Builds a list of Arm NN layers, and remembers which of their outputs holds each value of a graph."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from strop.errors import Unsupported
from strop.exporters.armnn.writer import DATA_TYPES
from strop.importers.armnn.document import ArmLayer, Connection, Constant, Info
from strop.ir.graph import Layer, Value
from strop.ir.types import Quantization, Shape
from strop.ops.window import Window

MAX_RANK = 5


class NoSuchLayer(Exception):
    """Arm NN has no layer for what is being translated. The message says what is missing."""


def need(condition: object, missing: str) -> None:
    if not condition:
        raise NoSuchLayer(missing)


class NetworkBuilder:
    """A value may be held in any shape of its size: `read` reshapes it when a layer needs another."""

    def __init__(self) -> None:
        self._layers: list[ArmLayer] = []
        self._held: dict[Value, Connection] = {}
        self._refusals: dict[tuple[str, str], str] = {}
        self._name = ""

    @contextmanager
    def translating(self, layer: Layer, outputs: Sequence[Value]) -> Iterator[None]:
        """Layers added inside take this one's name. A failure is noted, so that `finish` can name them all."""
        self._name = layer.name
        try:
            yield
        except NoSuchLayer as error:
            self._refusals.setdefault((layer.operator, str(error)), f"{layer.name!r} ({layer.operator}): {error}")
            for value in outputs:  # a placeholder, so that the layers after it can be tried
                self._held[value] = self._append("StandIn", [], [Info(value.shape, value.dtype, value.quantization)])

    def add(
        self,
        kind: str,
        inputs: Sequence[Connection],
        *outputs: Info,
        constants: Mapping[str, Constant] | None = None,
        **settings: Any,
    ) -> Connection:
        """Returns the layer's first output."""
        for shape, dtype, _ in outputs:
            assert shape is not None
            need(dtype.name in DATA_TYPES, f"it has no {dtype} tensors")
            need(len(shape) <= MAX_RANK and math.prod(shape) > 0, f"it has no tensors of shape {list(shape)}")
        return self._append(
            kind, inputs, [info._replace(shape=info.shape or (1,)) for info in outputs], settings, constants or {}
        )

    def _append(self, kind: str, inputs: Sequence[Connection], outputs: Sequence[Info], *rest: Any) -> Connection:
        self._layers.append(ArmLayer(len(self._layers), kind, self._name, inputs, outputs, *rest))
        return Connection(len(self._layers) - 1, 0)

    def then(self, kind: str, x: Connection, shape: Shape | None = None, **settings: Any) -> Connection:
        """A layer of one input, whose output has that input's type, and its shape unless another is given."""
        return self.add(kind, [x], self.info(x) if shape is None else self.info(x)._replace(shape=shape), **settings)

    def info(self, x: Connection) -> Info:
        return self._layers[x.guid].outputs[x.slot]

    def reshaped(self, x: Connection, shape: Shape) -> Connection:
        shape = shape or (1,)
        return x if self.info(x).shape == shape else self.then("Reshape", x, shape, TargetShape=shape)

    def read(self, value: Value, shape: Shape | None = None) -> Connection:
        """`value` in its own shape, or in another."""
        shape = value.shape if shape is None else shape
        if value.data is None:
            return self.reshaped(self._held[value], shape)
        data = Constant(value.data.reshape(shape or (1,)), value.quantization)
        return self.add("Constant", [], Info(shape, value.dtype, value.quantization), constants={"input": data})

    def broadcast(self, values: Sequence[Value]) -> list[Connection]:
        """Arm NN broadcasts only between tensors of one rank."""
        rank = max(value.rank for value in values)
        return [self.read(value, (1,) * (rank - value.rank) + value.shape) for value in values]

    def holds(self, value: Value) -> bool:
        return value in self._held or value.data is not None

    def hold(self, value: Value, x: Connection | Value) -> None:
        """Let `value` be an output of a layer, or the same elements as another value."""
        self._held[value] = self._held[x] if isinstance(x, Value) else x

    def input(self, value: Value, name: str, quantization: Quantization | None) -> None:
        with self.translating(Layer(name, "input"), [value]):
            self.hold(value, self.add("Input", [], Info(value.shape, value.dtype, quantization)))

    def _from_slot(self, slot: int, x: Connection) -> Connection:
        """Arm NN 20.08's reader takes the type of a network's nth output from slot n of the layer that feeds it.

        A Splitter, each of whose views is the whole tensor, provides such a slot.
        """
        if x.slot == slot:
            return x
        shape, count = self.info(x).shape or (), slot + 1
        views: dict[str, Any] = {"ViewOrigins": [(0,) * len(shape)] * count, "ViewSizes": [shape] * count}
        return self.add("Splitter", [x], *[self.info(x)] * count, **views)._replace(slot=slot)

    def finish(self, names: Sequence[str], outputs: Sequence[Value]) -> list[ArmLayer]:
        for position, (name, value) in enumerate(zip(names, outputs, strict=True)):
            with self.translating(Layer(name, "output"), []):
                self.add("Output", [self._from_slot(position, self.read(value))])
        if self._refusals:
            listed = "; ".join(f"layer {refusal}" for refusal in self._refusals.values())
            raise Unsupported(f"Arm NN's format cannot hold {listed}. Run the model in Strop as it is")
        for kind in ("Input", "Output"):
            for binding, layer in enumerate(layer for layer in self._layers if layer.kind == kind):
                layer.binding = binding
        return self._layers


def window_settings(window: Window) -> dict[str, Any]:
    """The descriptor fields of a convolution's or a pool's window."""
    (top, bottom), (left, right) = window.pads
    settings = {"PadTop": top, "PadBottom": bottom, "PadLeft": left, "PadRight": right, "DataLayout": "NHWC"}
    settings |= {"StrideY": window.strides[0], "StrideX": window.strides[1]}
    settings |= {"DilationY": window.dilations[0], "DilationX": window.dilations[1]}
    return settings | {"PoolHeight": window.size[0], "PoolWidth": window.size[1]}
