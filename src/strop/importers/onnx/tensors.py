"""ONNX's element types, stored tensors and declarations of tensors."""

import math
from dataclasses import replace

import numpy as np

from strop.errors import InvalidModel, Unsupported, require
from strop.importers.files import WeightFiles
from strop.importers.onnx.messages import EXTERNAL, ModelProto, SparseTensorProto, TensorProto, ValueInfoProto
from strop.ir.types import F16, Array, DType, TensorInfo, TensorType
from strop.ir.verify import check_type

_NUMPY_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
}
"""By ONNX's code. Only the other types need the `onnx` package, which is slow to import."""
_LISTS = {1: "float_data", 7: "int64_data", 11: "double_data", 12: "uint64_data", 13: "uint64_data"}
"""The field that lists the numbers of a tensor without raw bytes. For other codes it is `int32_data`."""


def is_computable(dtype: DType) -> bool:
    """Whether NumPy itself has the type. The others (int4, float8, bfloat16) come from ml_dtypes."""
    return dtype.kind in "biuf" and dtype.type.__module__ == "numpy"


def stored_type(code: int) -> DType:
    """The type that a constant with this ONNX code is read as."""
    if code in _NUMPY_TYPES:
        return np.dtype(_NUMPY_TYPES[code])
    import onnx

    require(code in onnx.TensorProto.DataType.values() and code, f"{code} is not one of ONNX's element types")
    dtype: DType = onnx.helper.tensor_dtype_to_np_dtype(code)
    if dtype.kind in "Oc":
        raise _unsupported(code)
    return dtype


def element_type(code: int) -> DType:
    """The type of a computed tensor with this ONNX code."""
    if not is_computable(dtype := stored_type(code)):
        raise _unsupported(code)
    return dtype


def _unsupported(code: int) -> Unsupported:
    import onnx

    name = onnx.TensorProto.DataType.Name(code).lower()
    return Unsupported(f"{name} tensors are not supported; export the model with bool, integer and float16/32/64 only")


def is_untyped(value: ValueInfoProto) -> bool:
    return value.type.WhichOneof("value") in (None, "tensor_type") and not value.type.tensor_type.elem_type


def inferred_outputs(model: ModelProto) -> dict[str, TensorInfo]:
    """Those of the model's outputs whose element type ONNX's own inference finds."""
    import onnx

    try:
        outputs = onnx.shape_inference.infer_shapes(model.SerializeToString()).graph.output
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return {}
    return {value.name: replace(declared(value), shape=None) for value in outputs if not is_untyped(value)}


def declared(value: ValueInfoProto) -> TensorInfo:
    """An input or output of the model. A dimension with neither a size nor a name is called "?"."""
    if (kind := value.type.WhichOneof("value")) != "tensor_type":
        require(kind, f"{value.name!r} has no type")
        raise Unsupported(
            f"{value.name!r} is a {kind.removesuffix('_type')}; a model's inputs and outputs must be tensors"
        )
    tensor = value.type.tensor_type
    sizes = (
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else str(d.dim_param) or "?"
        for d in tensor.shape.dim
    )
    return TensorInfo(
        str(value.name), tuple(sizes) if tensor.HasField("shape") else None, element_type(tensor.elem_type)
    )


def read_tensor(tensor: TensorProto, files: WeightFiles, raw: memoryview | None = None) -> Array:
    """`raw` stands for the tensor's `raw_data`."""
    type_ = TensorType(stored_type(tensor.data_type), tuple(tensor.dims))
    require(min(type_.shape, default=0) >= 0, f"the tensor {tensor.name!r} has a negative dimension")
    check_type(type_)
    try:
        if tensor.data_location == EXTERNAL:
            raw = _external_bytes(tensor, files)[: type_.nbytes]
        if not is_computable(type_.dtype):
            return _narrow_tensor(tensor, raw)
        if raw is not None or tensor.HasField("raw_data"):
            return np.frombuffer(tensor.raw_data if raw is None else raw, type_.dtype).reshape(type_.shape)
        field = _LISTS.get(tensor.data_type, "int32_data")
        numbers = np.array(getattr(tensor, field), field.removesuffix("_data")).reshape(type_.shape)
        return numbers.astype(np.uint16).view(F16) if type_.dtype == F16 else numbers.astype(type_.dtype)
    except (ValueError, TypeError):
        raise InvalidModel(f"the data of {tensor.name!r} does not fill {type_}; export the model again") from None


def _narrow_tensor(tensor: TensorProto, raw: memoryview | None) -> Array:
    import onnx

    if raw is not None:
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(raw))
    return onnx.numpy_helper.to_array(onnx.TensorProto.FromString(tensor.SerializeToString()))


def read_sparse(tensor: SparseTensorProto, files: WeightFiles) -> Array:
    values, indices = read_tensor(tensor.values, files), read_tensor(tensor.indices, files)
    shape = tuple(tensor.dims)
    check_type(TensorType(values.dtype, shape))
    try:
        dense = np.zeros(math.prod(shape), values.dtype)
        dense[np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices] = values
    except (ValueError, TypeError, IndexError):
        raise InvalidModel(f"the indices of the sparse tensor {tensor.values.name!r} do not fit it") from None
    return dense.reshape(shape)


def _external_bytes(tensor: TensorProto, files: WeightFiles) -> memoryview:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    data = files.data(location := entries.get("location", ""))
    offset = int(entries.get("offset", 0))
    length = int(entries.get("length", len(data) - offset))
    within = min(offset, length) >= 0 and offset + length <= len(data)
    require(within, f"{tensor.name!r} lies beyond the end of {location}; download or export the model again")
    return data[offset : offset + length]
