"""Tensor files: text, raw bytes, and the formats that store a shape (`.npy`, `.npz` and ONNX's `.pb`)."""

import math
from pathlib import Path

import numpy as np

from strop.api.inputs import check_shape, implied_shapes
from strop.cli.files import unreadable
from strop.cli.files.arrays import is_array_file, read_array, stored_array
from strop.cli.files.numbers import read_numbers
from strop.errors import Error
from strop.files import writing
from strop.ir.spelling import spelt
from strop.ir.types import Array, DType, Shape, TensorInfo
from strop.runtime.quantization import quantize

_ARM_NAMES = {
    "float16": "Float16", "float32": "Float32", "float64": "Float64", "int32": "Signed32", "int64": "Signed64",
    "bool": "Boolean", "uint8": "QAsymmU8", "int8": "QAsymmS8", "int16": "QSymmS16",
}  # fmt: skip


def type_name(dtype: DType) -> str:
    """Arm NN's name for an element type."""
    return _ARM_NAMES.get(dtype.name, dtype.name.capitalize())


def read_tensor(path: str, info: TensorInfo, real: bool = False, role: str = "input") -> Array:
    """The file as a tensor of `info`'s type. If `real`, it holds the real values of a quantised tensor."""
    purpose = f"{role} {info.name!r} {spelt(info.shape)}"
    if is_array_file(path):
        values = _shaped(path, read_array(path, info.name), info, purpose)
    else:
        (shape,) = implied_shapes([info])
        if Path(path).suffix.lower() in (".bin", ".raw"):
            values = _read_raw(path, info.dtype, shape, purpose)
        else:
            values = read_numbers(path, shape, purpose)
    if real and info.quantization and values.dtype.kind != "c":
        if np.isnan(values).any():
            raise Error(f"{path} holds a NaN, which {purpose} cannot store")
        return quantize(values, info.quantization, info.dtype)
    return _converted(path, values, info, purpose)


def write_tensor(path: str, name: str | None, array: Array) -> None:
    """As `.npy`, `.npz` or `.pb`, or as ExecuteNetwork's text: its parser's, or without a name its delegate's."""
    with writing(path, "the output", durable=False) as file:
        if is_array_file(path):
            file.write(stored_array(path, name or "output", array))
        elif name is None:
            file.write(spelt_values(array, "f").encode())
        else:
            file.write(f"{name}, {type_name(array.dtype)} : {spelt_values(array, 'g')}".encode())


def spelt_values(array: Array, float_format: str) -> str:
    """Each value followed by a space."""
    value_format = float_format if array.dtype.kind in "fc" else "d"
    return "".join(f"{value:{value_format}} " for value in array.ravel().tolist())


def _read_raw(path: str, dtype: DType, shape: Shape, purpose: str) -> Array:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None
    if len(data) != (needed := math.prod(shape) * dtype.itemsize):
        raise Error(f"{path} holds {len(data)} bytes, but {purpose} of {dtype} takes {needed}")
    return np.frombuffer(data, dtype).reshape(shape)


def _shaped(path: str, values: Array, info: TensorInfo, purpose: str) -> Array:
    """A flat array, or one that differs only by axes of size 1, takes the tensor's shape."""
    if info.shape is None:
        return values
    if not info.is_fixed and values.ndim in (len(info.shape), len(info.shape) - 1):
        values = values if values.ndim == len(info.shape) else values[None]
        check_shape(info, values.shape)
        return values
    (shape,) = implied_shapes([info])
    if values.size != math.prod(shape):
        raise Error(f"{path} holds {values.size} values, but {purpose} takes {math.prod(shape)}")
    if values.squeeze().ndim > 1 and values.squeeze().shape != tuple(size for size in shape if size != 1):
        raise Error(f"{path} has the shape {spelt(values.shape)}, unlike {purpose}; transpose or reshape it")
    return values.reshape(shape)


def _converted(path: str, values: Array, info: TensorInfo, purpose: str) -> Array:
    """Floats may lose precision. No other change of value is allowed."""
    if values.dtype.kind == "c" and info.dtype.kind != "c":
        raise Error(f"{path} holds complex numbers, but {purpose} is {info.dtype}")
    with np.errstate(all="ignore"):
        stored = values.astype(info.dtype)
    lost = np.isfinite(values) & ~np.isfinite(stored) if info.dtype.kind in "fc" else stored != values
    if lost.any():
        cure = "; add -q if the file holds real values" if info.quantization else ""
        raise Error(f"{path} holds {values[lost].flat[0]}, which {purpose} cannot store as {info.dtype}{cure}")
    return stored
