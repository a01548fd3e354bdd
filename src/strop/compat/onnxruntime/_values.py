"""OrtValue, a tensor, and IOBinding, a set of tensors that is bound to a session's inputs and outputs."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from strop.compat._errors import RuntimeRefusal
from strop.compat.onnxruntime import _errors
from strop.compat.onnxruntime._providers import CUDA, get_available_providers
from strop.ir.types import Array, DType

# ONNX's numbers for element types, by NumPy's names.
_CODES = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "bool": 9, "float16": 10,
    "float64": 11, "uint32": 12, "uint64": 13,
}  # fmt: skip


def type_text(dtype: DType) -> str:
    """As in "tensor(float)"."""
    name = {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name)
    return f"tensor({name})"


class OrtValue:
    """A tensor. It is always in host memory, and `device_name` says so, even if it was asked for on CUDA."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """On the CPU, the value shares the memory of a contiguous array."""
        _check_device(device_type)
        return cls(np.array(numpy_obj, order="C", copy=None if device_type == "cpu" else True))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> "OrtValue":
        return cls.ortvalue_from_numpy(data.view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        _check_device(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        array = np.asarray(data)
        if (array.dtype, array.size) != (self._array.dtype, self._array.size):
            raise RuntimeRefusal(f"the value holds {self._array.size} of {self._array.dtype}; give it the same")
        self._array[...] = array.reshape(self._array.shape)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_text(self._array.dtype)

    def element_type(self) -> int:
        return _CODES[self._array.dtype.name]

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`. Inputs are read when it runs, not when they are bound."""

    def __init__(self, session: Any) -> None:
        self._inputs: dict[str, Array] = {}
        self._targets: dict[str, Array | None] = {}
        self._results: list[Array] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._inputs[name] = _array_at(buffer_ptr, device_type, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a buffer, each run makes a new array."""
        _check_device(device_type)
        if buffer_ptr is None:
            self._targets[name] = None
        elif element_type is None or shape is None:
            raise _errors.InvalidArgument("`element_type` and `shape` are to be provided with `buffer_ptr`")
        else:
            self._targets[name] = _array_at(buffer_ptr, device_type, element_type, shape)

    def get_outputs(self) -> list[OrtValue]:
        return list(map(OrtValue, self._results))

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [array.copy() for array in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Host memory needs no waiting."""

    synchronize_outputs = synchronize_inputs

    def _store(self, results: Sequence[Array]) -> None:
        """Put a run's results into the outputs that are bound."""
        pairs = list(zip(self._targets.values(), results, strict=True))
        for name, (target, result) in zip(self._targets, pairs, strict=True):
            if target is not None and (target.shape, target.dtype) != (result.shape, result.dtype):
                raise RuntimeRefusal(
                    f"output {name!r} is {result.dtype} {list(result.shape)}, but is bound to "
                    f"{target.dtype} {list(target.shape)}; bind a buffer that matches, or none"
                )
        for target, result in pairs:
            if target is not None:
                target[...] = result
        self._results = [result if target is None else target for target, result in pairs]


def _dtype(element_type: Any) -> DType:
    """From a NumPy type, or ONNX's number for one."""
    if not isinstance(element_type, int):
        dtype: DType = np.dtype(element_type)
        return dtype
    if name := next((name for name, code in _CODES.items() if code == element_type), None):
        return np.dtype(name)
    raise _errors.NotImplemented(f"tensors of ONNX's element type {element_type} are not supported")


def _check_device(device_type: str) -> None:
    if device_type != "cpu" and not (device_type in ("cuda", "gpu") and CUDA in get_available_providers()):
        raise RuntimeRefusal(f"there is no {device_type} device here; use 'cpu'")


def _array_at(address: int, device_type: str, element_type: Any, shape: Sequence[int]) -> Array:
    """A view of the caller's memory."""
    if device_type != "cpu":
        cure = "bind host memory, or give CUDA tensors to strop.Session"
        raise _errors.NotImplemented(f"Strop cannot bind an address on {device_type}; {cure}")
    dtype = _dtype(element_type)
    if not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    if not address:
        raise _errors.InvalidArgument("buffer_ptr is null; give the address of the tensor's memory")
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(shape)
