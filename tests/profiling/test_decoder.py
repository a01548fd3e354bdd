import random

import pytest

import strop
from strop.cli.main import main
from strop.profiling.timeline.messages import Entity, Label, Link, Relationship, encode_messages
from strop.profiling.timeline.packets import stream_metadata
from tests.profiling.networks import NINES, sqrt


@pytest.fixture
def capture(tmp_path):
    path = tmp_path / "capture.bin"
    options = {"timeline": True, "file_only": True, "counter_period_us": 10**9, "outgoing_capture": path}
    with strop.Runtime(external_profiling=True, **options) as runtime:
        runtime.load(sqrt(), ["CpuRef"]).run(NINES)
    return path


def test_every_golden_capture_decodes(golden, capsys):
    described = 0
    for path in golden.glob("*.bin"):
        assert strop.Timeline.read(path).errors == [], path
        assert main(["timeline", str(path)]) == 0
        printed = capsys.readouterr().out
        if (model := path.with_suffix(".model.txt")).exists():
            assert printed == model.read_text()
            described += 1
    assert described == 2
    samples = strop.Timeline.read(golden / "counters.bin").samples
    assert (len(samples), sum(sample.values["Inferences run"] for sample in samples)) == (14, 3)


def test_a_truncated_capture_gives_what_is_whole(capture, capsys):
    capture.write_bytes(capture.read_bytes()[:-500])
    assert main(["timeline", str(capture)]) == 1
    printed, errors = capsys.readouterr()
    assert "name = normalization" in printed and "type = inference" in printed
    assert "truncated" in errors and len(errors.splitlines()) == 1


def test_a_cut_anywhere_is_the_only_error(capture):
    data, entities = capture.read_bytes(), 0
    for size in range(1, len(data), 7):
        timeline = strop.Timeline.read(data[:size])
        assert len(timeline.errors) == timeline.truncated and len(timeline.entities) >= entities
        entities = len(timeline.entities)
    assert entities == 11


def test_damage_is_listed_and_never_raised(capture):
    data, dice, found = capture.read_bytes(), random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(data)
        for _ in range(3):
            damaged[dice.randrange(12, len(data))] = dice.randrange(256)
        timeline = strop.Timeline.read(bytes(damaged))
        assert "\x1b" not in timeline.description()
        found += bool(timeline.errors)
    assert found > 100


def test_the_model_lists_each_broken_reference():
    odd = Label.of("odd")
    broken = [
        (Link.LABEL, 2, 9, odd.guid, odd.guid),
        (Link.LABEL, 3, 1, odd.guid, 0),
        (Link.RETENTION, 4, 1, 1, odd.guid),
    ]
    messages = [Entity(1), odd, *(Relationship(*fields) for fields in broken), Relationship(Link.EXECUTION, 5, 1, 7, 0)]
    assert strop.Timeline.read(stream_metadata(1, "test").encode() + encode_messages(messages)).errors == [
        "relationship [2] refers to the undeclared entity [9]",
        "relationship [3] gives a label no attribute",
        "relationship [4] is a retention of unknown kind 'odd'",
        "relationship [5] refers to the undeclared event [7]",
    ]


def test_counters_are_printed_with_their_totals(capture, capsys):
    assert main(["timeline", str(capture), "--counters"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].endswith("Backends unregistered 1, Inferences run 1")


@pytest.mark.parametrize(("content", "message"), [(None, "cannot read"), (b"", "is empty"), (b"{}", "not a profiling")])
def test_other_files_are_refused(tmp_path, capsys, content, message):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    assert main(["timeline", str(tmp_path / "file")]) == 1
    assert message in capsys.readouterr().err
