"""What it costs to keep sizes open: a size's first run against its tenth, and one program against one for each size.

python -m benchmarks.open_sizes [--threads 1]
"""

import argparse
import statistics
import time

import numpy as np

import strop
from benchmarks.cpu import alternate
from benchmarks.speed_set import load_case

SIZES = {
    "minilm_128": [(1, length) for length in (24, 61, 9, 128, 45)],
    "minilm_128_dynamic": [(1, length) for length in (24, 61, 9, 128, 45)],
    "yunet_dynamic_f32": [(1, 3, *sides) for sides in ((320, 320), (480, 640), (160, 224), (736, 1280), (352, 544))],
}
"""The first of a model's sizes compiles it."""


def seconds(session, inputs):
    start = time.perf_counter()
    session.run(inputs)
    return time.perf_counter() - start


def measure(name, threads):
    """For each later size: its first run over its tenth, and the open program's time over the exact one's."""
    case = load_case(name)
    first, *later = ([np.resize(array, shape) for array in case.inputs] for shape in SIZES[name])
    session = strop.Session(case.path, threads=threads)
    session.run(first)
    novelty = [(times := [seconds(session, inputs) for _ in range(10)])[0] / times[-1] for inputs in later]
    openness = []
    for inputs in later:
        exact = strop.Session(case.path, threads=threads, shapes=[array.shape for array in inputs])
        times = alternate({each: lambda s=each, x=inputs: s.run(x) for each in (session, exact)}, 5, 0.05)
        openness.append(times[session] / times[exact])
    return novelty, openness


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    print("| Model | First run over tenth: median, worst | Open over exact: median, worst |")
    for name in SIZES:
        cells = (f"{statistics.median(ratios):.2f}, {max(ratios):.2f}" for ratios in measure(name, threads))
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
