"""Shapes, tensor infos and tensors, and the helpers that move NumPy arrays in and out of them."""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from strop.compat._errors import RuntimeRefusal, TypeRefusal, ValueRefusal
from strop.compat.pyarmnn._enums import CONSTANTS, member_name
from strop.importers.armnn.document import Info
from strop.ir.types import F32, Array, DType, Quantization, Shape
from strop.runtime import quantization

if TYPE_CHECKING:
    from typing_extensions import Self

_DTYPES = {
    "Float16": "float16", "Float32": "float32", "Signed32": "int32", "Signed64": "int64", "Boolean": "bool",
    "QAsymmU8": "uint8", "QAsymmS8": "int8", "QSymmS8": "int8", "QSymmS16": "int16",
}  # fmt: skip
_QUANTIZED_TO = ("uint8", "int8", "int16", "int32")


class TensorShape:
    """A tensor's sizes."""

    def __init__(self, numDimensions: Iterable[int]) -> None:
        self._sizes = [*map(operator.index, numDimensions)]
        if min(self._sizes, default=0) < 0:
            raise ValueRefusal(f"a TensorShape takes sizes from 0, not {self._sizes}")

    def GetNumDimensions(self) -> int:
        return len(self._sizes)

    def GetNumElements(self) -> int:
        return math.prod(self._sizes) if self._sizes else 0

    def __getitem__(self, axis: int) -> int:
        return self._sizes[self._checked(axis)]

    def __setitem__(self, axis: int, size: int) -> None:
        self._sizes[self._checked(axis)] = operator.index(size)

    def _checked(self, axis: int) -> int:
        if not 0 <= axis < len(self._sizes):
            raise ValueRefusal(f"Invalid dimension index: {axis} (number of dimensions is {len(self._sizes)})")
        return axis

    def __iter__(self) -> Iterator[int]:
        return iter(self._sizes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorShape) and self._sizes == other._sizes

    def __repr__(self) -> str:
        sizes = ", ".join(map(str, self._sizes))
        return f"TensorShape{{Shape({sizes}), NumDimensions: {len(self._sizes)}, NumElements: {self.GetNumElements()}}}"


class TensorInfo:
    """A tensor's shape, data type and quantisation.

    It is made from nothing, from another, or from a shape and a data type. The scale may be a list, with its axis.
    """

    _shape: TensorShape
    _axis: int | None

    def __init__(
        self,
        shape: "TensorInfo | Iterable[int]" = (),
        dataType: int = CONSTANTS["DataType_Float32"],
        quantizationScale: float | Sequence[float] = 0.0,
        quantizationOffset: int = 0,
        isConstant: bool = False,
    ) -> None:
        if isinstance(shape, TensorInfo):
            vars(self).update(vars(shape), _shape=TensorShape(shape.GetShape()))
            return
        self.SetShape(shape)
        self.SetDataType(dataType)
        self._scales: tuple[float, ...] = tuple(np.ravel(np.array(quantizationScale, F32)).tolist())
        per_axis = np.ndim(quantizationScale) > 0
        self._offset, self._axis = (0, int(quantizationOffset)) if per_axis else (int(quantizationOffset), None)
        self._constant = isConstant

    @classmethod
    def _of(cls, name: str, shape: Shape, dtype: DType, q: Quantization | None) -> "Self":
        """Arm NN has no rank 0."""
        kind = next((kind for kind, numpy_name in _DTYPES.items() if numpy_name == dtype.name), None)
        if kind is None:
            raise RuntimeRefusal(f"Arm NN has no data type for {name!r}, which is {dtype}; use strop.Session")
        info = cls(shape or (1,), CONSTANTS[f"DataType_{kind}"])
        if q:
            info._scales, info._offset, info._axis = q.scales, q.zero_point, q.axis
        return info

    @property
    def _dtype(self) -> DType:
        return np.dtype(_DTYPES[member_name("DataType", self._type)])

    def _as_info(self) -> Info:
        q = None
        if self._dtype.kind in "iu" and any(self._scales):
            axis = self._axis if len(self._scales) > 1 else None
            q = Quantization(self._scales, (self._offset,) * len(self._scales), axis)
        elif self.IsQuantized():
            raise RuntimeRefusal(f"the quantised {self} has no scale; give one with SetQuantizationScale")
        return Info(tuple(self._shape) or None, self._dtype, q)

    def GetShape(self) -> TensorShape:
        return self._shape

    def SetShape(self, newShape: Iterable[int]) -> None:
        self._shape = TensorShape(newShape)

    def GetNumDimensions(self) -> int:
        return self._shape.GetNumDimensions()

    def GetNumElements(self) -> int:
        return self._shape.GetNumElements()

    def GetNumBytes(self) -> int:
        return self.GetNumElements() * self._dtype.itemsize

    def GetDataType(self) -> int:
        return self._type

    def SetDataType(self, type: int) -> None:
        member_name("DataType", type)
        self._type = type

    def GetQuantizationScale(self) -> float:
        return self._scales[0]

    def SetQuantizationScale(self, scale: float) -> None:
        self._scales = (float(np.float32(scale)),)

    def GetQuantizationOffset(self) -> int:
        return self._offset

    def SetQuantizationOffset(self, offset: int) -> None:
        self._offset = operator.index(offset)

    def IsQuantized(self) -> bool:
        return member_name("DataType", self._type).startswith("Q")

    def IsConstant(self) -> bool:
        return self._constant

    def SetConstant(self, isConstant: bool = True) -> None:
        self._constant = isConstant

    def IsTypeSpaceMatch(self, other: "TensorInfo") -> bool:
        same_scale = (self._scales, self._offset) == (other._scales, other._offset)
        return self._type == other._type and (same_scale or not self.IsQuantized())

    def __repr__(self) -> str:
        return (
            f"TensorInfo{{DataType: {self._type}, IsQuantized: {self.IsQuantized():d}, "
            f"QuantizationScale: {self._scales[0]:f}, QuantizationOffset: {self._offset}, "
            f"NumDimensions: {self.GetNumDimensions()}, NumElements: {self.GetNumElements()}}}"
        )


class _BaseTensor:
    """A TensorInfo with memory."""

    _info: TensorInfo
    _memory: Array

    def GetInfo(self) -> TensorInfo:
        return self._info

    def GetShape(self) -> TensorShape:
        return self._info.GetShape()

    def GetDataType(self) -> int:
        return self._info.GetDataType()

    def GetNumDimensions(self) -> int:
        return self._info.GetNumDimensions()

    def GetNumElements(self) -> int:
        return self._info.GetNumElements()

    def GetNumBytes(self) -> int:
        return self._info.GetNumBytes()

    def get_memory_area(self) -> Array:
        return self._memory

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}{{DataType: {self.GetDataType()}, NumBytes: {self.GetNumBytes()}, "
            f"NumDimensions: {self.GetNumDimensions()}, NumElements: {self.GetNumElements()}}}"
        )


class Tensor(_BaseTensor):
    """Writable memory for an output. One made from another shares its memory."""

    def __init__(self, info: "TensorInfo | Tensor | None" = None) -> None:
        if isinstance(info, Tensor):
            self._info, self._memory = TensorInfo(info._info), info._memory
        elif info is None or isinstance(info, TensorInfo):
            self._info = TensorInfo(info or ())
            self._memory = np.zeros(self.GetNumElements(), self._info._dtype)
        else:
            raise ValueRefusal("Incorrect number of arguments or type of arguments provided to create Tensor.")


class ConstTensor(_BaseTensor):
    """A read-only view of an array, which is copied only if it is not contiguous."""

    def __init__(self, info: TensorInfo | _BaseTensor | None = None, data: Array | None = None) -> None:
        if not isinstance(info, TensorInfo):
            source = info if isinstance(info, _BaseTensor) else Tensor(info)
            info, data = source._info, source._memory
        if not isinstance(data, np.ndarray):
            raise TypeRefusal("Data must be provided as a numpy array.")
        if data.dtype != info._dtype:
            wanted = f"{info._dtype.type} for type {info.GetDataType()}"
            raise TypeRefusal(f"Expected data to have type {wanted} but instead got numpy.{data.dtype}")
        if data.nbytes != info.GetNumBytes():
            raise ValueRefusal(
                f"ConstTensor requires {info.GetNumBytes()} bytes, {data.nbytes} provided. "
                f"Is your input array data type ({data.dtype}) aligned with TensorInfo?"
            )
        self._info, self._memory = TensorInfo(info), np.ascontiguousarray(data).view()
        self._memory.flags.writeable = False


Binding: TypeAlias = tuple[int, TensorInfo]


def make_input_tensors(
    inputs_binding_info: Sequence[Binding], input_data: Sequence[Array]
) -> list[tuple[int, ConstTensor]]:
    if len(inputs_binding_info) != len(input_data):
        raise ValueRefusal("Length of 'inputs_binding_info' does not match length of 'input_data'")
    return [(id_, ConstTensor(info, data)) for (id_, info), data in zip(inputs_binding_info, input_data, strict=True)]


def make_output_tensors(outputs_binding_info: Sequence[Binding]) -> list[tuple[int, Tensor]]:
    return [(id_, Tensor(info)) for id_, info in outputs_binding_info]


def workload_tensors_to_ndarray(workload_tensors: Sequence[tuple[int, Tensor | ConstTensor]]) -> list[Array]:
    return [tensor.get_memory_area().reshape(tuple(tensor.GetShape())) for _, tensor in workload_tensors]


def quantize(value: float, scale: float, offset: int, target_dtype: str) -> int:
    if math.isnan(value) or not scale:
        raise ValueRefusal(f"{value} cannot be quantised with the scale {scale}")
    return int(quantization.quantize(np.array(value), Quantization((scale,), (offset,)), _integers(target_dtype)))


def dequantize(value: int, scale: float, offset: int, from_dtype: str) -> float:
    limits = np.iinfo(_integers(from_dtype))
    if not limits.min <= value <= limits.max:
        raise ValueRefusal(f"Value is not within range of the given datatype {from_dtype}")
    return float(np.float32(int(value) - offset) * np.float32(scale))


def _integers(name: Any) -> DType:
    if name not in _QUANTIZED_TO:
        raise ValueRefusal(f"Unexpected datatype {name} given; choose from {', '.join(_QUANTIZED_TO)}")
    return np.dtype(name)  # type: ignore[no-any-return]
