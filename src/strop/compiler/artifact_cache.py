"""Keeps the compiled regions of models in the cache folder, so that a later session neither parses nor compiles.

A region's weights go into files of their own, which the model's other regions refer to, and which are mapped.
"""

import functools
import hashlib
import logging
import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from strop.artifact import container
from strop.artifact.constants import Constant
from strop.artifact.container import Container, Damaged
from strop.compiler.cache import FolderCache

logger = logging.getLogger(__name__)


@functools.cache
def installation() -> str:
    """Changes with any edit or upgrade of Strop, so that none meets a stale artifact."""

    def files(folder: str) -> Iterator[tuple[str, int, int]]:
        for entry in sorted(os.scandir(folder), key=lambda each: each.name):
            if entry.name.endswith(".py"):
                yield entry.name, entry.stat().st_size, entry.stat().st_mtime_ns
            elif entry.is_dir() and entry.name not in ("__pycache__", "cli", "compat", "profiling"):
                yield from files(entry.path)

    return hashlib.sha256(repr([np.__version__, *files(str(Path(__file__).parents[1]))]).encode()).hexdigest()


class ArtifactCache:
    """The cache of compiled regions. Entries are sets of named values. Any failure only costs a compile."""

    def __init__(self, cache: FolderCache) -> None:
        self._cache = cache

    def _path(self, key: str) -> Path:
        return self._cache.folder / hashlib.sha256(f"{installation()} {key}".encode()).hexdigest()

    def open(self, key: str) -> Container | None:
        with suppress(OSError, Damaged):
            entry = Container(np.fromfile(path := self._path(key), np.uint8))
            with suppress(OSError):
                os.utime(path)
            return entry if entry.decode("key") == key else None
        return None

    def read(self, entry: Container, name: str) -> Any:
        """None if the weights that the value refers to are gone or damaged."""
        homes, opened = entry.decode("homes"), functools.cache(self._weights)
        try:
            return entry.decode(name, lambda key: opened(homes[key]).constant(key))
        except (OSError, ValueError, Damaged) as error:
            logger.info("a cached model's weights cannot be used: %s", error)
            return None

    def _weights(self, name: str) -> Container:
        path = self._cache.folder / name
        try:
            with path.open("rb") as file:
                data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
                weights = Container(data, file, name)
        except (ValueError, Damaged):
            path.unlink()
            raise
        with suppress(OSError):
            os.utime(path)
        return weights

    def write(self, key: str, values: Mapping[str, object]) -> None:
        constants: dict[bytes, Constant] = {}
        sections = {name: container.encode(value, constants) for name, value in {"key": key, **values}.items()}
        present = {home for home in {each.home for each in constants.values()} if (self._cache.folder / home).is_file()}
        if new := [constant for constant in constants.values() if constant.home not in present]:
            home = f"{hashlib.sha256(b''.join(constant.key for constant in new)).hexdigest()}.weights"
            size = sum(constant.array.nbytes for constant in new)
            if not self._cache.write(home, size, lambda file: container.write(file, {}, new)):
                return
            for constant in new:
                constant.home = home
        sections["homes"] = container.encode({key: constant.home for key, constant in constants.items()}, {})
        size = sum(map(len, sections.values()))
        self._cache.write(self._path(key).name, size, lambda file: container.write(file, sections, ()))
