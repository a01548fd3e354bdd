"""The gatord connection, against a mock server under a private name."""

import socket
import struct
import sys
import threading
import time
import uuid

import pytest

import strop
from strop.profiling.timeline import outbox, service
from strop.profiling.timeline.packets import FRAME, Header, Packet
from strop.profiling.timeline.transport import GATORD, socket_address
from tests.profiling.networks import NINES, sqrt

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has abstract sockets")
PATIENCE = 100


class Gatord:
    def __init__(self):
        self.name = f"strop-test-{uuid.uuid4().hex}"
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(f"\0{self.name}".encode().ljust(108, b"\0"))
        self.listener.listen()
        self.received = b""

    def start(self, acknowledge=True, **options):
        runtime = strop.Runtime(external_profiling=True, timeline=True, socket_name=self.name, **options)
        self.peer, _ = self.listener.accept()
        self.peer.settimeout(PATIENCE)
        self.stream = self.peer.makefile("rb")
        self.expect(Header.STREAM_METADATA)
        if acknowledge:
            self.send(Header.ACKNOWLEDGEMENT)
            self.expect(Header.MESSAGES)
        return runtime

    def send(self, header, body=b""):
        self.peer.sendall(Packet(header, body).encode())

    def expect(self, wanted):
        while True:
            header, length = FRAME.unpack(self.stream.read(FRAME.size))
            body = self.stream.read(length)
            self.received += Packet(header, body).encode()
            if header == wanted:
                return body

    def rest(self):
        self.received += self.stream.read()
        return strop.Timeline.read(self.received)

    def leave(self):
        self.stream.close()
        self.peer.close()


@pytest.fixture
def gatord(monkeypatch):
    monkeypatch.setattr(service, "METADATA_SECONDS", 0.02)
    mock = Gatord()
    with mock.listener:
        yield mock
        mock.leave()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def inferences(timeline):
    return sum(entity.attributes["type"] == "inference" for entity in timeline.entities.values())


def test_the_default_address_is_padded_as_gatords_is():
    assert socket_address(GATORD) == b"\0gatord_namespace" + bytes(91)


def test_a_whole_conversation_is_also_captured(gatord, tmp_path):
    selection = struct.pack("<I3H", 100, 4, 99, 0)
    with gatord.start(outgoing_capture=tmp_path / "out", incoming_capture=tmp_path / "in") as runtime:
        assert runtime.profiling_state == "Active"
        gatord.send(Header.PERIODIC_SELECTION, selection)
        assert gatord.expect(Header.PERIODIC_SELECTION) == struct.pack("<I2H", 10_000, 0, 4)
        runtime.load(sqrt(), ["CpuRef"]).run(NINES)
        gatord.expect(Header.PERIODIC_CAPTURE)
    timeline = gatord.rest()
    assert timeline.errors == [] and inferences(timeline) == 1
    assert sum(sample.values["Inferences run"] for sample in timeline.samples) == 1
    assert (tmp_path / "out").read_bytes() == gatord.received
    sent = [Packet(Header.ACKNOWLEDGEMENT), Packet(Header.PERIODIC_SELECTION, selection)]
    assert (tmp_path / "in").read_bytes() == b"".join(packet.encode() for packet in sent)


def test_a_late_tool_is_told_of_the_networks_already_loaded(gatord):
    with gatord.start(acknowledge=False) as runtime:
        session = runtime.load(sqrt(), ["CpuRef"])
        session.run(NINES)
        gatord.expect(Header.STREAM_METADATA)
        assert runtime.profiling_state == "WaitingForAck"
        gatord.send(Header.ACKNOWLEDGEMENT)
        gatord.expect(Header.MESSAGES)
        session.run(NINES)
        while not inferences(strop.Timeline.read(gatord.received)):  # it arrives with the runtime still open
            gatord.expect(Header.MESSAGES)
    timeline = gatord.rest()
    assert timeline.errors == [] and inferences(timeline) == 1


def test_a_tool_that_stops_reading_misses_whole_inferences(gatord, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "LIMIT_BYTES", 20_000)
    monkeypatch.setattr(service, "SOCKET_PATIENCE_SECONDS", PATIENCE)
    with gatord.start() as runtime:
        session = runtime.load(sqrt(), ["CpuRef"])
        for _ in range(3000):
            session.run(NINES)
        reader = threading.Thread(target=gatord.rest)
        reader.start()
    reader.join()
    timeline = strop.Timeline.read(gatord.received)
    assert timeline.errors == [] and 0 < inferences(timeline) < 1000
    assert f"missed {3000 - inferences(timeline)} inferences" in caplog.text


def test_closing_does_not_wait_for_ever(gatord, monkeypatch, caplog):
    monkeypatch.setattr(service, "SOCKET_PATIENCE_SECONDS", 0.05)
    before = set(threading.enumerate())
    with gatord.start() as runtime:
        session = runtime.load(sqrt(), ["CpuRef"])
        for _ in range(1000):
            session.run(NINES)
    assert "too slow to wait for" in caplog.text
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_a_tool_that_only_asks_is_dropped(gatord, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "LIMIT_BYTES", 20_000)
    with gatord.start():
        gatord.peer.sendall(Packet(Header.REQUEST_COUNTER_DIRECTORY).encode() * 2000)
        wait_until(lambda: "has stopped reading" in caplog.text)


def test_runs_go_on_after_the_tool_has_vanished(gatord):
    with gatord.start() as runtime:
        session = runtime.load(sqrt(), ["CpuRef"])
        gatord.leave()
        assert all((session.run(NINES)[0] == 3).all() for _ in range(100))
        wait_until(lambda: runtime.profiling_state == "NotConnected")


def test_bad_packets_are_warnings(gatord, caplog):
    with gatord.start() as runtime:
        gatord.send(0x12345678)
        gatord.send(Header.PERIODIC_SELECTION, b"\1")
        gatord.send(Header.REQUEST_COUNTER_DIRECTORY)
        gatord.expect(Header.COUNTER_DIRECTORY)
        assert caplog.text.count("is ignored") == 2
        gatord.peer.sendall(FRAME.pack(Header.PERIODIC_SELECTION, 2**31))
        wait_until(lambda: runtime.profiling_state == "NotConnected")
        assert "a packet of 2147483648 bytes" in caplog.text


def test_no_listener_is_a_warning(caplog):
    with strop.Runtime(external_profiling=True, socket_name=f"strop-test-{uuid.uuid4().hex}") as runtime:
        assert runtime.profiling_state == "NotConnected"
        assert (runtime.load(sqrt(), ["CpuRef"]).run(NINES)[0] == 3).all()
    assert "no profiling tool listens" in caplog.text
