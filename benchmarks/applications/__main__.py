"""Runs five libraries, unmodified, on ONNX Runtime and on Strop's drop-in. The exit status is 1 if an answer differs.

Each job runs in a new process, and is timed from the library's import to its last answer. It needs Linux.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.applications.inputs import prepare
from benchmarks.applications.jobs import JOBS, SENTENCES

TOLERANCE = 2e-3
"""Of the root mean square of the differences, over that of ONNX Runtime's numbers."""


class Result(NamedTuple):
    engine: str
    seconds: float
    peak_mb: float
    exact: Any
    numbers: np.ndarray


def run_job(engine, name, folder, count):
    drop_in = ["-m", "strop.compat.onnxruntime"] * (engine == "strop")
    command = [sys.executable, *drop_in, "-m", "benchmarks.applications.jobs", name, folder, str(count)]
    subprocess.run(command, env=os.environ | {"STROP_CACHE_DIR": str(folder / f"cache-{name}")}, check=True)
    result = Result(*pickle.loads((folder / "result.pickle").read_bytes()))
    if result.engine != engine:
        sys.exit(f"{name} ran on {result.engine}, not on {engine}")
    return result


def difference(result, peer):
    """Infinite if the text, timestamps or lengths differ at all, or if the job found nothing."""
    if result.exact != peer.exact or not peer.exact:
        return np.inf
    return np.linalg.norm(result.numbers - peer.numbers) / np.linalg.norm(peer.numbers)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.applications", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--count", type=int, default=len(SENTENCES), help="sentences, pages or recordings in a job")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest of so many runs counts (default: 3)")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"unknown job {unknown.pop()}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    print("| Library | ONNX Runtime | Strop, first run | Strop, warm cache | Speedup | Difference |")
    print("|---|--:|--:|--:|--:|--:|", flush=True)
    errors = []
    with tempfile.TemporaryDirectory() as temporary:
        prepare(folder := Path(temporary))
        for name in args.jobs or JOBS:
            first = run_job("strop", name, folder, args.count)
            turns = [
                [run_job(e, name, folder, args.count) for e in ("onnxruntime", "strop")] for _ in range(args.repeats)
            ]
            peer, warm = (min(runs, key=lambda run: run.seconds) for runs in zip(*turns, strict=True))
            errors.append(np.max([difference(first, peer), difference(warm, peer)]))
            costs = " | ".join(f"{run.seconds:.1f} s, {run.peak_mb:.0f} MB" for run in (peer, first, warm))
            print(f"| `{name}` | {costs} | {peer.seconds / warm.seconds:.2f} | {errors[-1]:.0e} |", flush=True)
    return int(not all(error <= TOLERANCE for error in errors))


if __name__ == "__main__":
    sys.exit(main())
