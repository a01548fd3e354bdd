"""Arm NN's text report. As there, the headings say ms and the numbers are microseconds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from strop.profiling.events import Event
from strop.profiling.text import printable


def text_report(loading: Sequence[Event], inferences: Sequence[Event]) -> str:
    lines = [*_tables([*loading, *inferences]), "", "***", "*** Per Inference Stats", "***", ""]
    for number, inference in enumerate(inferences):
        lines += [f"> Begin Inference: {number}", "", *_tables([inference]), "", f"> End Inference: {number}"]
    return "".join(f"{line}\n" for line in lines)


def _tables(roots: Sequence[Event]) -> Iterator[str]:
    durations = defaultdict(list)
    yield "Event Sequence - Name | Duration (ms) | Start (ms) | Stop (ms) | Device"
    for event in (event for root in sorted(roots, key=lambda root: root.start) for event in root.walk()):
        name, duration = printable(event.name), (event.end - event.start) / 1e3
        durations[name].append(duration)
        yield f"{name:>50} {duration:20.6f}{event.start / 1e3:20.6f}{event.end / 1e3:20.6f}{event.backend:>20}"
    yield ""
    yield "Event Stats - Name | Avg (ms) | Min (ms) | Max (ms) | Total (ms) | Count"
    for name, times in sorted(durations.items()):
        total, count = sum(times), len(times)
        yield f"\t{name:>50} {total / count:9g} {min(times):9g} {max(times):9g} {total:9g} {count:9d}"
    yield ""
