"""What starting and deploying cost, beside LiteRT and ONNX Runtime. Every figure comes from new processes, on Linux.

python -m benchmarks.startup [ROW...] [--baseline FOLDER] [--repeats 5]

The rows are load, answer, warm, cold, c, shared and steady. FOLDER holds an earlier release's package `strop`, such as
the `src` of a checkout. The rows cold and steady compare with it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np

import strop
from benchmarks.speed_set import SPEED_SET, load_case
from strop.runtime.files import read_compiled

MOBILENETS = {"float": "mobilenet_v2_seeded", "int8": "mobilenet_v2_224_i8"}
DETECTOR = "fastestdet_f32"
CORES = sorted(os.sched_getaffinity(0))

# Each program imports its runtime, and then defines `open_model`, which gives a function that runs the model.
PROGRAMS = {
    "load": """
from strop import load
def open_model():
    return load(path, threads=threads).run
""",
    "Session": """
from strop import Session
def open_model():
    return Session(path, threads=threads, shapes=[x.shape for x in inputs], cache=cache).run
""",
    "LiteRT": """
from ai_edge_litert.interpreter import Interpreter
from benchmarks.peers import litert
def open_model():
    return litert(path, inputs, threads)
""",
    "ONNX Runtime": """
from benchmarks.peers import onnx_runtime
import onnxruntime
def open_model():
    return onnx_runtime(path, inputs, threads)
""",
}
PREAMBLE = """
import json, os, sys, time
path, arrays, threads, cache, cores, seconds = json.loads(sys.argv[1])
os.sched_setaffinity(0, cores)
import numpy
inputs = [numpy.load(name) for name in arrays]
"""
MEASURING = """
began = time.perf_counter()
run = open_model()
opened = time.perf_counter()
run(inputs)
answered, times = time.monotonic(), []
peak = int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024
while time.monotonic() < answered + seconds:
    start = time.perf_counter()
    run(inputs)
    times.append(time.perf_counter() - start)
times = times[len(times) // 4 :] or [0]
figures = {"open": opened - began, "answered": answered, "peak": peak}
print(json.dumps(figures | {"mean": sum(times) / len(times), "median": sorted(times)[len(times) // 2]}))
"""
BUSY_HALF_THE_TIME = """
import os, sys, time
os.sched_setaffinity(0, [int(sys.argv[1])])
while True:
    end = time.process_time() + 0.005
    while time.process_time() < end:
        pass
    time.sleep(max(0.01 - (time.monotonic() % 0.01), 0))
"""


class Subject:
    """One model, with the files that the measured processes read."""

    def __init__(self, name, folder, arguments, twins=True):
        self.case, self.arguments = load_case(name, twins), arguments
        self.folder = Path(tempfile.mkdtemp(dir=folder))

    @cached_property
    def compiled(self):
        strop.compile(self.case.path, path := self.folder / "model.strop", threads=2, shapes=self.case.shapes)
        return path

    @property
    def peers(self):
        return ["ONNX Runtime", *["LiteRT"] * bool(self.case.twin)] if self.case.path.suffix == ".onnx" else ["LiteRT"]

    def once(self, program, cores=CORES[:2], threads=None, seconds=0, cold=False, baseline=False):
        """The figures of one new process. `answer` is the time from starting it to its first result."""
        path, inputs = self.compiled if program == "load" else self.case.path, self.case.inputs
        if program == "LiteRT" and self.case.twin:
            path, inputs = self.case.twin, [np.ascontiguousarray(x.transpose(0, 2, 3, 1)) for x in inputs]
        arrays = [str(self.folder / f"{number}.npy") for number in range(len(inputs))]
        for name, array in zip(arrays, inputs, strict=True):
            np.save(name, array)
        cache = tempfile.mkdtemp(dir=self.folder) if cold else str(self.folder / f"cache-{baseline}")
        settings = json.dumps([str(path), arrays, threads or len(cores), cache, cores, seconds])
        environment = os.environ | ({"PYTHONPATH": self.arguments.baseline} if baseline else {})
        command, began = [sys.executable, "-c", PREAMBLE + PROGRAMS[program] + MEASURING, settings], time.monotonic()
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{program} failed on {self.case.name}:\n{done.stderr}")
        figures = json.loads(done.stdout)
        return figures | {"answer": figures["answered"] - began}

    def medians(self, contestants):
        """For each name, the median of each figure. The contestants take turns, after a round that fills the caches."""
        rounds = [
            {name: self.once(**how) for name, how in contestants.items()} for _ in range(self.arguments.repeats + 1)
        ]
        return {
            name: {figure: statistics.median(each[name][figure] for each in rounds[1:]) for figure in figures}
            for name, figures in rounds[0].items()
        }

    def beside_peers(self, program):
        return self.medians({"Strop": {"program": program}} | {peer: {"program": peer} for peer in self.peers})


def _listed(found, figure, scale, unit):
    return ", ".join(f"{name} {figures[figure] * scale:.0f} {unit}" for name, figures in found.items())


def load(subject):
    found = subject.beside_peers("load")
    yield f"strop.load: {_listed(found, 'open', 1e3, 'ms')} (target 20 ms)", found["Strop"]["open"] <= 0.020


def answer(subject):
    found = subject.beside_peers("load")
    for title, figure, scale, unit in (("time", "answer", 1e3, "ms"), ("peak memory", "peak", 1e-6, "MB")):
        met = found["Strop"][figure] <= min(found[peer][figure] for peer in subject.peers)
        yield f"new process to first answer, {title}: {_listed(found, figure, scale, unit)} (target: the least)", met


def warm(subject):
    found = subject.beside_peers("Session")
    yield f"Session, warm cache: {_listed(found, 'open', 1e3, 'ms')} (target 30 ms)", found["Strop"]["open"] <= 0.030


def cold(subject):
    contestants = {"Strop": {"program": "Session", "cold": True}}
    if subject.arguments.baseline:
        contestants["baseline"] = contestants["Strop"] | {"baseline": True}
    found = subject.medians(contestants)
    met = found["Strop"]["open"] <= found["baseline"]["open"] / 2 if "baseline" in found else None
    yield f"Session, empty cache, two cores: {_listed(found, 'open', 1e3, 'ms')} (target: half the baseline)", met
    if len(CORES) > 2:
        found, count = subject.medians({"Strop": contestants["Strop"] | {"cores": CORES[:16]}}), len(CORES[:16])
        met = found["Strop"]["open"] <= 1 if count == 16 else None
        yield f"Session, empty cache, {count} cores: {_listed(found, 'open', 1e3, 'ms')} (target 1 s on 16)", met


def c(subject):
    for device in (None, "cpu:dotprod"):
        keywords = {"device": device, "shapes": subject.case.shapes}
        strop.compile(subject.case.path, subject.folder, format="c", **keywords)
        strop.compile(subject.case.path, file := subject.folder / "same.strop", **keywords)
        code = read_compiled(file).builds[0].regions[0].program.partitions[0].code
        weights = sum(constant.array.nbytes for constant in set(code.constants.values()))
        size = (subject.folder / "model.o").stat().st_size - weights
        yield f"C object without weights, cpu:{code.platform.name}: {size / 1e3:.0f} KB (target 300 KB)", size <= 300e3


@contextmanager
def _half_taken(core):
    with subprocess.Popen([sys.executable, "-c", BUSY_HALF_THE_TIME, str(core)]) as process:
        try:
            yield
        finally:
            process.kill()


def shared(subject):
    """By the mean time of a run, since a median would hide the runs that wait for the other process."""
    programs = {"Strop": "load"} | {peer: peer for peer in subject.peers}
    contestants = {
        (name, threads): {"program": program, "cores": CORES[:threads], "seconds": 1}
        for name, program in programs.items()
        for threads in (1, 2)
    }
    with _half_taken(CORES[1]):
        found = subject.medians(contestants)
    gains = {name: found[name, 1]["mean"] / found[name, 2]["mean"] for name in programs}
    listed = ", ".join(f"{name} {gain:.2f}x" for name, gain in gains.items())
    yield f"two threads over one, with the second core half taken: {listed} (target 1.3x)", gains["Strop"] >= 1.3


def steady(subjects):
    """Untuned, on one thread and on two. A loss of 2% in the mean is within the noise."""
    speedups = []
    for subject in subjects:
        contestants = {
            (baseline, threads): {"program": "Session", "cores": CORES[:threads], "seconds": 0.5, "baseline": baseline}
            for threads in (1, 2)
            for baseline in (False, True)
        }
        found = subject.medians(contestants)
        speedups += [found[True, threads]["median"] / found[False, threads]["median"] for threads in (1, 2)]
        print(f"  {subject.case.name}: {speedups[-2]:.2f}x on one thread, {speedups[-1]:.2f}x on two", flush=True)
    mean = statistics.geometric_mean(speedups)
    return f"steady speed over the baseline's, geometric mean: {mean:.3f}x (target: no loss)", mean >= 0.98


ROWS = {row.__name__: row for row in (load, answer, warm, cold, c, shared, steady)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW")
    parser.add_argument("--baseline", metavar="FOLDER", type=os.path.abspath)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--models", nargs="+", default=SPEED_SET, help="for the row steady (default: the speed set)")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    if arguments.baseline and not Path(arguments.baseline, "strop").is_dir():
        parser.error(f"{arguments.baseline} does not hold the package strop")
    verdicts = []

    def report(line, met):
        verdicts.append(met)
        print(line + {True: "", False: "  MISSED", None: "  (not judged)"}[met], flush=True)

    with tempfile.TemporaryDirectory() as folder:
        subjects = {f"MobileNetV2 {kind}": Subject(name, folder, arguments) for kind, name in MOBILENETS.items()}
        for name in arguments.rows or ROWS:
            if name == "steady" and arguments.baseline:
                report(*steady(Subject(model, folder, arguments, twins=False) for model in arguments.models))
            elif name == "steady":
                report("steady speed needs --baseline", None)
            else:
                more = {"FastestDet": Subject(DETECTOR, folder, arguments)} if name == "answer" else {}
                for title, subject in (subjects | more).items():
                    for line, met in ROWS[name](subject):
                        report(f"{title}: {line}", met)
    return int(False in verdicts)


if __name__ == "__main__":
    sys.exit(main())
