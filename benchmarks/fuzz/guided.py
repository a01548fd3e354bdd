"""Fuzzes the hand-written readers with Atheris, which keeps and changes further each file that reaches new code.

The exit status is 1 if there are findings, whose files are kept.
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.fuzz.campaign import CPU_SECONDS
from benchmarks.fuzz.readers import READERS

CASES_PER_PROCESS = 25_000
"""The processes of one reader share their corpus. Short ones keep every core busy until the end."""


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz.guided", description=__doc__)
    parser.add_argument("readers", nargs="*", metavar="READER", help=f"of {', '.join(READERS)} (default: all)")
    parser.add_argument("--cases", type=int, default=1_000_000, help="in all (default: %(default)s)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes at a time (default: %(default)s)")
    parser.add_argument("--examples", type=Path, metavar="FOLDER", help="more files to begin with; see harvest.py")
    parser.add_argument("--keep", type=Path, default=Path("build/fuzz"), metavar="FOLDER", help="corpus and findings")
    args = parser.parse_args()
    chosen = {name: READERS[name] for name in args.readers or READERS}
    (args.keep / "findings").mkdir(parents=True, exist_ok=True)
    batches = []
    for name, reader in chosen.items():
        _begin_corpus(name, args.keep / name, args.examples)
        cases = args.cases * reader.share / sum(each.share for each in chosen.values())
        count = math.ceil(cases / CASES_PER_PROCESS)
        batches += [(turn, name, math.ceil(cases / count)) for turn in range(count)]
    batches.sort()
    with ThreadPoolExecutor(args.jobs) as pool:
        done = list(pool.map(lambda batch: _fuzz(*batch[1:], args.keep), batches))
        reached = list(pool.map(lambda name: _reached(name, args.keep / name), chosen))
    findings = sorted((args.keep / "findings").iterdir())
    _row("", "cases", "corpus", "findings", "reader", "package")
    for name, shares in zip(chosen, reached, strict=True):
        cases = sum(count for (_, owner, _), count in zip(batches, done, strict=True) if owner == name)
        found = sum(path.name.startswith(name) for path in findings)
        _row(name, cases, len(os.listdir(args.keep / name)), found, *shares)
    for path in findings:
        print(f"  {path}")
    return int(bool(findings))


def _begin_corpus(name, corpus, examples):
    """A corpus that an earlier run left is continued."""
    if not corpus.exists():
        from benchmarks.fuzz.targets import TARGETS  # the generators need LiteRT and ONNX Runtime

        with tempfile.TemporaryDirectory() as folder:
            generated = TARGETS[name].examples(100, Path(folder))
        corpus.mkdir()
        for number, (_, data) in enumerate(generated):
            (corpus / f"generated-{number}").write_bytes(data)
    for path in examples.glob(f"*.{name}") if examples else ():
        (corpus / path.name).write_bytes(path.read_bytes())


def _fuzz(name, cases, keep):
    """How many cases one process ran. libFuzzer keeps a file that crashes or hangs, and stops there."""
    flags = [f"-runs={cases}", f"-timeout={CPU_SECONDS}", f"-artifact_prefix={keep}/findings/{name}-"]
    flags += ["-max_len=16384", "-print_final_stats=1", f"-report_slow_units={CPU_SECONDS}", keep / name]
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "benchmarks.fuzz.worker", name, keep, *flags]
        log = subprocess.run(command, capture_output=True, env=os.environ | {"TMPDIR": scratch}).stderr
    if not (ran := re.search(rb"number_of_executed_units: *(\d+)", log)):
        sys.exit(log.decode(errors="replace")[-2000:])
    print(f"{name}: {int(ran[1])} more cases", file=sys.stderr)
    return int(ran[1])


def _reached(name, corpus):
    command = [sys.executable, "-m", "benchmarks.fuzz.replay", name, corpus]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


def _row(name, *cells):
    print(f"{name:8}" + "".join(f"{cell:>10}" for cell in cells))


if __name__ == "__main__":
    sys.exit(main())
