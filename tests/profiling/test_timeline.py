"""External profiling without a socket, against captures of the real Arm NN."""

import os
import socket
import struct
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import strop
from strop.profiling.timeline import messages
from strop.profiling.timeline.guids import static_guid
from strop.profiling.timeline.packets import Cursor, Header, Packet, stream_metadata, whole_packets
from tests.profiling.networks import HOSTILE, NINES, RAMP, chain, multi, sqrt


@pytest.fixture(autouse=True)
def no_socket_and_fresh_guids(monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("file-only mode opened a socket"))
    strop.Runtime.reset_guids()


def file_only(**options):
    return strop.Runtime(**{"external_profiling": True, "timeline": True, "file_only": True, **options})


class Tool(strop.Timeline):
    def set_connection(self, connection):
        self.send = connection.return_packet


def without_volatile_fields(capture):
    """The same bytes with one process, thread and time."""
    packets = []
    for header, body in whole_packets(capture):
        if header == Header.STREAM_METADATA:
            process, *_, name, table = struct.unpack_from("<6I", body, 12)
            assert body == stream_metadata(process, body[name : table - 1].decode()).body
            body = b""
        elif header == Header.MESSAGES:
            decoded = list(messages.read_messages(Cursor(body)))
            assert b"".join(message.encode() for message in decoded) == body
            process = [m.guid for m in decoded if isinstance(m, messages.Label) and m.text.isdecimal()]
            for i, message in enumerate(decoded):
                if isinstance(message, messages.Event):
                    decoded[i] = message._replace(timestamp=0, thread=0)
                elif isinstance(message, messages.Label) and message.guid in process:
                    decoded[i] = messages.Label(0, "")
                elif isinstance(message, messages.Relationship) and message.tail in process:
                    decoded[i] = message._replace(tail=0)
            body = b"".join(message.encode() for message in decoded)
        packets.append(Packet(header, body).encode())
    return b"".join(packets)


def test_the_default_numbering_is_the_early_one(golden):
    timeline = strop.Timeline()
    with file_only(packet_handlers=[timeline]) as runtime:
        assert (runtime.load(sqrt(), ["CpuRef"]).run(NINES)[0] == 3).all()
    assert timeline.errors == []
    assert timeline.description() == (golden / "timeline_sqrt_early.model.txt").read_text()
    assert len(timeline.description().splitlines()) == 34


@pytest.mark.parametrize(
    ("name", "network", "inputs"),
    [
        ("sqrt", sqrt, [NINES]),
        ("chain", lambda: chain(*(f"sqrt{i}" for i in range(20))), [NINES]),
        ("multi", lambda: multi("<Unnamed>"), [RAMP, RAMP]),
    ],
)
def test_captures_equal_the_golden_ones(golden, tmp_path, monkeypatch, name, network, inputs):
    monkeypatch.setattr(os, "getpid", lambda: 7669)  # as long as theirs, so that packets split where theirs do
    ours, incoming = tmp_path / "out.bin", tmp_path / "in.bin"
    with file_only(outgoing_capture=ours, incoming_capture=incoming, network_start=True) as runtime:
        session = runtime.load(network(), ["CpuRef"])
        for array in inputs:
            session.run(array)
    theirs = (golden / f"timeline_{name}.bin").read_bytes()
    assert without_volatile_fields(ours.read_bytes()) == without_volatile_fields(theirs)
    assert incoming.read_bytes() == (golden / "timeline_sqrt.incoming.bin").read_bytes().removesuffix(bytes(8))


def test_reactivation_equals_the_golden_capture(golden, tmp_path):
    tool = Tool()
    with file_only(outgoing_capture=tmp_path / "out", packet_handlers=[tool], network_start=True) as runtime:
        session = runtime.load(sqrt(), ["CpuRef"])
        for command in (Header.DEACTIVATE_TIMELINE, Header.ACTIVATE_TIMELINE, Header.PER_JOB_SELECTION):
            session.run(NINES)
            tool.send(command)
    theirs = (golden / "timeline_reactivate.bin").read_bytes()
    assert without_volatile_fields((tmp_path / "out").read_bytes()) == without_volatile_fields(theirs)


def test_counter_commands_get_the_golden_answers(golden, tmp_path):
    tool = Tool()
    with file_only(timeline=False, outgoing_capture=tmp_path / "out", packet_handlers=[tool]) as runtime:
        session = runtime.load(sqrt(), ["CpuRef"])
        for header, body in list(whole_packets((golden / "counters.incoming.bin").read_bytes()))[1:-1]:
            tool.send(header, body)
            session.run(NINES)
    ours, theirs = (list(whole_packets(path.read_bytes())) for path in (tmp_path / "out", golden / "counters.bin"))
    assert ours[1:5] == theirs[1:5] and ours[-1] == theirs[-1]
    assert ours[5].body[8:-4] == theirs[5].body[8:-4]
    assert tool.samples[0].values["Inferences run"] == 1


def test_a_period_captures_every_counter_in_file_only_mode(tmp_path):
    class Waiter:
        headers = (Header.PERIODIC_CAPTURE,)
        captures = threading.Semaphore(0)

        def handle_packet(self, header, body):
            assert header == Header.PERIODIC_CAPTURE
            self.captures.release()

    with file_only(outgoing_capture=tmp_path / "out", counter_period_us=150, packet_handlers=[Waiter()]) as runtime:
        session = runtime.load(sqrt(), ["CpuRef"])
        for _ in range(4):
            session.run(NINES)
            assert Waiter.captures.acquire(timeout=100)
    timeline = strop.Timeline.read(tmp_path / "out")
    assert sum((Counter(sample.values) for sample in timeline.samples), Counter()) == {
        "Network loads": 1,
        "Network unloads": 1,
        "Backends registered": 1,
        "Backends unregistered": 1,
        "Inferences run": 4,
    }


def of_type(timeline, name):
    return [entity for entity in timeline.entities.values() if entity.attributes["type"] == name]


def test_a_fused_step_is_one_workload_under_each_of_its_layers(backends):
    timeline = strop.Timeline()
    with file_only(packet_handlers=[timeline]) as runtime:
        session = runtime.load(chain("first", "second"), backends)
        session.run(NINES)
        steps = session.steps
    layers = {entity.attributes["name"]: entity for entity in of_type(timeline, "layer")}
    assert timeline.errors == []
    assert (layers["first"].children == layers["second"].children) == (len(steps) == 1)
    assert layers["first"].children[0].attributes["backendId"] == backends[0]
    (inference,) = of_type(timeline, "inference")
    inner = [event for execution in inference.children for event in execution.events]
    times = [event.timestamp for event in (inference.events[0], *inner, inference.events[1])]
    assert times == sorted(times) and len(inner) == 2 * (len(steps) + 2)
    assert {event.thread for event in inner} == {threading.get_native_id()}


def test_threads_and_new_shapes_give_a_sound_stream():
    timeline = strop.Timeline()
    with file_only(packet_handlers=[timeline]) as runtime, ThreadPoolExecutor(4) as pool:
        session = runtime.load(chain("root", free_axes=[0]), ["CpuRef"])
        list(pool.map(session.run, [np.ones((1 + i % 20, 1, 4, 4), np.float32) for i in range(100)]))
    assert timeline.errors == []
    assert [len(inference.children) for inference in of_type(timeline, "inference")] == [3] * 100


def test_any_layer_name_is_escaped():
    timeline = strop.Timeline()
    with file_only(packet_handlers=[timeline]) as runtime:
        runtime.load(chain(HOSTILE, "層" * 5000), ["CpuRef"]).run(NINES)
    _, hostile, long, _ = (layer.attributes["name"] for layer in of_type(timeline, "layer"))
    assert timeline.errors == []
    assert hostile.encode("ascii").decode("unicode_escape") == HOSTILE
    assert long.startswith(r"\u5c64\u5c64")


def test_static_guids_are_arm_nns():
    assert static_guid("name") == 0x909D3EEBF6BFCD62
    assert static_guid("workload") == 0xD9F0B6A9AF97C96E
    assert static_guid("workload_execution") == 0x8D2AC15CCAA455B3


def test_a_handler_that_raises_harms_no_other(caplog):
    class Broken:
        def handle_packet(self, header, body):
            raise ValueError("broken")

    timeline = strop.Timeline()
    with file_only(packet_handlers=[Broken(), timeline]) as runtime:
        runtime.load(sqrt(), ["CpuRef"]).run(NINES)
    assert len(timeline.description().splitlines()) == 34
    assert caplog.text.count("Broken raised") == 1


def test_commands_out_of_turn_are_refused():
    class Eager(Tool):
        def set_connection(self, connection):
            connection.return_packet(Header.PERIODIC_SELECTION)

    with pytest.raises(strop.Error, match="not allowed in the state NotConnected"):
        file_only(packet_handlers=[Eager()])
    with file_only(packet_handlers=[tool := Tool()]) as runtime:
        assert runtime.profiling_state == "Active"
        with pytest.raises(strop.Error, match="not one that a tool may send"):
            tool.send(Header.MESSAGES)
    assert runtime.profiling_state == "NotConnected"


def test_a_refused_option_leaves_an_old_capture_whole(tmp_path):
    old = tmp_path / "old.bin"
    old.write_bytes(b"precious")
    for options, message in [
        ({"incoming_capture": tmp_path / "missing" / "in.bin"}, "cannot write the capture"),
        ({"incoming_capture": old}, "a file of its own"),
        ({"counter_period_us": -1}, "counter period"),
        ({"socket_name": "x" * 200}, "1 to 107 bytes"),
        ({"packet_handlers": [object()]}, "handle_packet"),
        ({"external_profiling": False}, "external_profiling=True"),
    ]:
        with pytest.raises(strop.Error, match=message):
            file_only(outgoing_capture=old, **options)
        assert old.read_bytes() == b"precious"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_spares_the_run_and_is_reported_at_close():
    runtime = file_only(outgoing_capture="/dev/full")
    assert (runtime.load(sqrt(), ["CpuRef"]).run(NINES)[0] == 3).all()
    with pytest.raises(strop.Error, match="incomplete: No space"):
        runtime.close()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_leaves_the_capture_alone(tmp_path):
    with file_only(outgoing_capture=tmp_path / "out") as runtime:
        session = runtime.load(sqrt(), ["CpuRef"])
        if not (child := os.fork()):
            try:
                session.run(NINES)
                runtime.close()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        session.run(NINES)
    assert len(of_type(strop.Timeline.read(tmp_path / "out"), "inference")) == 1


def test_closing_a_runtime_closes_its_sessions():
    with strop.Runtime() as runtime:
        session = strop.Session(sqrt(), ["CpuRef"])
        assert runtime.load(session) is session
    with pytest.raises(strop.Error, match="session is closed"):
        session.run(NINES)
    with pytest.raises(strop.Error, match="runtime is closed"):
        runtime.load(sqrt())
