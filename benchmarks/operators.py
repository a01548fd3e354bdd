"""Each operator by itself on one thread, beside ONNX Runtime or LiteRT, NumPy in to NumPy out. Lists the worst.

python -m benchmarks.operators [PATTERN...] [--cpu-time] [--seconds S] [--worst N] [--device cpu:avx2]
"""

import argparse
import fnmatch
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import strop
from benchmarks.operator_cases import onnx_cases, tflite_cases
from benchmarks.peers import litert, onnx_runtime
from strop.importers.onnx.operators import LOWERINGS
from strop.importers.tflite import model as tflite
from tests.support.contract import assert_meets_contract
from tests.support.onnx_models import oracle
from tests.support.tflite_writer import run_litert

CASES = onnx_cases.CASES | tflite_cases.CASES
RANDOM = ("RandomUniformLike", "RandomNormalLike", "Bernoulli", "Multinomial")
"""Only the types of their outputs are checked."""
HELD_TO_CPUREF = ("QLinear", "DynamicQuantize", "MatMulNBits", "LOCAL_RESPONSE")
"""ONNX Runtime rounds these in its own way, and LiteRT's reference for the last drops a channel of the window."""
_BLOCKS = 5


@dataclass(frozen=True)
class Result:
    name: str
    ours: float
    peers: float
    backends: str

    @property
    def ratio(self):
        return self.peers / self.ours

    def __str__(self):
        return f"{self.name:48}{self.ours * 1e6:10.1f}{self.peers * 1e6:10.1f}{self.ratio:8.2f}x  {self.backends}"


def check(name, model, inputs, outputs):
    if any(kind in name for kind in HELD_TO_CPUREF):
        expected = strop.Session(model, ["CpuRef"]).run(inputs)
    elif name in tflite_cases.CASES:
        expected = run_litert(model, inputs)
    else:
        expected = oracle(model)(inputs)
    if name in RANDOM:
        outputs, expected = ([*map(np.zeros_like, arrays)] for arrays in (outputs, expected))
    assert_meets_contract(outputs, expected)


def median_times(runs, clock, seconds):
    """The functions take turns. A sample is as many calls as the clock needs to be accurate."""
    times = [[] for _ in runs]
    for _ in range(_BLOCKS):
        for run, samples in zip(runs, times, strict=True):
            start = clock()
            run()
            calls, end = int(2e-4 / max(clock() - start, 1e-6)) + 1, clock() + seconds / _BLOCKS
            while (start := clock()) < end:
                for _ in range(calls):
                    run()
                samples.append((clock() - start) / calls)
    return [*map(statistics.median, times)]


def measure(name, folder, clock, seconds, device=None):
    model, inputs = CASES[name]()
    (path := Path(folder) / "model").write_bytes(model)
    peer = (litert if name in tflite_cases.CASES else onnx_runtime)(path, inputs, 1)
    with strop.Session(model, ["CpuAcc", "CpuRef"], threads=1, device=device) as session:
        check(name, model, inputs, session.run(inputs))
        ours, peers = median_times([lambda: session.run(inputs), lambda: peer(inputs)], clock, seconds)
        return Result(name, ours, peers, " ".join(sorted({step.backend for step in session.steps} - {"CpuAcc"})))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="operators or cases, such as TopK or 'Reduce*'")
    parser.add_argument("--cpu-time", action="store_true", help="leave out time spent waiting, for a loaded machine")
    parser.add_argument("--seconds", type=float, default=0.2, help="to time each engine for, on each case")
    parser.add_argument("--worst", type=int, default=15, help="how many cases to list at the end")
    parser.add_argument("--device", help="a forced target, such as cpu:avx2")
    parser.add_argument("--missing", action="store_true", help="list the operators that have no case, and stop")
    arguments = parser.parse_args()
    if arguments.missing:
        return print(*sorted({*LOWERINGS, *tflite.LOWERINGS} - {name.split()[0] for name in CASES}), sep="\n")
    names = [name for name in CASES if any(fnmatch.filter([name, name.split()[0]], p) for p in arguments.patterns)]
    if not names:
        parser.error("no case has such a name")
    clock, results, failed = time.thread_time if arguments.cpu_time else time.perf_counter, [], []
    print(f"{'Times in microseconds':48}{'Strop':>10}{'peer':>10}{'speed':>9}  other backends")
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            try:
                results.append(measure(name, folder, clock, arguments.seconds, arguments.device))
            except Exception as error:
                failed.append(name)
                print(f"{name:48}FAILED: {' '.join(str(error).split())[:200]}", flush=True)
            else:
                print(results[-1], flush=True)
    if results:
        mean = statistics.geometric_mean(result.ratio for result in results)
        print(f"\nGeometric mean of {len(results)}: {mean:.2f}x. The worst:")
        print(*sorted(results, key=lambda result: result.ratio)[: arguments.worst], sep="\n")
    return f"Failed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
