"""The outputs of every layer, as Arm NN's Debug layers give them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from strop.api.session import Session
from strop.errors import refusing_exhaustion
from strop.ir.types import Array, TensorInfo
from strop.plan.backend import Backend

if TYPE_CHECKING:
    from strop.compiler.regions import Intermediate


@dataclass(frozen=True)
class DebugTensor:
    """What leaves one output slot of a layer. `guid` counts the model's inputs, and then its layers."""

    guid: int
    layer: str
    slot: int
    info: TensorInfo
    array: Array

    def line(self) -> str:
        array = abs(self.array) if self.array.dtype.kind == "c" else self.array
        least, greatest = (array.min().item(), array.max().item()) if array.size else (0, 0)
        return (
            f'{{ "layerGuid": {self.guid}, "layerName": {json.dumps(self.layer)}, "outputSlot": {self.slot}, '
            f'"shape": {list(array.shape)}, "min": {_spelt(least)}, "max": {_spelt(greatest)}, '
            f'"data": {_spelt(array.tolist())} }}'
        )


def debug_tensors(session: Session, arrays: list[Array]) -> list[DebugTensor]:
    """For a run from the present state, which stays as it is. A layer that computes nothing gives no tensor."""
    model = session.engine.model
    tensors = [DebugTensor(i, info.name, 0, info, arrays[i]) for i, info in enumerate(model.inputs)]
    guids = {layer: guid for guid, layer in enumerate(model.layers, len(tensors))}
    makers = {name: layer for layer in model.layers for name in (layer.name, *layer.outputs)}
    for found in intermediates(session, arrays):
        name = found.info.name
        layer = found.layer if found.layer in guids and name in found.layer.outputs else makers.get(name)
        if layer:
            slot = layer.outputs.index(name) if name in layer.outputs else 0
            tensors.append(DebugTensor(guids[layer], layer.name, slot, found.info, found.array))
    return tensors


def _spelt(values: Any) -> str:
    if isinstance(values, list):
        return f"[{', '.join(map(_spelt, values))}]"
    return f"{values:g}" if isinstance(values, float) else f"{values:d}"


def intermediates(session: Session, arrays: list[Array], only: str | None = None) -> list["Intermediate"]:
    """As `Compiler.intermediates`, for a run from the present state, which stays as it is."""
    compiler = session._check_open().compiling("give its layers' outputs").compiler
    return refusing_exhaustion(compiler.intermediates)(session.engine.model, arrays + session.engine.state, only)


def backends_of(session: Session) -> Sequence[Backend]:
    """There are none for a compiled file."""
    provider = session._check_open().provider
    return provider.backends if provider else ()
