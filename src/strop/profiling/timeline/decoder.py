"""Decodes a stream of profiling packets into entities, events and counter samples."""

import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from strop.errors import Error
from strop.profiling.text import printable
from strop.profiling.timeline import messages
from strop.profiling.timeline.counters import Counter, read_capture, read_counter_directory
from strop.profiling.timeline.messages import Link, Message, Relationship
from strop.profiling.timeline.packets import FRAME, MAGIC, Cursor, Header, ProtocolError, whole_packets

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")


class Event(NamedTuple):
    """A decoded event, named after its class. `timestamp` is in nanoseconds on the monotonic clock."""

    guid: int
    name: str
    timestamp: int
    thread: int


class Sample(NamedTuple):
    """One periodic capture: by name, each selected counter's increase since the sample before."""

    timestamp: int
    values: dict[str, int]


@dataclass(eq=False)
class Entity:
    """A network, layer, workload, inference or execution. `connections` holds its consumers, by the link's GUID."""

    guid: int
    attributes: dict[str, str] = field(default_factory=dict)
    connections: dict[int, "Entity"] = field(default_factory=dict, repr=False)
    children: list["Entity"] = field(default_factory=list, repr=False)
    executions: list["Entity"] = field(default_factory=list, repr=False)
    events: list[Event] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        shown = {key: "[processId]" if key == "processId" else value for key, value in self.attributes.items()}
        return printable(f"Entity [{self.guid}]" + "".join(f" {key} = {shown[key]}" for key in sorted(shown)))


class Timeline:
    """The model that a profiling stream describes. Read one from a capture file, or pass it as a packet handler.

    Whatever is wrong with the stream is listed in `errors`; all the rest is kept.
    """

    def __init__(self) -> None:
        self.entities: dict[int, Entity] = {}
        self.samples: list[Sample] = []
        self.errors: list[str] = []
        self.truncated = False
        self._order = "<"
        self._thread_id_bytes = 4
        self._counters: dict[int, Counter] = {}
        self._labels: dict[int, str] = {}
        self._classes: dict[int, str] = {}
        self._events: dict[int, messages.Event] = {}

    @classmethod
    def read(cls, capture: str | os.PathLike[str] | bytes) -> "Self":
        """Decode a capture, given as a path or as its bytes."""
        data = capture if isinstance(capture, bytes) else _file_bytes(capture)
        timeline = cls()
        timeline._order = _byte_order(data, "the data" if isinstance(capture, bytes) else str(capture))
        offset = 0
        for header, body in whole_packets(data, timeline._order):
            timeline.handle_packet(header, body)
            offset += FRAME.size + len(body)
        if offset < len(data):
            timeline._salvage(data, offset)
        return timeline

    def handle_packet(self, header: int, body: bytes) -> None:
        try:
            self._decode(header, Cursor(body, self._order))
        except ProtocolError as error:
            self.errors.append(f"packet {header:#010x}: {error}")

    def description(self) -> str:
        """Arm NN's model description: each entity, followed by its connections, children, executions and events."""
        lines = []
        for guid, entity in sorted(self.entities.items()):
            lines.append(str(entity))
            for link, consumer in entity.connections.items():
                lines.append(f"   connection [{link}] from entity [{guid}] to entity [{consumer.guid}]")
            lines += [f"   child: {child}" for child in entity.children]
            lines += [f"   execution: {execution}" for execution in entity.executions]
            lines += [f"   event: [{event.guid}] class [{printable(event.name)}]" for event in entity.events]
        return "".join(f"{line}\n" for line in lines)

    def _salvage(self, data: bytes, offset: int) -> None:
        """Keep the whole messages of the packet at `offset`, which the end of the data cuts."""
        self.truncated = True
        try:
            header, _ = Cursor(data, self._order, offset).integers("II")
            if header == Header.MESSAGES:
                self._decode(header, Cursor(data, self._order, offset + FRAME.size))
        except ProtocolError:
            pass
        self.errors.append(f"the capture is truncated: it ends at byte {len(data)}, inside the packet at byte {offset}")

    def _decode(self, header: int, body: Cursor) -> None:
        match header:
            case Header.MESSAGES:
                for message in messages.read_messages(body, self._thread_id_bytes):
                    try:
                        self._apply(message)
                    except ProtocolError as error:
                        self.errors.append(str(error))
            case Header.MESSAGE_DIRECTORY:
                _, _, self._thread_id_bytes = body.integers("BBB")
            case Header.COUNTER_DIRECTORY:
                self._counters = read_counter_directory(body)
            case Header.PERIODIC_CAPTURE:
                timestamp, values = read_capture(body)
                names = (self._counters[uid].name if uid in self._counters else str(uid) for uid in values)
                self.samples.append(Sample(timestamp, dict(zip(names, values.values(), strict=True))))
            case _ if header not in list(Header):
                raise ProtocolError("unknown header")

    def _apply(self, message: Message) -> None:
        match message:
            case messages.Label(guid, text):
                self._labels[guid] = text
            case messages.Entity(guid):
                self.entities.setdefault(guid, Entity(guid))
            case messages.EventClass(guid, name):
                self._classes[guid] = _declared(self._labels, name, "label", f"event class [{guid}]")
            case messages.Event():
                self._events[message.guid] = message
            case Relationship():
                self._relate(message)

    def _relate(self, relationship: Relationship) -> None:
        link, guid, head_guid, tail, attribute = relationship
        user = f"relationship [{guid}]"
        head = _declared(self.entities, head_guid, "entity", user)
        if link == Link.LABEL:
            if not attribute:
                raise ProtocolError(f"{user} gives a label no attribute")
            key = _declared(self._labels, attribute, "label", user)
            head.attributes[key] = _declared(self._labels, tail, "label", user)
        elif link == Link.EXECUTION:
            event = _declared(self._events, tail, "event", user)
            name = _declared(self._classes, attribute, "event class", user)
            head.events.append(Event(tail, name, event.timestamp, event.thread))
        elif link == Link.RETENTION:
            other = _declared(self.entities, tail, "entity", user)
            match _declared(self._labels, attribute, "label", user):
                case "connection":
                    head.connections[guid] = other
                case "child":
                    head.children.append(other)
                case "execution_of":
                    head.executions.append(other)
                case kind:
                    raise ProtocolError(f"{user} is a retention of unknown kind {kind!r}")
        elif link != Link.DATA:
            raise ProtocolError(f"{user} has the unknown type {link}")


def _declared(known: Mapping[int, T], guid: int, kind: str, user: str) -> T:
    if guid not in known:
        raise ProtocolError(f"{user} refers to the undeclared {kind} [{guid}]")
    return known[guid]


def _file_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Error(f"cannot read the capture {path}: {error.strerror}; check the path") from None


def _byte_order(data: bytes, name: str) -> str:
    """An outgoing capture begins with the metadata and its magic number, an incoming one with an acknowledgement."""
    if not data:
        raise Error(f"{name} is empty: no tool was connected; use file-only mode (-g) to capture without one")
    for order in "<>":
        magic = struct.pack(order + "I", MAGIC)
        acknowledgement = struct.pack(order + "II", Header.ACKNOWLEDGEMENT, 0)
        metadata = not any(data[:4]) and magic.startswith(data[8:12])
        if metadata or data[:8] == acknowledgement:
            return order
    raise Error(f"{name} is not a profiling capture; give the file that --outgoing-capture-file wrote")
