"""Brings a model's files into memory."""

import errno
import mmap
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from strop.errors import Error, InvalidModel, require

MAPPED_FROM_BYTES = 256 << 20
"""A smaller file is copied, so that writing to it later cannot change a model that is loaded."""
_SETTLED_NANOSECONDS = 2 * 10**9
"""The coarsest clock of a file system. A file written more lately than this could change again and keep its times."""


class Contents:
    """A file's bytes. `stamp` is equal only for equal contents; it is empty where that cannot be known cheaply.

    `digest` is their SHA-256, once that is known.
    """

    def __init__(self, data: memoryview, stamp: str = "") -> None:
        self._data, self.stamp, self.size = data, stamp, len(data)
        self.digest: bytes | None = None

    @property
    def data(self) -> memoryview:
        return self._data


ReadFile: TypeAlias = Callable[[Path], Contents]


def stamp_of(path: Path, status: os.stat_result) -> str:
    settled = time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) > _SETTLED_NANOSECONDS
    stamp = f"{path.resolve()} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return stamp if settled and os.name == "posix" else ""


def read_contents(path: Path) -> Contents:
    """Raises OSError."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size >= MAPPED_FROM_BYTES else file.read(size)
        return Contents(memoryview(data), stamp_of(path, os.fstat(file.fileno())))


def model_contents(path: Path, read_file: ReadFile = read_contents) -> Contents:
    try:
        contents = read_file(path)
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise MemoryError from None
        raise Error(f"cannot read the model {path}: {error.strerror}; check the path") from None
    except ValueError:
        raise Error(f"{str(path)!r} is not a valid path; check it") from None
    if not contents.size:
        raise InvalidModel(f"the model {path} is empty; download or export it again")
    return contents


class WeightFiles:
    """The files beside a model in which ONNX may keep weights.

    `read` has those read so far, by the model's name for them.
    """

    def __init__(
        self, model_path: Path | None, read: dict[str, Contents] | None = None, read_file: ReadFile = read_contents
    ) -> None:
        self._read_file = read_file
        self._model_path, self.read = model_path and model_path.absolute(), read or {}

    def data(self, location: str) -> memoryview:
        return self.contents(location).data

    def contents(self, location: str) -> Contents:
        if location not in self.read:
            path = self._path(location)
            try:
                require(path.is_file(), f"the weights file {path} is missing; put it beside the model")
                self.read[location] = self._read_file(path)
            except OSError as error:
                raise InvalidModel(f"cannot read the weights file {path}: {error.strerror}") from None
        return self.read[location]

    def _path(self, location: str) -> Path:
        if (model := self._model_path) is None:
            raise InvalidModel(f"the model keeps its weights in {location!r}; load it by its path, not from bytes")
        path = (model.parent / location).resolve()
        # A download cache links the model and its weights alike into one store: the folder of the real file counts too.
        linked = model.is_symlink() and path.parent == model.resolve().parent and ".." not in Path(location).parts
        if Path(location).is_absolute() or not (path.is_relative_to(model.parent.resolve()) or linked):
            raise InvalidModel(
                f"the weights file {location!r} lies outside the model's folder; put it beside the model"
            )
        return path
