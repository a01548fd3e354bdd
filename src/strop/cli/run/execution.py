"""One run of a model, from its file to the last timing line."""

import argparse
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from strop import __version__
from strop.api.dot import as_dot
from strop.api.inputs import implied_shapes
from strop.api.runtime import Runtime
from strop.api.session import Session
from strop.cli.files.tensors import type_name
from strop.cli.inputs import read_input_sets, shaped_inputs
from strop.cli.models import open_model
from strop.cli.options import session_keywords
from strop.cli.profiling_options import print_profile, watch
from strop.cli.run.comparison import Comparisons
from strop.cli.run.flags import warn_of_legacy
from strop.cli.run.iterations import iterate
from strop.cli.run.outputs import Outputs
from strop.cli.run.report import Report, time_line
from strop.cli.source import open_source
from strop.cli.terminal import say
from strop.errors import Error
from strop.files import writing
from strop.ir.model import Model
from strop.ir.spelling import spelt
from strop.ir.types import Array, TensorInfo
from strop.tuning.levels import level_named

logger = logging.getLogger(__name__)


def execute(args: argparse.Namespace, runtime: Runtime, began: float) -> float:
    """Refuses what it can before any timing line is printed. Returns the time at which shutting down began."""
    level = level_named(args.tuning_level or 0)
    parsing_began = time.perf_counter()
    source = open_source(args.model_path, args)
    model = source.model
    parsing = time.perf_counter() - parsing_began
    model.check()
    infos = shaped_inputs(args, model.inputs)
    report = Report(args)
    sets = read_input_sets(args, infos, model, report.note) or [_zeros(infos)]
    if report.answer_first:  # each picture gets its answer
        args.iterations = max(args.iterations, len(sets))
    outputs, comparisons = Outputs(args, model, report), Comparisons(args, source)
    if args.reuse_buffers and max(len(sets), outputs.sets) > 1:
        raise Error("-R takes one set of input files and one of output files; drop -R, or the other sets")
    keywords: dict[str, Any] = session_keywords(args) | {"shapes": [array.shape for array in sets[0]]}
    if args.serialize_to_armnn:
        from strop.cli.run.serializing import serialize_to_armnn

        serialize_to_armnn(args.model_path, open_model(args.model_path, args), keywords)
        return time.perf_counter()
    tuning_lines = _tune(args, model, keywords, sets[0]) if level.number else []

    loading_began = time.perf_counter()
    cached = None if args.save_cached_network else args.cached_network_filepath
    with source.session(tuning=args.tuning_path, cached_network=cached, **keywords) as session:
        watch(args, runtime, session)
        optimizing, compiling = _spent(session, "bind", "simplify"), _spent(session, "compile")
        starting = parsing_began - began + time.perf_counter() - loading_began - optimizing - compiling
        _warn(args, len(sets))
        report.log(
            f"Info: Strop v{__version__}",
            time_line("Initialization time", starting),
            time_line("Network parsing time", parsing),
        )
        report.note(*tuning_lines)
        if session.tuning:
            report.log(f"Info: Using tuning params: {args.tuning_path}")
            report.note(f"Info: {session.tuning}")
        report.log(time_line("Optimization time", optimizing), time_line("Network loading time", compiling))
        report.log(*_network_info(session))
        if report.answer_first:
            report.note(time_line("Loading time", parsing + time.perf_counter() - loading_began))
        slowest = iterate(args, session, sets, outputs, comparisons, report)
        print_profile(args, session)
        _leave_files(args, session)
        shutdown_began = time.perf_counter()
    if 0 < args.threshold_time < slowest * 1e3:
        raise Error("Elapsed inference time is greater than provided threshold time.")
    return shutdown_began


def _zeros(infos: Sequence[TensorInfo]) -> list[Array]:
    return [np.zeros(shape, info.dtype) for info, shape in zip(infos, implied_shapes(infos), strict=True)]


def _tune(args: argparse.Namespace, model: Model, keywords: dict[str, Any], arrays: list[Array]) -> list[str]:
    from strop.cli.progress import tune_with_bar

    inputs = arrays if args.input_tensor_data or model.static_inputs else None  # zeros would time too well
    keywords = {name: value for name, value in keywords.items() if name != "memory_limit"}
    report = tune_with_bar(
        model, args.tuning_path, args.tuning_level, budget=args.tuning_budget, inputs=inputs, **keywords
    )
    return [*(f"Info: {line}" for line in report.lines()), time_line("Tuning time", report.seconds)]


def _spent(session: Session, *names: str) -> float:
    return sum(phase.end - phase.start for phase in session.engine.watch.phases if phase.name in names) / 1e9


def _warn(args: argparse.Namespace, sets: int) -> None:
    warn_of_legacy(args)
    if not args.input_tensor_data:
        logger.warning("No input files provided, input tensors will be filled with 0s.")
        logger.warning("The input data was generated, note that the output will not be useful.")
    if sets > args.iterations:
        logger.warning("only %d of the %d input sets will run; give --iterations %d", args.iterations, sets, sets)


def _network_info(session: Session) -> list[str]:
    inputs, outputs = (map(_tensor_line, infos) for infos in (session.inputs, session.outputs))
    return ["===== Network Info =====", "Inputs in order:", *inputs, "Outputs in order:", *outputs, ""]


def _tensor_line(info: TensorInfo) -> str:
    line, q = f"{info.name}, {spelt(info.shape)}, {type_name(info.dtype)}", info.quantization
    if q is None or info.dtype.kind == "f":
        return line
    scales = "scales: " + "".join(f"{scale:g}, " for scale in q.scales) if len(q.scales) > 1 else f"scale: {q.scale:g}"
    return f"{line} Quantization Offset: {q.zero_point} Quantization {scales}"


def _leave_files(args: argparse.Namespace, session: Session) -> None:
    """After the runs, since a model whose shapes depend on values is compiled in full only by then."""
    for layer in session.kept_in_float32:
        say(f"Info: Layer {layer} overflows half precision, and was kept in float32")
    if args.save_cached_network:
        session.save_cached_network(args.cached_network_filepath)
        say(f"Info: Compiled kernels written to {args.cached_network_filepath}")
    if args.visualize_optimized_model:
        path = Path(args.model_path).with_suffix(".dot")
        if path == Path(args.model_path):
            raise Error(f"-v would write over the model {path}; rename it")
        with writing(path, "the graph") as file:
            file.write(as_dot(session).encode())
        say(f"Info: Optimized graph written to {path}")
