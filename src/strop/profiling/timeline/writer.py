"""Builds timeline messages, and hands out their GUIDs in the same order as Arm NN."""

from collections.abc import Callable

from strop.profiling.timeline.guids import static_guid
from strop.profiling.timeline.messages import Entity, Event, Label, Link, Message, Relationship


class Writer:
    """Collects timeline messages. While it is not `enabled`, only entities take GUIDs, as in Arm NN."""

    def __init__(self, take_guid: Callable[[], int], enabled: bool = True) -> None:
        self.messages: list[Message] = []
        self._take, self._enabled = take_guid, enabled

    def entity(self, guid: int | None = None) -> int:
        """Declare an entity, by default a new one."""
        guid = self._take() if guid is None else guid
        if self._enabled:
            self.messages.append(Entity(guid))
        return guid

    def type(self, entity: int, name: str) -> None:
        self._relate(Link.LABEL, entity, static_guid(name), static_guid("type"))

    def mark(self, entity: int, key: str, text: str) -> None:
        if self._enabled:
            label = Label.of(text)
            self.messages.append(label)
            self._relate(Link.LABEL, entity, label.guid, static_guid(key))

    def link(self, head: int, tail: int, kind: str) -> None:
        self._relate(Link.RETENTION, head, tail, static_guid(kind))

    def event(self, entity: int, event_class: int, timestamp: int = 0, thread: int = 0) -> None:
        if self._enabled:
            event = Event(timestamp, thread, self._take())
            self.messages.append(event)
            self._relate(Link.EXECUTION, entity, event.guid, event_class)

    def workload(self, parent: int, backend: str, guid: int | None = None) -> int:
        guid = self.entity(guid)
        self.type(guid, "workload")
        self.mark(guid, "backendId", backend)
        self.link(parent, guid, "child")
        return guid

    def _relate(self, link: Link, head: int, tail: int, attribute: int) -> None:
        if self._enabled:
            self.messages.append(Relationship(link, self._take(), head, tail, attribute))
