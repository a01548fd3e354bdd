"""Local packet handlers: listeners inside the process."""

import logging
from collections.abc import Sequence
from typing import Protocol

from strop.errors import Error
from strop.profiling.timeline.packets import whole_packets

logger = logging.getLogger(__name__)


class Connection(Protocol):
    """What a packet handler uses to send a packet back to the runtime."""

    def return_packet(self, header: int, body: bytes = b"") -> None:
        """Act on a packet as if a tool had sent it."""


class PacketHandler(Protocol):
    """An object in this process that receives the packets that the runtime sends.

    It may also have `headers`, the only header words that it wants, and a method `set_connection(connection)`.
    """

    def handle_packet(self, header: int, body: bytes) -> None: ...


class Handlers:
    """A runtime's packet handlers. Those that want every packet get each first. One that raises is dropped."""

    def __init__(self, handlers: Sequence[PacketHandler]) -> None:
        for handler in handlers:
            if not callable(getattr(handler, "handle_packet", None)):
                raise Error(f"a packet handler needs a method handle_packet(header, body), which {handler!r} lacks")
        wishes = [(handler, frozenset(getattr(handler, "headers", ()))) for handler in handlers]
        self._wishes = sorted(wishes, key=lambda wish: bool(wish[1]))

    def connect(self, connection: Connection) -> None:
        for handler, _ in self._wishes:
            if hasattr(handler, "set_connection"):
                handler.set_connection(connection)

    def deliver(self, data: bytes) -> None:
        for header, body in whole_packets(data):
            for handler, headers in self._wishes:
                try:
                    if not headers or header in headers:
                        handler.handle_packet(header, body)
                except Exception as error:
                    logger.warning("the packet handler %s raised %r, and is dropped", type(handler).__name__, error)
                    self._wishes = [wish for wish in self._wishes if wish[0] is not handler]
