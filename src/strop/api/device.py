"""Runs on tensors that are on a GPU already, and leaves the results there."""

from collections.abc import Sequence
from typing import Any

from strop.api.inputs import checked_shapes, in_model_order
from strop.errors import Error
from strop.ir.types import TensorInfo
from strop.runtime.engine import Engine
from strop.runtime.executable import DeviceExecutable

_DLPACK_CUDA = 2


def device_tensors(infos: Sequence[TensorInfo], inputs: object) -> list[Any] | None:
    """The inputs in model order if they are CUDA tensors, which DLPack can share; None if they are on the host."""
    tensors = in_model_order(infos, inputs)
    on_device = [hasattr(t, "__dlpack_device__") and t.__dlpack_device__()[0] == _DLPACK_CUDA for t in tensors]
    if any(on_device) and not all(on_device):
        raise Error("some inputs are on the GPU and some on the host; put them all in one place")
    return tensors if any(on_device) else None


def run_on_device(engine: Engine, tensors: list[Any]) -> list[Any]:
    model = engine.model
    route = engine.bind(checked_shapes(model.inputs, [tuple(tensor.shape) for tensor in tensors]), exact=False)
    if route and route.region.data.is_last and not model.state and len(route.region.program.executables) == 1:
        data, (executable,) = route.region.program.data, route.region.program.executables
        (part,), slots = data.partitions, [slot if isinstance(slot, int) else -1 for slot in data.outputs.get()]
        if isinstance(executable, DeviceExecutable) and set(slots) <= set(part.outputs):
            results = executable.run_on_device([tensors[slot] for slot in part.inputs], route.sizes)
            return [results[part.outputs.index(slot)] for slot in slots]
    raise Error("tensors on the GPU need a model without state that runs wholly on GpuAcc; pass NumPy arrays instead")
