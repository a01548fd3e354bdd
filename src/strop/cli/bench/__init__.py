"""`strop bench`: tunes models, and times them untuned and tuned."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from strop.api.debug import backends_of
from strop.api.session import Session
from strop.cli.bench.footprint import footprint_in_new_process
from strop.cli.bench.latency import compare_latency
from strop.cli.bench.results import FORMATS, Measured, Result
from strop.cli.options import add_session_arguments, positive, session_keywords
from strop.cli.progress import tune_with_bar
from strop.cli.terminal import printable
from strop.cli.tune import Budget, add_effort_arguments
from strop.importers import ModelSource, load_model

SEEDED = "The built-in MobileNetV2 has seeded random weights: its speed is real, and its answers mean nothing."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", help="model files (default: a seeded MobileNetV2, float and int8)"
    )
    parser.add_argument("--format", choices=list(FORMATS), default="table", help="how to print the results")
    parser.add_argument(
        "--iterations", type=positive, metavar="N", help="timed runs of each configuration (default: 1.5 s of them)"
    )
    parser.add_argument("--tuning-path", metavar="FILE", help="tune into this file (default: a temporary one)")
    add_effort_arguments(parser, default_level="rapid")
    add_session_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    models: dict[str, ModelSource] = {name: name for name in arguments.models} or _built_in()
    for model in models.values():
        load_model(model)
    with tempfile.TemporaryDirectory() as folder:
        results = _three_passes(models, arguments.tuning_path or Path(folder, "bench.tuning.json"), arguments)
    print(FORMATS[arguments.format](results, [] if arguments.models else [SEEDED]))
    return 0


def _built_in() -> dict[str, ModelSource]:
    from strop.importers.synthetic import mobilenet_v2

    return {f"MobileNetV2 {kind}": load_model(mobilenet_v2(kind == "int8")) for kind in ("float32", "int8")}


def _three_passes(models: dict[str, ModelSource], path: str | Path, arguments: argparse.Namespace) -> list[Result]:
    keywords = session_keywords(arguments)
    tuned: dict[str, Any] = {**keywords, "tuning": path}
    untuned = {name: value for name, value in keywords.items() if (name, value) != ("backends", "auto")}
    _note("Pass 1 of 3: generate tuning files")
    budget, reports = Budget(arguments.tuning_budget, len(models)), {}
    for name, model in models.items():
        reports[name] = tune_with_bar(model, path, arguments.tuning_level, budget=budget.next_share(), **keywords)
        _note(f"  {name}:", *(f"    {line}" for line in reports[name].lines()))
    _note("Pass 2 of 3: measure untuned")
    footprints = {name: footprint_in_new_process(model, untuned) for name, model in models.items()}
    _note("Pass 3 of 3: measure tuned, in turns with untuned")
    results = []
    for name, model in models.items():
        with Session(model, **untuned) as before, Session(model, **tuned) as after:
            times_before, times_after, speedup = compare_latency(before, after, arguments.iterations)
            device = backends_of(after)[0].identity
            results.append(
                Result(
                    name,
                    after.backends,
                    device,
                    reports[name].level,
                    reports[name].seconds,
                    Measured.of(footprints[name], times_before),
                    Measured.of(footprint_in_new_process(model, tuned), times_after),
                    speedup,
                )
            )
    return results


def _note(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr)
