"""Reads model files. A format's quirks end here."""

import mmap
import os
from importlib import import_module
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

from strop.errors import Error, InvalidModel, refusing_exhaustion
from strop.ir.model import Model

MAPPED_FROM_BYTES = 256 << 20
"""A smaller file is copied into memory, so that writing to it later cannot change a model that is loaded."""


@runtime_checkable
class Built(Protocol):
    """A `strop.Network`, which is imported only by those who use it."""

    def _as_model(self) -> Model: ...


ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Model | Built


def load_model(source: ModelSource) -> Model:
    """The model in a file, in bytes or in a Network."""
    if isinstance(source, Model):
        return source
    if isinstance(source, Built):
        return source._as_model()
    return parse_model(*model_data(source))


def model_data(source: ModelSource) -> tuple[memoryview, Path | None]:
    """The bytes of a model file, and its path if it has one."""
    if isinstance(source, bytes | bytearray | memoryview):
        return memoryview(bytes(source)), None
    if isinstance(source, str | os.PathLike):
        return _contents(Path(source)), Path(source)
    raise Error(f"a model is a path, bytes or a strop.Network, not {type(source).__name__}")


@refusing_exhaustion
def parse_model(data: memoryview, path: Path | None) -> Model:
    """The format is told from the content. Each format's package has a `read_model` with these parameters."""
    model: Model = import_module(f"strop.importers.{_format(data, path)}").read_model(data, path)
    return model


def _contents(path: Path) -> memoryview:
    try:
        with path.open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) >= MAPPED_FROM_BYTES:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            data = file.read(size)
    except OSError as error:
        raise Error(f"cannot read the model {path}: {error.strerror}; check the path") from None
    except ValueError:
        raise Error(f"{str(path)!r} is not a valid path; check it") from None
    if not data:
        raise InvalidModel(f"the model {path} is empty; download or export it again")
    return memoryview(data)


def _format(data: memoryview, path: Path | None) -> str:
    identifier, suffix = bytes(data[4:8]), path.suffix.lower() if path else ""
    if identifier == b"TFL3":
        return "tflite"
    if identifier == b"ARMN" or suffix == ".armnn":
        return "armnn"
    if suffix == ".onnx" or bytes(data[:1]) == b"\x08":  # ONNX has no signature, but begins with its IR version
        return "onnx"
    raise InvalidModel(f"{path or 'the data'} is not a TFLite, ONNX or Arm NN model; download or export it again")
