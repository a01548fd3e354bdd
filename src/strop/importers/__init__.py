"""Reads model files. A format's quirks end here."""

import os
from importlib import import_module
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

from strop.artifact.container import MAGIC
from strop.errors import Error, NotAModel, refusing_exhaustion
from strop.importers.files import Contents, ReadFile, WeightFiles, model_contents, read_contents
from strop.ir.model import Model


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
    contents, path = model_data(source)
    return parse_model(contents.data, path)


@refusing_exhaustion
def model_data(source: ModelSource, read_file: ReadFile = read_contents) -> tuple[Contents, Path | None]:
    """The bytes of a model file, and its path if it has one."""
    if isinstance(source, bytes | bytearray | memoryview):
        return Contents(memoryview(bytes(source))), None
    if isinstance(source, str | os.PathLike):
        return model_contents(Path(source), read_file), Path(source)
    raise Error(f"a model is a path, bytes or a strop.Network, not {type(source).__name__}")


@refusing_exhaustion
def parse_model(data: memoryview, path: Path | None, files: WeightFiles | None = None) -> Model:
    """The format is told from the content. Each format's package has a `read_model`; only ONNX's takes `files`."""
    name = _format(data, path)
    model: Model = import_module(f"strop.importers.{name}").read_model(data, path, *[files] * (name == "onnx"))
    return model


def _format(data: memoryview, path: Path | None) -> str:
    identifier, suffix = bytes(data[4:8]), path.suffix.lower() if path else ""
    if bytes(data[: len(MAGIC)]) == MAGIC:
        cure = "open it with strop.load, or give it to --compiled"
        raise NotAModel(f"{path or 'the data'} is a compiled file, which is code and not a model; {cure}")
    if identifier == b"TFL3":
        return "tflite"
    if identifier == b"ARMN" or suffix == ".armnn":
        return "armnn"
    if suffix == ".onnx" or bytes(data[:1]) == b"\x08":  # ONNX has no signature, but begins with its IR version
        return "onnx"
    raise NotAModel(f"{path or 'the data'} is not a TFLite, ONNX or Arm NN model; download or export it again")
