import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from strop.backends.cpu.target import runnable_targets
from strop.ir.types import I8, TensorType
from strop.ops.interpreter import evaluate
from strop.ops.window import Window
from strop.runtime import cpus
from strop.runtime.cpu.pool import POOLS
from tests.cpu.cases import Case
from tests.cpu.conformance import backend_for
from tests.support.contract import random_array


def compiled(threads):
    case = Case(0)
    y = case.b.input(TensorType(I8, (1, 20, 20, 16)))
    for _ in range(4):
        y = case.convolve(y, 16, Window.valid((3, 3)))
    graph, inputs = case.b.finish([y]), [random_array(case.rng, I8, (1, 20, 20, 16))]
    backend = backend_for(next(iter(runnable_targets())), threads)
    executable = backend.compile(graph, lambda problem, space: replace(space.default, threads=threads))
    assert executable.threads == threads
    return executable, inputs, evaluate(graph, inputs)


@pytest.mark.parametrize("threads", [2, 5])
def test_many_callers_share_the_workers(threads):
    executable, inputs, (expected,) = compiled(threads)
    with ThreadPoolExecutor(4) as callers:
        for (output,) in callers.map(lambda _: executable.run(inputs), range(2000)):
            np.testing.assert_array_equal(output, expected)


def test_workers_fall_asleep_and_wake():
    executable, inputs, (expected,) = compiled(3)
    for _ in range(3):
        np.testing.assert_array_equal(executable.run(inputs)[0], expected)
        pool = POOLS.made[3][0]
        deadline = time.monotonic() + 120
        while pool.sleeping < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert pool.sleeping == 2


def test_timed_runs_give_each_step_a_span():
    executable, inputs, (expected,) = compiled(2)
    (output,), spans = executable.run_timed(inputs)
    np.testing.assert_array_equal(output, expected)
    assert len(spans) == len(executable.steps) and spans[0][0] == 0 < spans[-1][1]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "10000 100000"}, 1),
        ({"pod/app/cpu.max": "max 100000", "pod/cpu.max": "400000 100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
    ],
)
def test_the_default_thread_count_follows_the_quota(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    for name, text in {
        "proc/self/cgroup": "0::/pod/app\n",
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpus.usable_cpus(tmp_path) == expected
