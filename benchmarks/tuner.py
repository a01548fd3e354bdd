"""The tuner against its targets: time, quality, repeatability, no slowdown and a kept budget.

python -m benchmarks.tuner [levels repeats slower budget] [--models ...] [--backend CpuAcc] [--threads 2]

Run it on a quiet machine: all of it takes over an hour. The exit status is 1 if a target is missed.
"""

import argparse
import functools
import sys
import tempfile
import time
from pathlib import Path

import strop
from benchmarks.speed_set import SPEED_SET, load_case
from strop.tuning.race import block_stopwatch, ratio, take_turns

MOBILENETS = ("mobilenet_v2_seeded", "mobilenet_v2_224_i8")
SECONDS = {"CpuAcc": {"rapid": 5, "normal": 25, "exhaustive": 600}, "GpuAcc": {"normal": 120}}
BLOCKS = 60


class Trial:
    """One model. Each tuning starts from an empty file and an empty kernel cache, and is made only once."""

    def __init__(self, name, folder, arguments):
        self.case, self.backend = load_case(name, twins=False), arguments.backend
        self.folder = folder / self.case.name
        self.folder.mkdir()
        self.keywords = {
            "backends": [arguments.backend, "CpuRef"],
            "threads": arguments.threads,
            "device": arguments.device,
            "shapes": self.case.shapes,
        }
        self.tuned = functools.cache(self._tuned)

    def _tuned(self, level, repeat, budget=None):
        path = self.folder / f"{level}-{repeat}-{budget}.json"
        start = time.perf_counter()
        report = strop.tune(self.case.path, path, level, budget=budget, cache=False, **self.keywords)
        return path, time.perf_counter() - start, report

    def relative_times(self, paths):
        """Each tuning's time over the untuned one, from alternating blocks."""
        sessions = {path: strop.Session(self.case.path, tuning=path, **self.keywords) for path in (None, *paths)}
        runs = {path: functools.partial(session.run, self.case.inputs) for path, session in sessions.items()}
        times = take_turns({path: block_stopwatch(run) for path, run in runs.items()}, BLOCKS)
        return [ratio(times[path], times[None]).median for path in paths]


def levels(trial):
    tunings = {level: trial.tuned(level, 0) for level in ("rapid", "normal", "exhaustive")}
    times = dict(zip(tunings, trial.relative_times([path for path, _, _ in tunings.values()]), strict=True))
    for level, (_, seconds, report) in tunings.items():
        line = f"{level}: {seconds:.1f} s, {report.candidates} candidates, {1 / times[level]:.3f}x as fast as untuned"
        yield line, seconds <= SECONDS[trial.backend].get(level, seconds)
    behind = times["normal"] / times["exhaustive"] - 1
    yield f"normal against exhaustive: {behind:+.1%}", behind <= 0.03


def repeats(trial):
    times = trial.relative_times([trial.tuned("normal", repeat)[0] for repeat in range(5)])
    spread = max(times) / min(times) - 1
    yield f"five normal tunings are within {spread:.1%} of each other", spread <= 0.03


def slower(trial):
    (relative,) = trial.relative_times([trial.tuned("normal", 0)[0]])
    yield f"tuned takes {relative:.3f} of the untuned time", relative <= 1.02


def budget(trial):
    for seconds in (3, 10, 30):
        taken = trial.tuned("exhaustive", 0, seconds)[1]
        yield f"a budget of {seconds} s took {taken:.1f} s", abs(taken / seconds - 1) <= 0.1


MEASUREMENTS = {function.__name__: function for function in (levels, repeats, budget, slower)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(MEASUREMENTS), help=", ".join(MEASUREMENTS))
    parser.add_argument("--models", nargs="+", help="default: MobileNetV2 float and int8; the speed set for 'slower'")
    parser.add_argument("--backend", choices=list(SECONDS), default="CpuAcc")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--device")
    arguments = parser.parse_args()
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        trial_of = functools.cache(lambda model: Trial(model, Path(folder), arguments))
        for name in arguments.names:
            for trial in map(trial_of, arguments.models or (SPEED_SET if name == "slower" else MOBILENETS)):
                for line, met in MEASUREMENTS[name](trial):
                    print(f"{trial.case.name}: {line}{'' if met else '  MISSED'}", flush=True)
                    missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
