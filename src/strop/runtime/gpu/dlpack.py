"""Exchanges CUDA tensors with other libraries, by the DLPack protocol."""

import ctypes
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from strop.artifact.gpu import GpuTensor
from strop.errors import Error
from strop.ir.types import TensorType
from strop.runtime.gpu.drivers.cuda import CudaQueue, DeviceMemory
from strop.runtime.gpu.loaded import Loaded

_CUDA = 2
_TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


@runtime_checkable
class SupportsDlPack(Protocol):
    """Another library's tensor."""

    def __dlpack__(self, *, stream: Any = None) -> object: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...


class _Tensor(ctypes.Structure):
    """DLTensor, with which an unversioned capsule begins."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _opened(capsule: object) -> _Tensor:
    return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))


class _FakeHostArray:
    """Device memory as a host array that is never read, so that NumPy builds the capsule and keeps the memory alive."""

    def __init__(self, memory: DeviceMemory, type_: TensorType) -> None:
        self.memory = memory
        self.__array_interface__ = {
            "version": 3,
            "shape": type_.shape,
            "typestr": type_.dtype.str,
            "data": (memory.pointer, False),
        }


class DeviceArray:
    """A result that stays on the GPU. Hand it to `torch.from_dlpack`, `cupy.from_dlpack` or another session."""

    def __init__(self, memory: DeviceMemory, type_: TensorType, device_number: int) -> None:
        self._memory, self._type, self._device_number = memory, type_, device_number
        self.shape, self.dtype = type_.shape, type_.dtype

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self._device_number

    def __dlpack__(
        self, *, stream: object = None, max_version: object = None, dl_device: Any = None, copy: bool | None = None
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(
                "a Strop result can be shared on its own device, but not copied; copy it after the import"
            )
        capsule = np.asarray(_FakeHostArray(self._memory, self._type)).__dlpack__()
        tensor = _opened(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        return capsule

    def __repr__(self) -> str:
        return f"DeviceArray({self._type} on cuda:{self._device_number})"


def borrowed(given: Any, value: GpuTensor, device_number: int, stream: int) -> tuple[int, object]:
    """The address of a tensor's elements, which are ready in `stream`, and what keeps them there."""
    name = f"input {value.name!r}" if value.name else "an input"
    if not isinstance(given, SupportsDlPack) or tuple(given.__dlpack_device__()) != (_CUDA, device_number):
        raise Error(f"{name} is not on cuda:{device_number}; move every input there, or pass only NumPy arrays")
    try:
        capsule = given.__dlpack__(stream=stream)
    except (BufferError, RuntimeError, TypeError) as error:
        raise Error(f"{name} cannot be shared by DLPack: {error}") from None
    tensor = _opened(capsule)
    shape, kind = tuple(tensor.shape[: tensor.ndim]), _TYPE_NAMES.get(tensor.code, "unknown")
    dtype = kind if kind == "bool" else f"{kind}{tensor.bits}"
    if (dtype, shape, tensor.lanes) != (value.type.dtype.name, value.type.shape, 1):
        raise Error(f"{name} must be {value.type}, not {dtype}[{','.join(map(str, shape))}]; convert or reshape it")
    expected = 1
    for axis in reversed(range(tensor.ndim if tensor.strides else 0)):
        if shape[axis] > 1 and tensor.strides[axis] != expected:
            raise Error(f"{name} is not contiguous; copy it first, as with torch's contiguous()")
        expected *= shape[axis]
    return tensor.data + tensor.byte_offset, capsule


def run(loaded: Loaded, tensors: Sequence[Any]) -> tuple[list[DeviceArray], bool]:
    """The results, and whether every value fitted float16."""
    queue = loaded.queue
    assert isinstance(queue, CudaQueue)
    if len(tensors) != len(loaded.inputs):
        raise Error(f"the model takes {len(loaded.inputs)} input(s), but was given {len(tensors)}")
    number = queue.device.number
    held = [borrowed(*pair, number, int(queue.stream)) for pair in zip(tensors, loaded.inputs, strict=True)]
    memories = [DeviceMemory(queue.device, max(value.type.nbytes, 1)) for value in loaded.outputs]
    for value, (pointer, _) in zip(loaded.inputs, held, strict=True):
        queue.copy(loaded.ports[value.buffer].buffer, pointer, value.type.nbytes)
    loaded.recording.replay()
    for memory, value in zip(memories, loaded.outputs, strict=True):
        queue.copy(memory.pointer, loaded.ports[value.buffer].buffer, value.type.nbytes)
    results = [DeviceArray(memory, value.type, number) for memory, value in zip(memories, loaded.outputs, strict=True)]
    return results, loaded.finish()
