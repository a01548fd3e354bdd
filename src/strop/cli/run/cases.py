"""ExecuteNetwork's test-case mode, in which each row of a CSV file is a run."""

import argparse
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from strop.api.runtime import Runtime
from strop.cli.files.cases import read_cases
from strop.cli.parser import Parser
from strop.cli.run.execution import execute
from strop.cli.run.flags import add_arguments, settle
from strop.errors import Error

_FOR_THE_WHOLE_FILE = ("test_cases", "enable_external_profiling", "outgoing_capture_file", "incoming_capture_file")


def read_rows(outer: argparse.Namespace) -> dict[int, argparse.Namespace]:
    """Each row's flags, by line. A flag in a row takes the place of the same one outside."""
    parser = Parser(prog="strop run", add_help=False)
    add_arguments(parser)
    defaults = vars(parser.parse_args([]))
    shared = vars(outer) | {"concurrent": False, "model_path": outer.model_path or outer.model}
    rows = {}
    for line, words in read_cases(outer.test_cases).items():
        with _naming(outer.test_cases, line):
            parsed = vars(parser.parse_args(["-x" if word == "-n" else word for word in words]))
            given = {name: value for name, value in parsed.items() if value != defaults[name]}
            if any(name in given for name in _FOR_THE_WHOLE_FILE):
                raise Error("-t, -a, -j and -k apply to all the rows; move them to the command line")
            rows[line] = argparse.Namespace(**shared | given)
            if parsed["model"] or parsed["model_path"]:
                rows[line].compiled = None
            rows[line].model_path = parsed["model"] or rows[line].model_path
            settle(rows[line])
    return rows


def run_rows(outer: argparse.Namespace, rows: dict[int, argparse.Namespace], runtime: Runtime) -> float:
    """Returns the time at which the last row began to shut down."""

    def run_row(line: int) -> float:
        with _naming(outer.test_cases, line):
            return execute(rows[line], runtime, time.perf_counter())

    if not outer.concurrent:
        return max(map(run_row, rows))
    with ThreadPoolExecutor(len(rows)) as pool:
        return max(pool.map(run_row, rows))


@contextmanager
def _naming(path: str, line: int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"{path}, line {line}: {error}") from None
