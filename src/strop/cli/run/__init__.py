"""`strop run`: runs a model, with the flags of Arm NN's ExecuteNetwork."""

import argparse
import time

from strop.cli.profiling_options import open_runtime
from strop.cli.run.cases import read_rows, run_rows
from strop.cli.run.execution import execute
from strop.cli.run.flags import add_arguments, settle
from strop.cli.run.report import Report, time_line

__all__ = ["add_arguments", "run"]


def run(arguments: argparse.Namespace) -> int:
    began = time.perf_counter()
    rows = read_rows(arguments) if arguments.test_cases else None
    if rows is None:
        settle(arguments)
    with open_runtime(arguments) as runtime:
        ended = execute(arguments, runtime, began) if rows is None else run_rows(arguments, rows, runtime)
    Report(arguments).log(time_line("Shutdown time", time.perf_counter() - ended))
    return 0
