"""Framing: a stream is packets back to back, each a header word, a length word and a body."""

import os
import struct
import sys
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from strop.errors import Error

FRAME = struct.Struct("<II")
MAX_PACKET_BYTES = 4096
MAGIC = 0x45495434
VERSION = 1 << 22  # 1.0.0


class Header(IntEnum):
    """The header word of each kind of packet, in the order of the stream metadata's version table."""

    STREAM_METADATA = 0x00000000
    ACKNOWLEDGEMENT = 0x00010000
    COUNTER_DIRECTORY = 0x00020000
    REQUEST_COUNTER_DIRECTORY = 0x00030000
    PERIODIC_SELECTION = 0x00040000
    PER_JOB_SELECTION = 0x00050000
    ACTIVATE_TIMELINE = 0x00060000
    DEACTIVATE_TIMELINE = 0x00070000
    PERIODIC_CAPTURE = 0x0C000000
    PRE_JOB_CAPTURE = 0x0C080000
    POST_JOB_CAPTURE = 0x0C090000
    MESSAGE_DIRECTORY = 0x04000000
    MESSAGES = 0x04010000


class ProtocolError(Error):
    """A packet is malformed, or is not allowed at this point."""


class Packet(NamedTuple):
    """A packet's header word and its body."""

    header: int
    body: bytes = b""

    def encode(self) -> bytes:
        return FRAME.pack(self.header, len(self.body)) + self.body


def whole_packets(stream: bytes, order: str = "<") -> Iterator[Packet]:
    """The packets of `stream`, as far as they are whole."""
    offset = 0
    while offset + FRAME.size <= len(stream):
        header, length = struct.unpack_from(order + "II", stream, offset)
        offset += FRAME.size + length
        if offset <= len(stream):
            yield Packet(header, stream[offset - length : offset])


def encode_string(text: str) -> bytes:
    """An SWTrace string. `text` is ASCII."""
    data = text.encode("ascii") + b"\0"
    return struct.pack("<I", len(data)) + data + bytes(-len(data) % 4)


class Cursor:
    """Reads the fields of a body in turn. Reading past the end raises ProtocolError."""

    def __init__(self, body: bytes, order: str = "<", offset: int = 0) -> None:
        self.body, self.order, self.offset = body, order, offset

    @property
    def finished(self) -> bool:
        return self.offset >= len(self.body)

    def at(self, offset: int) -> "Cursor":
        return Cursor(self.body, self.order, offset)

    def take(self, count: int) -> bytes:
        if self.offset + count > len(self.body):
            raise ProtocolError(f"the body ends inside the field at byte {self.offset}")
        self.offset += count
        return self.body[self.offset - count : self.offset]

    def integers(self, codes: str) -> tuple[int, ...]:
        return struct.unpack(self.order + codes, self.take(struct.calcsize(self.order + codes)))

    def word(self) -> int:
        return self.integers("I")[0]

    def string(self) -> str:
        length = self.word()
        return self.take(length + -length % 4)[:length].rstrip(b"\0").decode("ascii", "backslashreplace")


def stream_metadata(process_id: int, process_name: str) -> Packet:
    """The first packet. Tools choose their decoder by the library named in it, so that is the protocol's origin."""
    texts = ("ArmNN", "", "Armnn 22.0", ascii(process_name)[1:-1][:60])
    strings = [text.encode() + b"\0" for text in texts]
    offsets = [40 + sum(map(len, strings[:i])) for i in range(len(strings) + 1)]
    fixed = struct.pack("<10I", MAGIC, VERSION, MAX_PACKET_BYTES, process_id, *offsets, 0)
    versions = struct.pack("<I", len(Header) << 16) + b"".join(FRAME.pack(header, VERSION) for header in Header)
    return Packet(Header.STREAM_METADATA, fixed + b"".join(strings) + versions)


def own_metadata() -> Packet:
    return stream_metadata(os.getpid(), Path(sys.argv[0]).name)
