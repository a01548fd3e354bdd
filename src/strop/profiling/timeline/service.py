"""The runtime's side of the protocol: its states, its answers to a tool, and what it reports."""

import itertools
import logging
import math
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack
from enum import Enum

from strop.errors import Error
from strop.profiling.timeline.counters import COUNTERS, Selection, Uid, capture_packet, counter_directory
from strop.profiling.timeline.handlers import Handlers
from strop.profiling.timeline.messages import encode_messages, message_directory, well_known_messages
from strop.profiling.timeline.network import Network
from strop.profiling.timeline.outbox import Outbox
from strop.profiling.timeline.packets import Header, Packet, ProtocolError, own_metadata
from strop.profiling.timeline.settings import Settings
from strop.profiling.timeline.transport import CaptureFile, Socket
from strop.runtime.records import BATCH, Inference, Subject

logger = logging.getLogger(__name__)

METADATA_SECONDS = 1.0
"""How long the runtime waits for an acknowledgement before it goes on, and between tries."""
SOCKET_PATIENCE_SECONDS, HANDLER_PATIENCE_SECONDS = 2.0, 10.0
_LONGEST_DELAY_SECONDS = 0.25


class State(Enum):
    """The states of a connection to a profiling tool."""

    UNINITIALISED = "Uninitialised"
    NOT_CONNECTED = "NotConnected"
    WAITING_FOR_ACK = "WaitingForAck"
    ACTIVE = "Active"


_ALLOWED_FROM = {
    State.NOT_CONNECTED: set(State),
    State.WAITING_FOR_ACK: {State.NOT_CONNECTED, State.WAITING_FOR_ACK},
    State.ACTIVE: {State.WAITING_FOR_ACK, State.ACTIVE},
}


class Service:
    """The profiling service of a runtime: it answers a tool's requests, and sends counters and timelines.

    One lock orders all that is sent, and nothing waits for a listener while holding it.

    In a forked child the service does nothing: the stream is its parent's.
    """

    def __init__(self, settings: Settings) -> None:
        self.state = State.UNINITIALISED
        self._settings, self._process = settings, os.getpid()
        self._changed = threading.Condition()
        self._networks: list[Network] = []
        self._noted: deque[tuple[Network, Inference, int]] = deque()
        self._backends: set[str] = set()
        self._counts: Counter[int] = Counter()
        self._captured: Counter[int] = Counter()
        self._selection, self._reporting, self._closed = Selection(), False, False
        self._capture_due = math.inf
        self._outboxes: list[Outbox] = []
        self._socket: Socket | None = None
        handlers = Handlers(settings.packet_handlers)
        self._open_files()
        self._enter(State.NOT_CONNECTED)
        try:
            if settings.packet_handlers:
                self._outboxes.append(Outbox("a packet handler", handlers.deliver, HANDLER_PATIENCE_SECONDS))
            handlers.connect(self)
            self._connect()
        except BaseException:
            self.close()
            raise

    def _open_files(self) -> None:
        with ExitStack() as opened:
            files: list[CaptureFile | None] = []
            for path in (self._settings.outgoing_capture, self._settings.incoming_capture):
                files.append(file := CaptureFile(path) if path else None)
                if file:
                    opened.callback(file.close)
            for file in filter(None, files):
                file.begin()
            opened.pop_all()
        self._outgoing, self._incoming = files

    def _connect(self) -> None:
        settings = self._settings
        if not settings.file_only:
            try:
                self._socket = Socket(settings.socket_name)
            except OSError as error:
                logger.warning(
                    "no profiling tool listens on the socket %s (%s), so nothing is captured; "
                    "start gatord first, or use file-only mode",
                    settings.socket_name,
                    error.strerror or error,
                )
                return
            self._outboxes.append(Outbox("the profiling tool", self._socket.send, SOCKET_PATIENCE_SECONDS))
        with self._changed:
            self._enter(State.WAITING_FOR_ACK)
            self._send(own_metadata().encode())
            _start(self._keep_time)
            if socket := self._socket:
                _start(lambda: self._listen(socket))
                self._changed.wait_for(lambda: self.state != State.WAITING_FOR_ACK, METADATA_SECONDS)
                return
            self.return_packet(Header.ACKNOWLEDGEMENT)
            if settings.counter_period_us:
                self._select(Selection.of(settings.counter_period_us, COUNTERS))

    def _enter(self, state: State) -> None:
        with self._changed:
            if self.state not in _ALLOWED_FROM[state]:
                raise ProtocolError(f"profiling cannot go from the state {self.state.value} to {state.value}")
            self.state = state
            if state == State.NOT_CONNECTED:
                self._selection, self._reporting = Selection(), False
            self._changed.notify_all()

    def _send(self, *parts: bytes, expendable: bool = False) -> None:
        if any(parts) and not self._closed:
            if self._outgoing:
                self._outgoing.write(b"".join(parts))
            for outbox, data in itertools.product(self._outboxes, filter(None, parts)):
                outbox.put(data, expendable)

    # What a tool asks for

    def _listen(self, socket: Socket) -> None:
        try:
            for packet in socket.packets():
                try:
                    self.return_packet(*packet)
                except ProtocolError as error:
                    logger.warning("a packet from the profiling tool is ignored: %s", error)
        except ProtocolError as error:
            logger.warning("the profiling tool is disconnected: %s", error)
        self._enter(State.NOT_CONNECTED)
        socket.close()

    def return_packet(self, header: int, body: bytes = b"") -> None:
        """Act on a packet from the tool. Raises ProtocolError if it is unknown, or not allowed in this state."""
        if os.getpid() != self._process:
            return
        with self._changed:
            if self._closed:
                return
            self._digest()
            if self._incoming:
                self._incoming.write(Packet(header, body).encode())
            if header == Header.ACKNOWLEDGEMENT:
                self._enter(State.ACTIVE)
                self._send(counter_directory().encode())
                self._activate_timeline()
            elif self.state == State.ACTIVE:
                self._obey(header, body)
            else:
                raise ProtocolError(f"the packet {header:#010x} is not allowed in the state {self.state.value}")

    def _obey(self, header: int, body: bytes) -> None:
        match header:
            case Header.REQUEST_COUNTER_DIRECTORY:
                self._send(counter_directory().encode() + message_directory().encode())
            case Header.PERIODIC_SELECTION:
                self._select(Selection.read(body))
            case Header.ACTIVATE_TIMELINE:
                self._activate_timeline()
            case Header.DEACTIVATE_TIMELINE:
                self._reporting = False
            case Header.PER_JOB_SELECTION:
                pass
            case _:
                raise ProtocolError(f"the packet {header:#010x} is not one that a tool may send")

    def _activate_timeline(self) -> None:
        if self._settings.timeline and not self._reporting:
            self._reporting = True
            self._send(message_directory().encode() + encode_messages(well_known_messages()))
            for network in self._networks.copy():
                self._send(network.structure(enabled=True))

    def _select(self, selection: Selection) -> None:
        self._selection = selection
        self._send(selection.packet().encode())
        self._capture()
        self._changed.notify_all()

    def _capture(self) -> None:
        self._capture_due = math.inf
        if self._selection.capturing:
            self._capture_due = time.perf_counter() + self._selection.period_us / 1e6
            self._counts[Uid.NETWORK_UNLOADS] = self._counts[Uid.NETWORK_LOADS] - len(self._networks)
            values = {uid: self._counts[uid] - self._captured[uid] for uid in self._selection.uids}
            self._captured.update(values)
            self._send(capture_packet(time.perf_counter_ns(), values).encode(), expendable=True)

    def _keep_time(self) -> None:
        """Repeat the metadata until it is acknowledged. Then capture counters, and let no inference wait for long."""
        with self._changed:
            while self.state != State.NOT_CONNECTED:
                if self.state == State.WAITING_FOR_ACK:
                    if not self._changed.wait(METADATA_SECONDS) and self.state == State.WAITING_FOR_ACK:
                        self._send(own_metadata().encode())
                else:
                    self._changed.wait(min(self._capture_due - time.perf_counter(), _LONGEST_DELAY_SECONDS))
                    self._digest()
                    if time.perf_counter() >= self._capture_due:
                        self._capture()

    # What the runtime reports

    def load(self, subject: Subject) -> Network | None:
        if os.getpid() != self._process:
            return None
        with self._changed:
            self._digest()
            network = Network(subject)
            self._networks.append(network)
            new = set(subject.backend_names) - self._backends
            self._backends |= new
            self._counts.update({Uid.NETWORK_LOADS: 1, Uid.BACKENDS_REGISTERED: len(new)})
            self._send(network.structure(self._reporting, self._settings.network_start))
            return network

    def ran(self, network: Network, inference: Inference) -> None:
        self._noted.append((network, inference, threading.get_native_id()))
        if len(self._noted) < BATCH:
            return
        if os.getpid() == self._process:
            with self._changed:
                self._digest()
        else:
            self._noted.clear()

    def _digest(self) -> None:
        """Send the inferences noted so far. Whatever else is sent or changed comes after them."""
        noted = [self._noted.popleft() for _ in range(len(self._noted))]
        self._counts[Uid.INFERENCES_RUN] += len(noted)
        for network, inference, _ in noted:
            self._send(network.new_workloads(inference, self._reporting))
        self._send(
            *(network.inference(run, thread, self._reporting) for network, run, thread in noted), expendable=True
        )

    def unload(self, network: Network) -> None:
        """Takes no lock, since the garbage collector may call it on any thread at any moment."""
        self._networks.remove(network)

    def close(self) -> None:
        """Send what is left. Raises Error if a capture file could not be written whole."""
        if os.getpid() != self._process:
            return
        with self._changed:
            if self._closed:
                return
            self._digest()
            self._counts[Uid.BACKENDS_UNREGISTERED] += len(self._backends)
            self._capture()
            self._closed = True
            self._enter(State.NOT_CONNECTED)
        for outbox in self._outboxes:
            outbox.close()
        if self._socket:
            self._socket.close()
        files = list(filter(None, (self._outgoing, self._incoming)))
        for file in files:
            file.close()
        if failures := [file.failure for file in files if file.failure]:
            raise Error("; ".join(failures))


def _start(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="strop-profiling", daemon=True).start()
