"""The model that a session was made from, in a form that can travel to another process or machine."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from strop.importers import parse_model
from strop.importers.files import Contents, ReadFile, WeightFiles, read_contents
from strop.ir.model import Model
from strop.plan.backend import CodeCache

_WORTH_REMEMBERING = 4 << 20


class ModelFile:
    """Pickles as the bytes that were loaded, those of external weights too, whatever has become of the files."""

    def __init__(
        self,
        data: bytes | Contents,
        path: Path | None,
        weights: Mapping[str, bytes] | None = None,
        read_file: ReadFile = read_contents,
    ) -> None:
        self.contents, self._path = data if isinstance(data, Contents) else Contents(memoryview(data)), path
        self._absolute = path and path.absolute()
        self.files = WeightFiles(
            path, {name: Contents(memoryview(raw)) for name, raw in (weights or {}).items()}, read_file
        )
        self._parsed: Model | None = None

    def parse(self) -> Model:
        self._parsed = self._parsed or parse_model(self.contents.data, self._path, self.files)
        return self._parsed

    def __reduce__(self) -> tuple[Any, ...]:
        weights = {name: bytes(contents.data) for name, contents in self.files.read.items()}
        return ModelFile, (bytes(self.contents.data), self._absolute, weights)


def digest(contents: Contents, cache: CodeCache) -> str:
    """The hash of a file's bytes. That of a large file is remembered for as long as the file stays as it is."""
    key = f"digest of {contents.stamp}" if contents.stamp and contents.size >= _WORTH_REMEMBERING else None
    if (found := contents.digest or (cache.get(key) if key else None)) is None:
        found = hashlib.sha256(contents.data).digest()
        if key:
            cache.put(key, found)
    return found.hex()
