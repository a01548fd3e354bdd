"""The tensor files that store a shape and a type: NumPy's `.npy` and `.npz`, and ONNX's `.pb`."""

import io
import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np

from strop.cli.files import unreadable
from strop.errors import Error, refusing_exhaustion
from strop.importers.files import WeightFiles
from strop.ir.types import Array

_NUMPY_FAULTS = (ValueError, TypeError, OverflowError, SyntaxError, EOFError, tokenize.TokenError)


def is_array_file(path: str) -> bool:
    return Path(path).suffix.lower() in (".npy", ".npz", ".pb")


def holds_all(path: str, names: list[str]) -> bool:
    """Whether the file is a `.npz` with an array under each of these names."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {f"{name}.npy" for name in names} <= set(archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


@refusing_exhaustion
def read_array(path: str, name: str) -> Array:
    """The file's array. Of several in a `.npz`, the one called `name`."""
    suffix = Path(path).suffix.lower()
    try:
        values = _read_npz(path, name) if suffix == ".npz" else _read_pb(path) if suffix == ".pb" else _read_npy(path)
    except OSError as error:
        raise unreadable(path, error) from None
    if values.dtype.kind not in "biufc":
        raise Error(f"{path} holds {values.dtype}, not numbers; save an array of numbers")
    return np.array(values, order="C")


def stored_array(path: str, name: str, array: Array) -> bytes:
    """The content of such a file. NumPy's own writing to a file fails on a pipe, and hides the cause."""
    suffix, saved = Path(path).suffix.lower(), io.BytesIO()
    if suffix == ".pb":
        from onnx import numpy_helper

        return bytes(numpy_helper.from_array(array, name).SerializeToString())
    if suffix == ".npz":
        with zipfile.ZipFile(saved, "w") as archive, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
            np.save(member, array)
    else:
        np.save(saved, array)
    return saved.getvalue()


def _read_npy(path: str) -> Array:
    try:  # mapped, so that a header's claim of a huge shape costs nothing
        values: Array = np.lib.format.open_memmap(path, "r")
    except _NUMPY_FAULTS as error:
        raise Error(f"{path} is not a whole .npy file of numbers ({error}); save it again with numpy.save") from None
    return values


def _read_npz(path: str, name: str) -> Array:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            if name not in arrays and len(arrays) != 1:
                raise Error(f"{path} holds the arrays {arrays.files}, and none is called {name!r}; name one so")
            return np.asarray(arrays[name if name in arrays else arrays.files[0]])
    except (*_NUMPY_FAULTS, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise Error(f"{path} is not a whole .npz file of numbers ({error}); save it again with numpy.savez") from None


def _read_pb(path: str) -> Array:
    import onnx
    from google.protobuf.message import DecodeError

    from strop.importers.onnx.tensors import is_computable, read_tensor

    try:
        values = read_tensor(onnx.TensorProto.FromString(Path(path).read_bytes()), WeightFiles(Path(path)))
    except (DecodeError, Error) as error:
        raise Error(f"{path} is not an ONNX tensor ({error}); save it with onnx.save_tensor") from None
    return values if is_computable(values.dtype) else values.astype(np.float32)
