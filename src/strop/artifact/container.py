"""The file format of artifacts: a header, constants that can be used where they lie, and an index of pickled sections.

    header      `MAGIC`, then the version, the checksum, where the index starts, and the file's size: four uint64s
    constants   each on a cache line
    index       a pickle of (sections by name, each constant's offset, type and shape by key), padded to whole blocks

The checksum covers the version, where the index starts, and all that follows the header. Numbers are little-endian.
"""

import io
import pickle
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from strop.artifact.alignment import ALIGNMENT
from strop.artifact.constants import Constant, stored_constant
from strop.artifact.deferred import PICKLE_PROTOCOL, Unpickler
from strop.errors import Error
from strop.ir.types import Array

MAGIC = b"\x89STROP\r\n"
VERSION = 1
_HEADER = struct.Struct("<8sQQQQ24x")
_BLOCK = 4096
_CHUNK = 256 * _BLOCK


class Damaged(Error):
    """An artifact that cannot be used. The message says why, and leaves the file's name to the caller."""


class TooNew(Damaged):
    """A later release wrote it."""


def encode(value: object, constants: dict[bytes, Constant]) -> bytes:
    """A section. It names its constants by key, and they are added to `constants`."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, thing: Any) -> bytes | None:
            return constants.setdefault(thing.key, thing).key if type(thing) is Constant else None

    stream = io.BytesIO()
    Pickler(stream, PICKLE_PROTOCOL).dump(value)
    return stream.getvalue()


def write(stream: BinaryIO, sections: Mapping[str, bytes], constants: Iterable[Constant]) -> None:
    pieces: list[Array] = []
    table, size = {}, _HEADER.size

    def add(piece: Array, multiple: int) -> None:
        nonlocal size
        pieces.extend((piece, np.zeros(-(size - _HEADER.size + piece.size) % multiple, np.uint8)))
        size += piece.size + pieces[-1].size

    for constant in constants:
        table[constant.key] = size, constant.array.dtype, constant.array.shape
        add(constant.array.reshape(-1).view(np.uint8), ALIGNMENT)
    index_start = size
    add(np.frombuffer(pickle.dumps((dict(sections), table), PICKLE_PROTOCOL), np.uint8), _BLOCK)
    stream.write(_HEADER.pack(MAGIC, VERSION, _checksum(_in_blocks(pieces), index_start), index_start, size))
    for piece in pieces:
        stream.write(piece.data)


def _in_blocks(pieces: Iterable[Array]) -> Iterator[Array]:
    """The same bytes, cut at the ends of blocks."""
    carried = np.empty(0, np.uint8)
    for piece in pieces:
        wanted = -carried.size % _BLOCK
        carried, piece = np.concatenate([carried, piece[:wanted]]), piece[wanted:]
        if carried.size % _BLOCK == 0:
            whole = piece.size - piece.size % _BLOCK
            yield from (carried, piece[:whole])
            carried = piece[whole:]


def _checksum(chunks: Iterable[Array], index_start: int) -> int:
    """The CRC of each block's sum of 64-bit words, which NumPy takes at the speed of memory."""
    crc = zlib.crc32(struct.pack("<QQ", VERSION, index_start))
    for chunk in chunks:
        crc = zlib.crc32(chunk.view("<u8").reshape(-1, _BLOCK // 8).sum(1).astype("<u8").data, crc)
    return crc


def _read_in_chunks(stream: io.BufferedIOBase) -> Iterator[Array]:
    chunk = np.empty(_CHUNK, np.uint8)
    stream.seek(_HEADER.size)
    while count := stream.readinto(chunk.data):
        yield chunk[: count - count % _BLOCK]


class Container:
    """A checked artifact. Constants are views of `data`. Raises Damaged.

    If `data` is mapped from `stream`, the check reads the stream, so that unused weights take no memory.
    """

    def __init__(self, data: Array, stream: io.BufferedIOBase | None = None, home: str = "") -> None:
        if data.size < _HEADER.size:
            raise Damaged("it is cut short")
        magic, version, checksum, index_start, size = _HEADER.unpack_from(data.data)
        whole = data.size == size and (size - _HEADER.size) % _BLOCK == 0
        chunks = _read_in_chunks(stream) if stream else [data[_HEADER.size :]]
        sums_up = whole and _checksum(chunks, index_start) == checksum
        if magic == MAGIC and version > VERSION and not sums_up:  # if it does, only the version's field is damaged
            raise TooNew(f"it is of format version {version}, and this Strop reads up to {VERSION}; upgrade Strop")
        if data.size < size:
            raise Damaged(f"it is cut short or damaged: it has {data.size} of {size} bytes")
        if not sums_up or data[: _HEADER.size].tobytes() != _HEADER.pack(MAGIC, VERSION, checksum, index_start, size):
            raise Damaged("it is damaged: its checksum does not match")
        self._data, self._home = data, home
        self.sections, self._table = pickle.loads(data[index_start:].data)

    def constant(self, key: bytes) -> Constant:
        offset, dtype, shape = self._table[key]
        return stored_constant(key, lambda: np.ndarray(shape, dtype, self._data.data, offset), self._home)

    def decode(self, section: str, constant: Callable[[bytes], Constant] | None = None) -> Any:
        """`constant` finds the constants, if they are in other files."""
        return Unpickler(self.sections[section], constant or self.constant).load()
