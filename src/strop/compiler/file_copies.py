"""Keeps copies of model files in the cache, so that a session that compiles nothing need not hold one in memory.

A session needs its model as it was when loaded, to compile another program or to pickle, whatever is then written to
the file. A copy in the cache never changes, so it can be mapped, and costs nothing until it is read.
"""

import hashlib
import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from strop.compiler.cache import FolderCache
from strop.errors import Error
from strop.importers.files import MAPPED_FROM_BYTES, Contents, read_contents, stamp_of

_WORTH_A_COPY = 8 << 20
_DIGEST_BYTES = 32
_PIECE_BYTES = 1 << 20


class _Copy(Contents):
    """A copy of `original`, which ends with its digest. That is checked when the bytes are first needed."""

    def __init__(self, path: Path, original: Path, stamp: str, is_checked: bool = False) -> None:
        with path.open("rb") as file:
            mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        super().__init__(mapped[:-_DIGEST_BYTES], stamp)
        self.digest = bytes(mapped[-_DIGEST_BYTES:])
        self._path, self._original, self._is_checked = path, original.absolute(), is_checked

    @property
    def data(self) -> memoryview:
        if not self._is_checked and hashlib.sha256(self._data).digest() != self.digest:
            with suppress(OSError):
                self._path.unlink()
            self._data = self._read_again()
        self._is_checked = True
        return self._data

    def _read_again(self) -> memoryview:
        with suppress(OSError):
            if (contents := read_contents(self._original)).stamp == self.stamp:
                return contents.data
        raise Error(f"the cache's copy of {self._original} is damaged, and that file has changed; load it again")


def read_through(cache: FolderCache, path: Path) -> Contents:
    """As `read_contents`. A larger file is mapped where it lies, and a smaller one is not worth it."""
    status = path.stat()
    if not (_WORTH_A_COPY <= status.st_size < MAPPED_FROM_BYTES and (stamp := stamp_of(path, status))):
        return read_contents(path)
    name = f"{hashlib.sha256(os.fsencode(stamp)).hexdigest()}.model"
    with suppress(OSError, ValueError):  # there is none, or it is empty
        if (copy := _Copy(cache.folder / name, path, stamp)).size == status.st_size:
            os.utime(cache.folder / name)
            return copy
    if cache.write(name, status.st_size, lambda file: _write_copy(path, stamp, file)):
        with suppress(OSError):  # another process has trimmed the cache
            return _Copy(cache.folder / name, path, stamp, is_checked=True)
    return read_contents(path)


def _write_copy(path: Path, stamp: str, file: BinaryIO) -> None:
    """A piece at a time, since fresh memory for the whole file would cost as much as the copy."""
    digest = hashlib.sha256()
    with path.open("rb") as original:
        while piece := original.read(_PIECE_BYTES):
            digest.update(piece)
            file.write(piece)
        if stamp_of(path, os.fstat(original.fileno())) != stamp:
            raise Error(f"{path} changed while it was read")
    file.write(digest.digest())
