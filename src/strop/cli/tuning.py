"""`strop tuning`: shows and merges tuning files."""

import argparse
import itertools
from collections.abc import Iterator

from strop.cli.terminal import say
from strop.tuning.entries import Entry, Key, Tuning
from strop.tuning.file import read_tuning, update_tuning
from strop.tuning.levels import LEVELS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="show|merge")
    show = actions.add_parser("show", help="list each file's entries by device, with times before and after")
    show.add_argument("files", nargs="+", metavar="FILE")
    merge = actions.add_parser("merge", help="join files; of two entries for one kernel, the more thorough stays")
    merge.add_argument("files", nargs="+", metavar="FILE")
    merge.add_argument("-o", "--output", required=True, metavar="FILE", help="the file to make or add to")


def run(arguments: argparse.Namespace) -> int:
    tunings = {name: read_tuning(name) for name in arguments.files}
    if arguments.action == "show":
        for name, tuning in tunings.items():
            say(_summary(name, tuning), *_entry_lines(tuning), *_placement_lines(tuning))
        return 0
    joined = Tuning()
    for tuning in tunings.values():
        joined.merge(tuning)
    say(_summary(arguments.output, update_tuning(arguments.output, joined)))
    return 0


def _summary(name: str, tuning: Tuning) -> str:
    devices = {(key.backend, key.device) for key in tuning.entries}
    return f"{name}: {len(tuning.entries)} entries for {len(devices)} device(s), {len(tuning.placements)} placements"


def _entry_lines(tuning: Tuning) -> Iterator[str]:
    ordered = sorted(tuning.entries.items(), key=lambda item: (item[0][:2], -item[1].before_us))
    for (backend, device), items in itertools.groupby(ordered, lambda item: item[0][:2]):
        yield from ("", f"{backend} on {device}", " before us   after us  speedup  tried  level       kernel")
        for key, entry in items:
            yield from _described(key, entry)


def _described(key: Key, entry: Entry) -> Iterator[str]:
    times = f"{entry.before_us:10.1f} {entry.after_us:10.1f} {entry.speedup:7.2f}x"
    state = " (unfinished: tune again)" if entry.finalists or entry.visited else ""
    yield f"{times} {entry.tried:6}  {LEVELS[entry.level].name:10}  {key.family} v{key.family_version}{state}"
    yield f"    problem:  {key.problem}"
    yield f"    schedule: {' '.join(f'{name}={choice}' for name, choice in entry.schedule.items())}"


def _placement_lines(tuning: Tuning) -> Iterator[str]:
    ordered = sorted(tuning.placements.items(), key=lambda item: (item[0][:2], item[1].time_us))
    for (model, host), items in itertools.groupby(ordered, lambda item: item[0][:2]):
        yield from ("", f"Placement of model {model} on {host}")
        for place, timing in items:
            yield f"{timing.time_us / 1e3:10.3f} ms  {place.backend} on {place.device}"
