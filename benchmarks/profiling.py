"""What profiling costs on MobileNetV2, and how much of a run the steps' times explain.

    python -m benchmarks.profiling [--threads 1 2] [--seconds 7]

Exits with 1 if a target is missed. One session runs in each mode in turn, so that drift and the placement of its
memory touch all modes alike. A cost is the median of the rounds' ratios, plus the work that is done in batches.
"""

import argparse
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import strop
from strop.api.inputs import checked_inputs
from strop.importers.synthetic import mobilenet_v2
from strop.runtime.records import BATCH

MOST_WHEN_OFF, MOST_WHEN_ON, MOST_UNEXPLAINED = 0.005, 0.03, 0.05


def costs(session, image, runtime, seconds):
    """The time of a run with none of profiling's code, and what it adds when off, with events and with a timeline."""
    watch, (program,) = session.engine.watch, session.engine.programs
    runtime.load(session)
    (reporter,) = watch.observers
    whole = partial(session.run, image)
    modes = [
        ((), lambda: program.run(checked_inputs(session.inputs, image))),
        ((), whole),
        ((session.profiler,), whole),
        ((reporter,), whole),
    ]
    rounds, deadline, random = [], time.perf_counter() + seconds, np.random.default_rng(0)
    while time.perf_counter() < deadline:
        rounds.append(np.zeros(len(modes)))
        for mode in random.permutation(len(modes)):
            watch.observers, run = modes[mode]
            start = time.perf_counter()
            run()
            rounds[-1][mode] = time.perf_counter() - start
    bare, *others = np.array(rounds).T
    usual = np.median(bare)
    off, events, timeline = (np.median(times / bare) - 1 for times in others)
    events += digest_seconds(session, session.profiler, whole) / usual
    timeline += digest_seconds(session, reporter, whole) / usual
    quartiles = np.percentile(others[0] / bare, [25, 75])
    noise = 2 * (quartiles[1] - quartiles[0]) / len(bare) ** 0.5  # about two standard errors of a median
    return usual, noise, off, events, timeline


def digest_seconds(session, observer, run):
    """What an observer spends on a run besides its usual cost. It does this work in batches, which medians miss."""
    inferences, times = [], []
    session.engine.watch.observers = (SimpleNamespace(ran=inferences.append),)
    for _ in range(5):
        for _ in range(BATCH):
            run()
        start = time.perf_counter()
        while inferences:
            observer.ran(inferences.pop(0))
        times.append((time.perf_counter() - start) / BATCH)
    session.engine.watch.observers = (observer,)
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=7, help="for each row")
    args = parser.parse_args()
    print("model    threads   run ms   noise      off   events  timeline   steps/run")
    missed = False
    for name, threads in ((name, threads) for name in ("float32", "int8") for threads in args.threads):
        session = strop.Session(mobilenet_v2(name == "int8"), threads=threads)
        (info,) = session.inputs
        image = np.random.default_rng(0).uniform(-100, 100, info.shape).astype(info.dtype)
        profile = strop.profile(session, image, peaks=False)
        explained = 1 - profile.outside_seconds / profile.seconds
        with tempfile.TemporaryDirectory() as folder:
            options = {"timeline": True, "file_only": True, "outgoing_capture": Path(folder, "capture.bin")}
            with strop.Runtime(external_profiling=True, **options) as runtime:
                bare, noise, off, events, timeline = costs(session, image, runtime, args.seconds)
        met = (
            off < max(noise, MOST_WHEN_OFF)
            and max(events, timeline) < MOST_WHEN_ON
            and abs(1 - explained) < MOST_UNEXPLAINED
        )
        missed |= not met
        figures = f"{bare * 1e3:8.2f} {noise:7.1%} {off:+8.1%} {events:+8.1%} {timeline:+9.1%} {explained:11.1%}"
        print(f"{name:8} {threads:7} {figures}{'' if met else '  MISSED'}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
