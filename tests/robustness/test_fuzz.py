"""A seeded slice of the fuzzer, and proof that it sees each kind of failure."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer caps memory as Linux does")

FAULTY = """
import os, pathlib, sys
import strop
from benchmarks.fuzz import campaign, targets

def use(path):
    seed = int(path.read_bytes())
    if seed == 1: os.abort()
    if seed == 2: raise KeyError(seed)
    while seed == 3: pass
    if seed == 4: bytearray(2 * campaign.EXTRA_BYTES)
    if seed == 5: raise strop.Error
    return "ran"

campaign.CPU_SECONDS, campaign.mutated = 1, lambda target, examples, seed: (".bin", b"%d" % seed)
counts, findings = campaign.campaign(targets.Target(None, (), use, 1), [], range(7), pathlib.Path(sys.argv[1]))
print(dict(counts), {seed: finding.split()[0] for seed, finding in findings.items()})
"""


def python(*arguments):
    """In a process of its own, since the fuzzer forks."""
    command, root = [sys.executable, *map(str, arguments)], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_damaged_files_are_read_or_refused(tmp_path):
    table = python("-m", "benchmarks.fuzz", "--cases", 1200, "--generate", 10, "--keep", tmp_path)
    rows = [list(map(int, line.split()[1:])) for line in table.splitlines()[1:]]
    assert sum(cases for cases, *_ in rows) == 1200
    assert all(0 < refused < cases and findings == 0 for cases, refused, *_, findings in rows)


def test_the_fuzzer_reports_crashes_tracebacks_hangs_and_greed(tmp_path):
    expected = "{'ran': 2, 'refused': 1} {1: 'crash', 2: 'KeyError', 3: 'hang', 4: 'MemoryError'}\n"
    assert python("-c", FAULTY, tmp_path) == expected
