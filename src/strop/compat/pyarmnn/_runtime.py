"""The runtime and its profilers."""

import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from strop.api.debug import debug_tensors
from strop.api.runtime import Runtime
from strop.compat._errors import RuntimeRefusal, refusing_with
from strop.compat.pyarmnn._optimize import IDeviceSpec, IOptimizedNetwork
from strop.compat.pyarmnn._options import CreationOptions, INetworkProperties
from strop.compat.pyarmnn._tensors import ConstTensor, Tensor, TensorInfo
from strop.ir.types import Array, DType, Shape
from strop.profiling.profiler import Profiler

Bound: TypeAlias = Sequence[tuple[int, Tensor | ConstTensor]]
DebugCallback: TypeAlias = Callable[[int, int, ConstTensor], object]


class IProfiler:
    """The profiler of one loaded network."""

    def __init__(self, profiler: Profiler) -> None:
        self._profiler = profiler

    def EnableProfiling(self, enableProfiling: bool) -> None:
        self._profiler.enabled = enableProfiling

    def IsProfilingEnabled(self) -> bool:
        return self._profiler.enabled

    def as_json(self) -> str:
        return self._profiler.as_json()

    def event_log(self) -> str:
        return self._profiler.as_text()


class ProfilerData(NamedTuple):
    """A profile's times, as `get_profiling_data` returns them."""

    inference_data: dict[str, Any]
    per_workload_execution_data: dict[str, dict[str, Any]]


def get_profiling_data(profiler: IProfiler) -> ProfilerData:
    """The times of each run, whole and by workload."""
    execute = next((series for series in profiler._profiler.merged().children if series.name == "Execute"), None)
    if execute is None:
        raise RuntimeRefusal("no inference has been profiled; call EnableProfiling(True) before EnqueueWorkload")
    workloads = {
        series.key: {"time_unit": "us", "execution_time": series.durations, "backend": series.backend}
        for series in execute.children
    }
    return ProfilerData({"time_unit": "us", "execution_time": execute.durations}, workloads)


class IRuntime:
    """Loads optimised networks and runs them."""

    @refusing_with(RuntimeRefusal)
    def __init__(self, options: CreationOptions) -> None:
        self._spec, profiling = IDeviceSpec(options), options.m_ProfilingOptions
        self._networks: dict[int, IOptimizedNetwork] = {}
        self._callbacks: dict[int, DebugCallback] = {}
        self._ids = itertools.count()
        if not profiling.m_EnableProfiling:
            self._runtime = Runtime()
        elif profiling.m_FileFormat != "binary":
            raise RuntimeRefusal(f"m_FileFormat can only be 'binary', not {profiling.m_FileFormat!r}")
        else:
            self._runtime = Runtime(
                external_profiling=True,
                timeline=profiling.m_TimelineEnabled,
                file_only=profiling.m_FileOnly,
                outgoing_capture=profiling.m_OutgoingCaptureFile or None,
                incoming_capture=profiling.m_IncomingCaptureFile or None,
                network_start=True,
            )
        weakref.finalize(self, self._runtime.close)

    def GetDeviceSpec(self) -> IDeviceSpec:
        return self._spec

    @refusing_with(RuntimeRefusal)
    def LoadNetwork(
        self, network: IOptimizedNetwork, networkProperties: INetworkProperties | None = None
    ) -> tuple[int, str]:
        if not isinstance(network, IOptimizedNetwork) or network._loaded:
            raise RuntimeRefusal("LoadNetwork consumes what Optimize returns; call Optimize for each network to load")
        self._runtime.load(network._session)
        network._loaded, number = True, next(self._ids)
        self._networks[number] = network
        return number, ""

    def UnloadNetwork(self, networkId: int) -> None:
        self._network(networkId, "Failed to unload network")._session.close()
        del self._networks[networkId]
        self._callbacks.pop(networkId, None)

    def GetProfiler(self, networkId: int) -> IProfiler:
        return IProfiler(self._network(networkId, "Failed to get profiler")._session.profiler)

    @refusing_with(RuntimeRefusal)
    def GetInputTensorInfo(self, networkId: int, layerId: int) -> TensorInfo:
        with_ids = self._network(networkId, "Failed to get an input")._with_ids
        return TensorInfo(with_ids.inputs[_position("input", with_ids.input_ids, layerId)])

    @refusing_with(RuntimeRefusal)
    def GetOutputTensorInfo(self, networkId: int, layerId: int) -> TensorInfo:
        with_ids = self._network(networkId, "Failed to get an output")._with_ids
        return TensorInfo(with_ids.outputs[_position("output", with_ids.output_ids, layerId)])

    def RegisterDebugCallback(self, networkId: int, func: DebugCallback) -> None:
        """With `m_Debug`, each run calls `func(layer guid, slot index, tensor)` in the place of printing."""
        self._network(networkId, "Failed to register a debug callback")
        self._callbacks[networkId] = func

    def EnqueueWorkload(self, networkId: int, inputTensors: Bound, outputTensors: Bound) -> None:
        network = self._network(networkId, "Failed to enqueue workload")
        with_ids, session = network._with_ids, network._session
        inputs = _in_order("input", with_ids.input_ids, inputTensors)
        outputs = _in_order("output", with_ids.output_ids, outputTensors)
        arrays = [
            np.require(_memory(info.name, tensor, info.dtype, shape), requirements="A")
            for tensor, info, shape in zip(inputs, session.inputs, with_ids.shapes, strict=True)
        ]
        if network._debug:
            self._debug(networkId, arrays)
        with refusing_with(RuntimeRefusal):
            results = session.run(arrays)
        for tensor, info, array in zip(outputs, session.outputs, results, strict=True):
            if not isinstance(tensor, Tensor):
                raise RuntimeRefusal(f"output {info.name!r} needs a Tensor, which can be written; not a ConstTensor")
            _memory(info.name, tensor, array.dtype, array.shape)[...] = array

    def _debug(self, number: int, arrays: list[Array]) -> None:
        network, callback = self._networks[number], self._callbacks.get(number)
        with refusing_with(RuntimeRefusal):
            tensors = debug_tensors(network._session, arrays)
        for tensor in tensors:
            guids, array = network._with_ids.guids, tensor.array
            guid = guids[tensor.guid] if guids else tensor.guid
            if callback:
                info = TensorInfo._of(tensor.layer, array.shape, array.dtype, tensor.info.quantization)
                callback(guid, tensor.slot, ConstTensor(info, array))
            else:
                print(replace(tensor, guid=guid).line())

    def _network(self, number: int, failure: str) -> IOptimizedNetwork:
        if number not in self._networks:
            raise RuntimeRefusal(f"{failure}. No network is loaded with the id {number}")
        return self._networks[number]


def _position(side: str, ids: Sequence[int], binding: int) -> int:
    if binding not in ids:
        raise RuntimeRefusal(f"No {side} layer is associated with id {binding}")
    return ids.index(binding)


def _in_order(side: str, ids: Sequence[int], bound: Bound) -> list[Tensor | ConstTensor]:
    tensors = dict(bound)
    if side == "input" and len(bound) != len(ids):
        raise RuntimeRefusal("Number of inputs provided does not match network.")
    if missing := [binding for binding in ids if binding not in tensors]:
        raise RuntimeRefusal(f"No tensor supplied for {side} {missing[0]}")
    return [tensors[binding] for binding in ids]


def _memory(name: str, tensor: Tensor | ConstTensor, dtype: DType, shape: Shape) -> Array:
    """As in Arm NN, the shape does not matter. Booleans may travel as bytes."""
    memory = tensor.get_memory_area()
    if dtype.kind == "b" and memory.dtype == np.uint8:
        memory = memory.view(dtype)
    if memory.dtype != dtype or memory.size != math.prod(shape):
        given, wanted = f"{memory.size} of {memory.dtype}", f"{math.prod(shape)} of {dtype}"
        raise RuntimeRefusal(f"the tensor for {name!r} holds {given}, not {wanted}; make it from the binding's info")
    return memory.reshape(shape)
