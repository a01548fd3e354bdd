"""`strop tune`: tunes models into one file."""

import argparse
import time
from pathlib import Path

from strop.cli.inputs import add_input_arguments, read_input_sets, shaped_inputs
from strop.cli.models import add_model_arguments, open_model
from strop.cli.options import add_remote_argument, add_session_arguments, seconds, session_keywords
from strop.cli.progress import tune_with_bar
from strop.cli.terminal import say
from strop.errors import Error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="TFLite, ONNX or Arm NN model files")
    parser.add_argument(
        "-o",
        "--tuning-path",
        metavar="FILE",
        help="the tuning file to make or add to (default, for one model: its name with .tuning.json, in this folder)",
    )
    add_effort_arguments(parser, default_level="normal")
    add_remote_argument(parser)
    add_input_arguments(parser)
    add_model_arguments(parser)
    add_session_arguments(parser)


def add_effort_arguments(parser: argparse.ArgumentParser, default_level: str) -> None:
    parser.add_argument(
        "--tuning-level",
        "--level",
        default=default_level,
        metavar="LEVEL",
        help=f"rapid, normal or exhaustive, or 1 to 3; 0 only reads the file (default: {default_level})",
    )
    parser.add_argument(
        "--tuning-budget", "--budget", type=seconds, metavar="SECONDS", help="stop tuning after this long in all"
    )


def run(arguments: argparse.Namespace) -> int:
    budget = Budget(arguments.tuning_budget, len(arguments.models))

    if not arguments.tuning_path and len(arguments.models) > 1:
        raise Error("several models need one file to tune into; name it with --tuning-path")
    path = arguments.tuning_path or f"{Path(arguments.models[0]).stem}.tuning.json"
    models = [open_model(name, arguments) for name in arguments.models]
    for name, model in zip(arguments.models, models, strict=True):
        keywords = session_keywords(arguments) | {"remote": arguments.remote}
        infos = shaped_inputs(arguments, model.inputs)
        if "shapes" in keywords:
            keywords["shapes"] = [info.shape for info in infos]
        keywords["inputs"] = next(iter(read_input_sets(arguments, infos, model)), None)
        report = tune_with_bar(model, path, arguments.tuning_level, budget=budget.next_share(), **keywords)
        say(f"{name}:", *(f"  {line}" for line in report.lines()))
    say(f"Tuning file: {path}")
    return 0


class Budget:
    """Divides a tuning budget among several models. Time that one leaves unused goes to those after it."""

    def __init__(self, total: float | None, models: int) -> None:
        self._end, self._models = total and time.monotonic() + total, models

    def next_share(self) -> float | None:
        self._models -= 1
        return self._end and max((self._end - time.monotonic()) / (self._models + 1), 1e-3)
