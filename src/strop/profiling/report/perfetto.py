"""A profile's traced runs in Perfetto's own format: protobuf `TracePacket`s that hold `TrackEvent`s."""

from collections.abc import Iterator

from strop.profiling.report.profile import Profile, StepCost
from strop.profiling.report.words import TUNED, percent

# Field numbers, by message, from Perfetto's perfetto_trace.proto.
_PACKET = 1
_TIMESTAMP, _SEQUENCE, _TRACK_EVENT, _TRACK_DESCRIPTOR = 8, 10, 11, 60
_UUID, _TRACK_NAME = 1, 2
_ANNOTATION, _TYPE, _TRACK, _EVENT_NAME = 4, 9, 11, 23
_STRING_VALUE, _ANNOTATION_NAME = 6, 10
_BEGIN, _END = 1, 2

_RUNS_TRACK = 1


def perfetto_trace(profile: Profile) -> bytes:
    """One track for the runs, and one for each backend's steps."""
    backends = dict.fromkeys(step.backend for step in profile.steps)
    tracks = {backend: uuid for uuid, backend in enumerate(backends, _RUNS_TRACK + 1)}
    named = [(_RUNS_TRACK, "Runs"), *((uuid, backend) for backend, uuid in tracks.items())]
    packets = [_field(_TRACK_DESCRIPTOR, _field(_UUID, uuid) + _field(_TRACK_NAME, name)) for uuid, name in named]
    for run in profile.traced:
        start = run.start - profile.traced[0].start
        begin, end = _slice(_RUNS_TRACK, profile.model or "run", start, start + run.seconds, {})
        packets.append(begin)
        for step, (first, last) in zip(profile.steps, run.spans, strict=True):
            packets += _slice(tracks[step.backend], step.name, start + first, start + last, _facts(profile, step))
        packets.append(end)
    return b"".join(_field(_PACKET, packet + _field(_SEQUENCE, 1)) for packet in packets)


def _facts(profile: Profile, step: StepCost) -> dict[str, str]:
    rate = profile.rate(step)
    return {
        "kernel": step.kernel,
        "layers": ", ".join(step.layers),
        "operators": ", ".join(step.operators),
        "median_rate": str(rate),
        "share_of_peak": percent(rate.share),
        "tuned": TUNED[step.tuned],
        "fallback": "; ".join(step.reasons),
    }


def _slice(track: int, name: str, start: float, end: float, facts: dict[str, str]) -> Iterator[bytes]:
    notes = (_field(_ANNOTATION_NAME, key) + _field(_STRING_VALUE, text) for key, text in facts.items() if text)
    described = _field(_EVENT_NAME, name) + b"".join(_field(_ANNOTATION, note) for note in notes)
    for seconds, event in ((start, _field(_TYPE, _BEGIN) + described), (end, _field(_TYPE, _END))):
        yield _field(_TIMESTAMP, round(seconds * 1e9)) + _field(_TRACK_EVENT, event + _field(_TRACK, track))


def _field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode(errors="backslashreplace") if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7) if value > 0x7F else bytes([max(value, 0)])
