"""`strop timeline`: print what a profiling capture describes."""

import argparse
import sys
from collections import Counter

from strop.cli.terminal import printable, say
from strop.profiling.timeline.decoder import Timeline

_ERRORS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("capture", help="a file written by 'strop run -a -g -j FILE', or by Arm NN")
    parser.add_argument("--counters", action="store_true", help="print the periodic counter samples instead")


def run(args: argparse.Namespace) -> int:
    """Whatever is whole is printed. A capture with errors, or a cut one, then gives status 1."""
    timeline = Timeline.read(args.capture)
    if args.counters:
        _print_samples(timeline)
    elif timeline.entities:
        sys.stdout.write(timeline.description())
    elif not timeline.errors:
        cure = "print its counters with --counters" if timeline.samples else "record with --timeline-profiling and -j"
        print(f"Warning: the capture describes no network; {cure}", file=sys.stderr)
    sys.stdout.flush()
    errors = timeline.errors
    if len(errors) > _ERRORS_SHOWN:  # the last one tells of a truncation
        errors = [*errors[: _ERRORS_SHOWN - 1], f"and {len(errors) - _ERRORS_SHOWN} more, then:", errors[-1]]
    for error in errors:
        print(f"Error: {printable(error)}", file=sys.stderr)
    return int(bool(errors))


def _print_samples(timeline: Timeline) -> None:
    totals: Counter[str] = Counter()
    for sample in timeline.samples:
        totals.update(sample.values)
        say(f"{(sample.timestamp - timeline.samples[0].timestamp) / 1e6:10.3f} ms  {_listed(sample.values)}")
    say(f"{'total':>13}  {_listed(totals)}" if totals else "The capture holds no counters; record with -g and -u.")


def _listed(values: dict[str, int]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())
