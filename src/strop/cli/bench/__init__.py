"""`strop bench`: tunes models, and times them untuned and tuned. A compiled file is timed as it is."""

import argparse
import operator
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from strop.api.debug import backends_of
from strop.api.inputs import checked_shapes
from strop.api.session import Session, load
from strop.cli.bench.footprint import footprint_in_new_process
from strop.cli.bench.latency import compare_latency, latency
from strop.cli.bench.machine import Staging, open_machine
from strop.cli.bench.results import FORMATS, CompiledResult, Measured, Result
from strop.cli.options import (
    add_memory_argument,
    add_remote_argument,
    add_session_arguments,
    positive,
    session_keywords,
)
from strop.cli.progress import tune_with_bar
from strop.cli.source import add_compiled_argument, compiled_interface, open_compiled_file
from strop.cli.terminal import printable
from strop.cli.tune import Budget, add_effort_arguments
from strop.errors import Error
from strop.importers import ModelSource, load_model
from strop.remote.link import running
from strop.runtime.cpu.host import processor_id
from strop.runtime.files import best_build
from strop.tuning.race import Ratio

SEEDED = "The built-in MobileNetV2 has seeded random weights: its speed is real, and its answers mean nothing."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", help="model files (default: a seeded MobileNetV2, float and int8)"
    )
    add_compiled_argument(parser)
    parser.add_argument("--format", choices=list(FORMATS), default="table", help="how to print the results")
    parser.add_argument(
        "--iterations", type=positive, metavar="N", help="timed runs of each configuration (default: 1.5 s of them)"
    )
    parser.add_argument("--tuning-path", metavar="FILE", help="tune into this file (default: a temporary one)")
    add_effort_arguments(parser, default_level="rapid")
    add_remote_argument(parser)
    add_memory_argument(parser)
    add_session_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.compiled:
        if arguments.models:
            raise Error("give models or --compiled, not both")
        print(FORMATS[arguments.format]([_compiled(arguments)], []))
        return 0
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
    keywords, remote = session_keywords(arguments), arguments.remote
    tuned: dict[str, Any] = {**keywords, "tuning": path}
    untuned = {name: value for name, value in keywords.items() if (name, value) != ("backends", "auto")}
    tuning = {name: value for name, value in keywords.items() if name != "memory_limit"} | {"remote": remote}
    _note("Pass 1 of 3: generate tuning files")
    budget, reports = Budget(arguments.tuning_budget, len(models)), {}
    for name, model in models.items():
        reports[name] = tune_with_bar(model, path, arguments.tuning_level, budget=budget.next_share(), **tuning)
        _note(f"  {name}:", *(f"    {line}" for line in reports[name].lines()))
    with open_machine(next(iter(models.values())), untuned, remote) as machine:
        _note("Pass 2 of 3: measure untuned")
        openers = {name: machine.opener(model, untuned) for name, model in models.items()}
        footprints = {name: footprint_in_new_process(opener, None, remote) for name, opener in openers.items()}
        _note("Pass 3 of 3: measure tuned, in turns with untuned")
        results = []
        for name, model in models.items():
            open_tuned, report = machine.opener(model, tuned), reports[name]
            times, backends, device = machine.runner.call(_race, openers[name], open_tuned, arguments.iterations)
            before = Measured.of(footprints[name], times[0])
            after = Measured.of(footprint_in_new_process(open_tuned, None, remote), times[1])
            results.append(
                Result(
                    name,
                    backends,
                    report.board or device,
                    report.level,
                    report.seconds,
                    before,
                    after,
                    times[2],
                    remote is not None,
                )
            )
    return results


def _race(
    open_before: Callable[[], Session], open_after: Callable[[], Session], iterations: int | None
) -> tuple[tuple[list[float], list[float], Ratio], list[str], str]:
    """What `compare_latency` gives, then the backends in use, and the first one's device if it is known."""
    with open_before() as before, open_after() as after:
        times = compare_latency(before, after, iterations)
        return times, after.backends, next((backend.identity for backend in backends_of(after)), "")


def _compiled(arguments: argparse.Namespace) -> CompiledResult:
    compiled, remote, path = open_compiled_file(arguments), arguments.remote, arguments.compiled
    shapes = arguments.input_tensor_shape and checked_shapes(
        compiled_interface(compiled).inputs, arguments.input_tensor_shape
    )
    with running(remote) as runner:
        staging = None if remote is None else runner.keep(Staging)
        file = staging.write(compiled) if staging else path
        opener = partial(load, file, arguments.number_of_threads, memory_limit=arguments.memory_limit)
        session = runner.keep(opener)
        seconds = runner.call(latency, session, shapes, arguments.iterations)
        backends, threads = runner.call(operator.attrgetter("backends", "threads"), session)
        platform = runner.call(best_build, [replace(build, regions=()) for build in compiled.builds]).platform
        device = ", ".join([runner.call(processor_id), *([platform.name] if platform else []), f"threads {threads}"])
        return CompiledResult(
            path, backends, device, Measured.of(footprint_in_new_process(opener, shapes, remote), seconds)
        )


def _note(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr)
