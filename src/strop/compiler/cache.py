"""The user's cache folder, and the cache of kernels in it."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

from strop.errors import Error
from strop.files import FilePath, checked_path, writing
from strop.locks import ProcessLock
from strop.plan.backend import CodeCache, NoCache

FOLDER_BYTES = 8 << 30
"""The most that the folder holds. It also takes no more than a quarter of the room on its disk."""
MEMORY_BYTES = 64 << 20
FOLDER_VARIABLE = "STROP_CACHE_DIR"

_CHECKSUM_BYTES = 32
_BLOCK = 4096

logger = logging.getLogger(__name__)


def lasting_cache(cache: bool | FilePath) -> CodeCache:
    """The value of a `cache` keyword."""
    if cache is False:
        return NoCache()
    if cache is True:
        return FolderCache(
            Path(os.environ.get(FOLDER_VARIABLE) or import_module("platformdirs").user_cache_path("strop"))
        )
    return FolderCache(checked_path(cache, "the cache folder"))


class FolderCache:
    """A checksummed file for each kernel and artifact; the least recently used go first.

    Any failure only costs a compile.
    """

    def __init__(self, folder: Path, capacity: int = FOLDER_BYTES) -> None:
        self.folder, self._capacity = folder.absolute() / "strop-kernels", capacity
        self._room = 0

    def get(self, key: str) -> bytes | None:
        digest = _digest(key)
        path = self.folder / digest.hex()
        try:
            code = _unsealed(digest, path.read_bytes())
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        return code

    def put(self, key: str, code: bytes) -> None:
        digest = _digest(key)
        self.write(digest.hex(), len(code), lambda file: file.write(_sealed(digest, code)))

    def write(self, name: str, size: int, fill: Callable[[BinaryIO], object]) -> bool:
        """Whether a file of about `size` bytes could be written."""
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._room -= size + _BLOCK
            if self._room < 0 and not self._trim(size + _BLOCK):
                raise Error(f"its {size} bytes are too many for the cache")
            with writing(self.folder / name, "the cache's file", durable=False) as file:
                fill(file)
        except (OSError, Error) as error:
            logger.info("a compiled kernel or model was not cached: %s", error)
            return False
        return True

    def _trim(self, wanted: int) -> bool:
        """Make room for `wanted` bytes and some more, so that the folder is seldom listed.

        Others may be trimming too.
        """
        files = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size + _BLOCK, path))
        used = sum(size for _, size, _ in files)
        capacity = min(self._capacity, (shutil.disk_usage(self.folder).free + used) // 4)
        self._room = capacity // 16
        if wanted + self._room > capacity:
            return False
        excess = used + wanted + self._room - capacity
        for _, size, path in sorted(files):
            if excess <= 0:
                break
            with suppress(OSError):  # Windows keeps a file that is mapped
                path.unlink()
                excess -= size
        return True


class SessionCache:
    """Looks in `shipped` and then in `lasting`, and remembers what one session has used, to ship that in turn."""

    def __init__(self, lasting: CodeCache, shipped: Mapping[bytes, bytes]) -> None:
        self._lasting, self._shipped = lasting, shipped
        self._used: dict[bytes, bytes] = {}
        self._size = 0
        self.lacked = False
        """Whether a kernel was asked for that had not been shipped."""
        self._lock = ProcessLock()

    @property
    def used(self) -> dict[bytes, bytes]:
        return self._used.copy()

    def get(self, key: str) -> bytes | None:
        digest = _digest(key)
        if (code := self._used.get(digest) or self._shipped.get(digest)) is None:
            code, self.lacked = self._lasting.get(key), True
        if code is not None:
            self._remember(digest, code)
        return code

    def put(self, key: str, code: bytes) -> None:
        self._remember(_digest(key), code)
        self._lasting.put(key, code)

    def _remember(self, digest: bytes, code: bytes) -> None:
        with self._lock.current:
            self._size += len(code) - len(self._used.pop(digest, b""))
            self._used[digest] = code
            while self._size > MEMORY_BYTES:
                self._size -= len(self._used.pop(next(iter(self._used))))


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _sealed(label: bytes, data: bytes) -> bytes:
    return hashlib.sha256(label + data).digest() + data


def _unsealed(label: bytes, sealed: bytes) -> bytes | None:
    data = sealed[_CHECKSUM_BYTES:]
    return data if _sealed(label, data) == sealed else None
