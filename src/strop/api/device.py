"""Runs on tensors that are on a GPU already, and leaves the results there."""

from collections.abc import Sequence
from typing import Any

from strop.api.engine import Engine
from strop.api.inputs import checked_shapes, in_model_order
from strop.errors import Error
from strop.ir.types import TensorInfo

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
    compiled = engine.bind(checked_shapes(model.inputs, [tuple(tensor.shape) for tensor in tensors]))
    if compiled and compiled.rest is None and not model.state and compiled.program.partitions:
        program, graph = compiled.program, compiled.program.graph
        part, *others = program.partitions
        run = getattr(program.executables[0], "run_on_device", None)
        if run and not others and set(graph.outputs) <= set(part.graph.outputs):
            given = dict(zip(graph.inputs, tensors, strict=True))
            made = dict(zip(part.graph.outputs, run([given[value] for value in part.graph.inputs]), strict=True))
            return [made[value] for value in graph.outputs]
    raise Error("tensors on the GPU need a model without state that runs wholly on GpuAcc; pass NumPy arrays instead")
