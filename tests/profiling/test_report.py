"""What is made of a profile's figures: rates, advice, comparisons, the file and the trace."""

import json

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

import strop
from strop.profiling.report.advice import advice
from strop.profiling.report.comparison import changes, verdict
from strop.profiling.report.file import profile_json, read_profile
from strop.profiling.report.page import html_page
from strop.profiling.report.perfetto import perfetto_trace
from strop.profiling.report.terminal import report_lines
from strop.profiling.report.words import summary
from strop.profiling.text import short_name
from tests.profiling.networks import HOSTILE
from tests.profiling.profiles import profile, step


@pytest.mark.parametrize(
    ("figures", "text", "share"),
    [
        ({}, "40.0 GFLOP/s", 0.4),
        ({"integer": True}, "40.0 GOP/s", 0.1),
        ({"bytes_moved": 50_000_000}, "50.0 GB/s", 0.5),
        ({"bytes_moved": 300_000_000, "seconds": 0.1}, "3.0 GB/s", 0.3),
        ({"seconds": 0.0}, "0.000 GB/s", 0),
    ],
)
def test_a_step_is_held_against_the_limit_that_bounds_it(figures, text, share):
    rate = profile(step("a", 1)).rate(step("a", 1, **figures))
    assert (str(rate), rate.share) == (text, pytest.approx(share))


@pytest.mark.parametrize(
    ("measured", "wanted"),
    [
        (profile(step("a", 1)), "Nothing stands out"),
        (profile(step("a", 99), step("b", 1, backend="CpuRef", reasons=("why",))), "Nothing stands out"),
        (
            profile(step("a", 6), step("b", 4, backend="CpuRef", reasons=("CpuAcc: it sorts",))),
            "The fallback to CpuRef costs 40% of the run, in b. The reason: CpuAcc: it sorts.",
        ),
        (profile(step("a", 1, backend="CpuRef")), "CpuRef takes 100%"),
        (profile(step("a", 1), step("b", 1, tuned=False), step("c", 2, tuned=False)), "75% of the run is in 2 untuned"),
        (profile(step("a", 1, backend="GpuAcc"), outside=3), "Transfers and launches dominate, at 75%"),
        (profile(step("a", 1), outside=1), "The call itself, outside any step, takes 50%"),
        (profile(step("a", 1), step("b", 1, operations=10**6)), "b takes 50% of the run at 1.0% of the peak"),
        (profile(step("a", 1, operations=9 * 10**7)), "int8 peak is 4.0 times as high"),
        (profile(step("a", 1), p90_seconds=0.003), "One run in ten took over 3.00 ms"),
    ],
)
def test_advice_follows_from_the_figures(measured, wanted):
    (only,) = advice(measured)
    assert wanted in only


def test_steps_that_are_fused_differently_are_compared_together():
    before = profile(step("a", 1), step("bc", 2), step("d", 3), step("e", 1), step("g", 0.5))
    after = profile(step("ab", 1), step("cd", 1), step("e", 1.25), step("f", 0.1))
    assert [
        (", ".join(change.layers), round(change.difference * 1e3, 2), change.kernels)
        for change in changes(before, after)
    ] == [
        ("a, b, c, d", -4, "CpuAcc 3 steps (tuned) -> CpuAcc 2 steps (tuned)"),
        ("g", -0.5, "CpuAcc conv (tuned) -> nothing"),
        ("e", 0.25, "CpuAcc conv (tuned)"),
        ("f", 0.1, "nothing -> CpuAcc conv (tuned)"),
    ]
    assert verdict(before, after).endswith("7.50 ms -> 3.35 ms, 2.24 times as fast")
    assert verdict(before, before).endswith("within the spread of the runs")


def test_the_terminal_gets_the_costliest_steps_as_text():
    measured = profile(step("a", 1), step([HOSTILE * 9], 3, tuned=False), step("c", 2))
    lines = list(report_lines(measured, measured, 2, 120))
    assert lines[4].split()[:10] == ["2", "3.00", "ms", "50%", "CpuAcc", "conv", "40.0", "GFLOP/s", "40%", "no"]
    assert len(lines[4]) == 120 and lines[6].startswith("... and 1 smaller")
    assert all(line.isprintable() for line in lines)


def test_a_profile_survives_its_file(tmp_path):
    measured = profile(step([HOSTILE], 1, tuned=None), step("b", 2, reasons=("why",)))
    (tmp_path / "p.json").write_text(profile_json(measured), "utf-8-sig")
    assert read_profile(tmp_path / "p.json") == measured


def test_a_damaged_file_is_refused_or_shown(tmp_path):
    document, path, refused = json.loads(profile_json(profile(step("a", 1)))), tmp_path / "p.json", 0

    def damaged(value):
        yield from (None, 0, -1, "text", [], {}, float("nan"), 10**400)
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            for other in damaged(value[key]):
                copy = value.copy()
                copy[key] = other
                yield copy

    for variant in damaged(document):
        path.write_text(json.dumps(variant))
        try:
            read = read_profile(path)
        except strop.Error as error:
            refused += str(path) in str(error)
        else:
            assert html_page(read, read) and perfetto_trace(read) and list(report_lines(read, read, None, None))
    assert refused > 300


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    (tmp_path / "p.json").write_text('{"format": "strop-profile", "version": 2}')
    with pytest.raises(strop.Error, match=r"version 2.*upgrade"):
        read_profile(tmp_path / "p.json")


def test_perfettos_schema_reads_every_byte_of_the_trace():
    data = perfetto_trace(profile(step([HOSTILE], 1), step("b", 2, backend="CpuRef", reasons=("why",)), outside=1))
    trace = Trace.FromString(data)
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == len(data)
    tracks, begun, slices = {}, {}, []
    for packet in trace.packet:
        event = packet.track_event
        assert packet.trusted_packet_sequence_id
        if packet.HasField("track_descriptor"):
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor.name
        elif event.type == TrackEvent.TYPE_SLICE_BEGIN:
            begun[event.track_uuid] = event, packet.timestamp
        else:
            assert event.type == TrackEvent.TYPE_SLICE_END
            opening, start = begun.pop(event.track_uuid)
            notes = {note.name: note.string_value for note in opening.debug_annotations}
            slices.append(
                (tracks[event.track_uuid], opening.name, start / 1e6, packet.timestamp / 1e6, notes.get("fallback"))
            )
    assert not begun and len(slices) == 6
    assert slices[3:] == [
        ("CpuAcc", short_name(HOSTILE), 8, 9, None),
        ("CpuRef", "b", 9, 11, "why"),
        ("Runs", "model", 8, 12, None),
    ]


@pytest.mark.parametrize("backend, named", [("CpuAcc", True), ("GpuAcc", False)])
def test_threads_are_named_only_where_the_processor_has_work(backend, named):
    assert ("thread" in summary(profile(step(["conv"], 1, backend=backend)))) == named
