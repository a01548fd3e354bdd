"""The model that a session was made from, in a form that can travel to another process or machine."""

from pathlib import Path
from typing import Any

from strop.importers import parse_model
from strop.ir.model import Model


class ModelFile:
    """Pickles as the bytes that were loaded, whatever has since become of the file.

    The path goes along to find weights that ONNX keeps in other files.
    """

    def __init__(self, data: bytes | memoryview, path: Path | None) -> None:
        self._data, self._path = memoryview(data), path
        self._absolute = path and path.absolute()

    def parse(self) -> Model:
        return parse_model(self._data, self._path)

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelFile, (bytes(self._data), self._absolute)
