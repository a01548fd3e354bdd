"""Compiled kernels that outlive a process: the user's cache folder, and one file to ship with a model."""

import hashlib
import logging
import os
import struct
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs

from strop.errors import Error
from strop.files import writing
from strop.locks import ProcessLock
from strop.plan.backend import CodeCache, NoCache
from strop.tuning.file import FilePath, checked_path

FOLDER_BYTES = 256 << 20
MEMORY_BYTES = 64 << 20
FOLDER_VARIABLE = "STROP_CACHE_DIR"

_BUNDLE_MAGIC = b"STROPKC"
_BUNDLE_VERSION = 1
_RECORD = struct.Struct("<32sI")  # a key's digest, and the length of the code that follows
_CHECKSUM_BYTES = 32
_BLOCK = 4096

logger = logging.getLogger(__name__)


def lasting_cache(cache: bool | FilePath) -> CodeCache:
    """The value of a `cache` keyword."""
    if cache is False:
        return NoCache()
    if cache is True:
        return FolderCache(Path(os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_path("strop")))
    return FolderCache(checked_path(cache, "the cache folder"))


class FolderCache:
    """A checksummed file for each kernel; the least recently used go first. Any failure only costs a compile."""

    def __init__(self, folder: Path, capacity: int = FOLDER_BYTES) -> None:
        self._folder, self._capacity = folder.absolute() / "strop-kernels", capacity
        self._room = 0

    def get(self, key: str) -> bytes | None:
        digest = _digest(key)
        path = self._folder / digest.hex()
        try:
            code = _unsealed(digest, path.read_bytes())
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        return code

    def put(self, key: str, code: bytes) -> None:
        digest = _digest(key)
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with writing(self._folder / digest.hex(), "the kernel", durable=False) as file:
                file.write(_sealed(digest, code))
            self._room -= len(code) + _BLOCK
            if self._room < 0:
                self._trim()
        except (OSError, Error) as error:
            logger.info("a compiled kernel was not cached: %s", error)

    def _trim(self) -> None:
        """Leave some room, so that the folder is seldom listed. Other processes may be trimming too."""
        files = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size + _BLOCK, path))
        self._room = self._capacity // 16
        excess = sum(size for _, size, _ in files) + self._room - self._capacity
        for _, size, path in sorted(files):
            if excess <= 0:
                break
            path.unlink(missing_ok=True)
            excess -= size


class SessionCache:
    """Looks in `shipped` and then in `lasting`, and remembers what one session has used, to ship that in turn."""

    def __init__(self, lasting: CodeCache, shipped: Mapping[bytes, bytes]) -> None:
        self._lasting, self._shipped = lasting, shipped
        self._used: dict[bytes, bytes] = {}
        self._size = 0
        self._lock = ProcessLock()

    @property
    def used(self) -> dict[bytes, bytes]:
        return self._used.copy()

    def get(self, key: str) -> bytes | None:
        digest = _digest(key)
        code = self._used.get(digest) or self._shipped.get(digest) or self._lasting.get(key)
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


def write_bundle(path: FilePath, kernels: Mapping[bytes, bytes]) -> None:
    """Replaces only an empty file or an earlier bundle, so that a mistyped path costs nothing."""
    file = Path(os.path.realpath(checked_path(path, "a cached network")))
    header = _BUNDLE_MAGIC + bytes([_BUNDLE_VERSION])
    records = b"".join(_RECORD.pack(digest, len(code)) + code for digest, code in sorted(kernels.items()))
    try:
        if file.exists():
            _bundle_bytes(file, len(_BUNDLE_MAGIC))
        with writing(path, "the cached network") as stream:
            stream.write(header + _sealed(header, zlib.compress(records)))
    except OSError as error:
        raise Error(f"cannot write the cached network {path}: {error.strerror}; choose another path") from None


def read_bundle(path: FilePath) -> dict[bytes, bytes]:
    """A damaged or outdated bundle gives a warning and no kernels."""
    header = _BUNDLE_MAGIC + bytes([_BUNDLE_VERSION])
    try:
        data = _bundle_bytes(checked_path(path, "a cached network"))
    except OSError as error:
        raise Error(f"cannot read the cached network {path}: {error.strerror}; check the path") from None
    packed = _unsealed(header, data[len(header) :])
    if packed is None or not data.startswith(header):
        logger.warning("the cached network %s is damaged or from another version; compiling instead", path)
        return {}
    records, kernels, offset = zlib.decompress(packed), {}, 0
    while offset < len(records):
        digest, size = _RECORD.unpack_from(records, offset)
        offset += _RECORD.size + size
        kernels[digest] = records[offset - size : offset]
    return kernels


def _bundle_bytes(path: Path, limit: int = 2 * MEMORY_BYTES) -> bytes:
    path.stat()
    if path.is_file():
        with path.open("rb") as file:
            data = file.read(limit)
        if _BUNDLE_MAGIC.startswith(data[: len(_BUNDLE_MAGIC)]):
            return data
    raise Error(f"{path} is not a cached network of Strop's; save one under a new name")


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _sealed(label: bytes, data: bytes) -> bytes:
    return hashlib.sha256(label + data).digest() + data


def _unsealed(label: bytes, sealed: bytes) -> bytes | None:
    data = sealed[_CHECKSUM_BYTES:]
    return data if _sealed(label, data) == sealed else None
