"""`strop profile`: where a model's time goes, and what to do about it."""

import argparse
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from strop.api.profile import profile, profile_compiled
from strop.artifact.compiled import CompiledModel
from strop.cli.inputs import add_input_arguments, read_input_sets, shaped_inputs
from strop.cli.models import add_model_arguments
from strop.cli.options import (
    add_memory_argument,
    add_remote_argument,
    add_session_arguments,
    count,
    positive,
    session_keywords,
)
from strop.cli.source import add_compiled_argument, open_source, recipe_of
from strop.cli.terminal import say
from strop.errors import Error
from strop.files import writing
from strop.profiling.report.file import profile_json, read_profile
from strop.profiling.report.page import html_page
from strop.profiling.report.perfetto import perfetto_trace
from strop.profiling.report.profile import Profile
from strop.profiling.report.terminal import report_lines

_ROWS_ON_A_TERMINAL = 25


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model = parser.add_mutually_exclusive_group(required=True)
    model.add_argument(
        "model", nargs="?", type=Path, help="a model to measure, or a saved profile (.json) to show again"
    )
    add_compiled_argument(model)
    add = parser.add_argument
    add("-I", "--iterations", type=positive, metavar="N", help="the runs to time (default: as many as fill a second)")
    add("--tuning-path", type=Path, metavar="FILE", help="use this tuning file")
    add("--no-peak", action="store_true", help="do not measure the machine's peak")
    add = parser.add_argument_group("reports").add_argument
    add("--top", type=count, metavar="N", help=f"rows to print, or 0 for all (on a terminal: {_ROWS_ON_A_TERMINAL})")
    add("--compare", type=Path, metavar="FILE.json", help="show what has changed since this saved profile")
    add("--save", type=Path, metavar="FILE.json", help="write the profile, to show or compare later")
    add("--html", type=Path, metavar="FILE", help="write a page with a timeline, a roofline plot and the table")
    add("--trace", type=Path, metavar="FILE", help="write a trace that Perfetto opens")
    add_session_arguments(parser)
    add_memory_argument(parser)
    add_remote_argument(parser)
    add_model_arguments(parser)
    add_input_arguments(parser)


def run(args: argparse.Namespace) -> int:
    args.model = args.model or Path(args.compiled)
    _check_destinations(args)
    baseline = read_profile(args.compare) if args.compare else None
    result = _saved(args) if args.model.suffix.lower() == ".json" and not args.compiled else _measured(args)
    files: list[tuple[Path | None, str, Callable[[], bytes]]] = [
        (args.save, "the profile", lambda: profile_json(result).encode()),
        (args.html, "the page", lambda: html_page(result, baseline).encode()),
        (args.trace, "the trace", lambda: perfetto_trace(result)),
    ]
    for path, noun, content in files:  # before printing, which a reader such as `head` may cut short
        if path:
            with writing(path, noun) as file:
                file.write(content())
    terminal = sys.stdout.isatty()
    top = _ROWS_ON_A_TERMINAL * terminal if args.top is None else args.top
    say(*report_lines(result, baseline, top or None, shutil.get_terminal_size().columns if terminal else None))
    return 0


def _check_destinations(args: argparse.Namespace) -> None:
    """Refuse before the measurement, and overwrite nothing that the command reads, but for the baseline."""
    taken = {Path(path).resolve() for path in (args.model, args.tuning_path, *(args.input_tensor_data or ())) if path}
    if args.save and args.save.suffix.lower() != ".json":
        raise Error(f"--save {args.save}: a profile is told from a model by its name; end that in .json")
    for flag in ("save", "html", "trace"):
        if path := getattr(args, flag):
            if path.resolve() in taken:
                raise Error(f"--{flag} {path} is a file that this command already uses; choose another name")
            if path.is_dir() or not path.parent.is_dir():
                raise Error(f"--{flag} {path} is not a file in a folder that exists; choose another path")
            taken.add(path.resolve())
        if args.compare:
            taken.add(args.compare.resolve())


def _saved(args: argparse.Namespace) -> Profile:
    if session_keywords(args) or args.iterations or args.tuning_path or args.input_tensor_data or args.remote:
        raise Error(f"{args.model} is a saved profile, which cannot be run with other options; give the model")
    return read_profile(args.model)


def _measured(args: argparse.Namespace) -> Profile:
    source, keywords = open_source(str(args.model), args), session_keywords(args) | {"tuning": args.tuning_path}
    infos = shaped_inputs(args, source.model.inputs)
    if "shapes" in keywords:
        keywords["shapes"] = [info.shape for info in infos]
    sets = read_input_sets(args, infos, source.model)
    if len(sets) > 1:
        raise Error(f"-d names {len(sets)} sets of inputs, and a profile is of one; give one file for each input")
    inputs, peaks, name = sets[0] if sets else None, not args.no_peak, args.model.name
    if isinstance(source.given, CompiledModel):
        loading = {"threads": args.number_of_threads, "memory_limit": args.memory_limit}
        shapes = keywords.get("shapes")
        return profile_compiled(source.given, loading, shapes, inputs, args.iterations, name, args.remote)
    if args.remote is not None:
        from strop.api.remote import profile_on_board

        return profile_on_board(args.remote, recipe_of(source.given, keywords), inputs, args.iterations, peaks, name)
    with source.session(**keywords) as session:
        return profile(session, inputs, runs=args.iterations, peaks=peaks, name=name)
