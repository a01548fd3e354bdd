"""Timeline messages, and the packets that carry them."""

import struct
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from strop.profiling.timeline.guids import static_guid
from strop.profiling.timeline.packets import (
    FRAME,
    MAX_PACKET_BYTES,
    Cursor,
    Header,
    Packet,
    ProtocolError,
    encode_string,
)

START_OF_LIFE = static_guid("ARMNN_PROFILING_SOL")
END_OF_LIFE = static_guid("ARMNN_PROFILING_EOL")
MAX_BODY_BYTES = MAX_PACKET_BYTES - FRAME.size
MAX_LABEL_CHARACTERS = MAX_BODY_BYTES - 17  # an id, a GUID, a length and a NUL come with the text

_WELL_KNOWN_LABELS = (
    *("name", "type", "index", "backendId", "child", "execution_of", "processId"),
    *("layer", "workload", "network", "connection", "inference", "workload_execution"),
)
_DECLARATIONS = (
    ("declareLabel", "declare label", "ps", "guid,value"),
    ("declareEntity", "declare entity", "p", "guid"),
    ("declareEventClass", "declare event class", "pp", "guid,nameGuid"),
    (
        "declareRelationship",
        "declare relationship",
        "Ipppp",
        "relationshipType,relationshipGuid,headGuid,tailGuid,attributeGuid",
    ),
    ("declareEvent", "declare event", "@tp", "timestamp,threadId,eventGuid"),
)


class Link(IntEnum):
    """The kinds of relationship."""

    RETENTION = 0
    EXECUTION = 1
    DATA = 2
    LABEL = 3


class Label(NamedTuple):
    """A message that declares a piece of text."""

    guid: int
    text: str

    @staticmethod
    def of(text: str) -> "Label":
        """The protocol has only ASCII: other characters become Python escapes, and the text is cut to fit a packet."""
        escaped = text.encode("unicode_escape").decode("ascii")[:MAX_LABEL_CHARACTERS]
        return Label(static_guid(escaped), escaped)

    def encode(self) -> bytes:
        return struct.pack("<IQ", 0, self.guid) + encode_string(self.text)


class Entity(NamedTuple):
    """A message that declares an entity, such as a layer or an inference."""

    guid: int

    def encode(self) -> bytes:
        return struct.pack("<IQ", 1, *self)


class EventClass(NamedTuple):
    """A message that declares a kind of event, such as the start of life."""

    guid: int
    name: int

    def encode(self) -> bytes:
        return struct.pack("<IQQ", 2, *self)


class Relationship(NamedTuple):
    """A message that links one GUID to another."""

    link: int
    guid: int
    head: int
    tail: int
    attribute: int

    def encode(self) -> bytes:
        return struct.pack("<IIQQQQ", 3, *self)


class Event(NamedTuple):
    """A message that records a moment on a thread."""

    timestamp: int
    thread: int
    guid: int

    def encode(self) -> bytes:
        return struct.pack("<IQIQ", 4, *self)


Message: TypeAlias = Label | Entity | EventClass | Relationship | Event


def message_directory() -> Packet:
    """Arm NN leaves the count word out of this packet's length, and so sends all but its last four bytes."""
    declarations = (
        struct.pack("<I", number) + b"".join(map(encode_string, texts)) for number, texts in enumerate(_DECLARATIONS)
    )
    body = struct.pack("<BBBI", 4, 8, 4, len(_DECLARATIONS)) + b"".join(declarations)
    return Packet(Header.MESSAGE_DIRECTORY, body[:-4])


def well_known_messages() -> list[Message]:
    messages: list[Message] = [Label.of(text) for text in _WELL_KNOWN_LABELS]
    for text, guid in (("start_of_life", START_OF_LIFE), ("end_of_life", END_OF_LIFE)):
        messages += [Label.of(text), EventClass(guid, static_guid(text))]
    return messages


def encode_messages(messages: Iterable[Message]) -> bytes:
    """As few packets as hold `messages`, none of which straddles two."""
    bodies: list[bytearray] = []
    for data in (message.encode() for message in messages):
        if not bodies or len(bodies[-1]) + len(data) > MAX_BODY_BYTES:
            bodies.append(bytearray())
        bodies[-1] += data
    return b"".join(Packet(Header.MESSAGES, bytes(body)).encode() for body in bodies)


def read_messages(body: Cursor, thread_id_bytes: int = 4) -> Iterator[Message]:
    """Raises ProtocolError, after the messages that are whole, at one that is cut or unknown."""
    while not body.finished:
        match body.word():
            case 0:
                yield Label(body.integers("Q")[0], body.string())
            case 1:
                yield Entity(*body.integers("Q"))
            case 2:
                yield EventClass(*body.integers("QQ"))
            case 3:
                yield Relationship(*body.integers("IQQQQ"))
            case 4:
                yield Event(*body.integers("QQQ" if thread_id_bytes == 8 else "QIQ"))
            case unknown:
                raise ProtocolError(f"unknown message id {unknown}")
