"""`strop.profile`, and the peaks that it measures."""

import re
from collections import Counter

import numpy as np
import pytest

import strop
from strop.api.debug import backends_of
from strop.backends.cpu.codegen.dot import DOTS
from strop.backends.cpu.codegen.jit import assembly
from strop.backends.cpu.codegen.phase import Machine
from strop.backends.cpu.peak import dot_loop
from strop.backends.cpu.target import TARGETS
from strop.profiling.report.page import html_page
from strop.profiling.report.peaks import attained_peak
from strop.profiling.report.tables import step_table
from tests.profiling.networks import NINES, chain, multi, with_fallback


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_the_peak_loop_is_only_the_products_that_it_counts(target):
    for name in ("fma", target.dot):
        phase, products = dot_loop(Machine(target, 1), DOTS[name])
        text = assembly(phase.source(), target).replace("{vex}", "")
        *body, _branch = re.search(r"LBB0_1:.*?\n(.*)LBB0_1", text, re.S)[1].splitlines()
        found = Counter(line.split()[0] for line in body) - Counter(decq=1, subs=1)
        assert len(found) == {"pmaddwd": 2, "paired": 3}.get(name, 1) and not re.search(r"[(\[]", "".join(body))
        assert set(found.values()) == {products // (target.lanes * DOTS[name].depth)}


def test_a_profile_holds_each_step_with_its_work_and_its_devices_peak(backends):
    with strop.Session(multi(), backends, threads=1) as session:
        profile = strop.profile(session, runs=12)
        assert [(s.backend, s.kernel, s.layers) for s in profile.steps] == [
            (s.backend, s.kernel, s.layers) for s in session.steps
        ]
    assert (profile.runs, len(profile.traced), list(profile.peaks)) == (12, 10, backends[:1])
    assert sum(step.operations for step in profile.steps) == 2 * (4 * 4 * 2 * 9 + 8 * 3)
    assert all(0 <= start <= end <= run.seconds for run in profile.traced for start, end in run.spans)
    peak = profile.peaks[backends[0]]
    assert min(peak.float_ops, peak.integer_ops, peak.memory_bandwidth) > 0
    assert all(profile.rate(step).share is not None for step in profile.steps)


def test_a_gpus_peak_comes_from_its_own_kernels(opencl):
    with strop.Session(chain("root"), ["GpuAcc"]) as session:
        peak = attained_peak(backends_of(session)[0], side=32, sizes=[12 << 10])
    assert min(peak.float_ops, peak.integer_ops, peak.memory_bandwidth) > 0


def test_a_fallback_carries_its_reason():
    generated, fallen = strop.profile(strop.Session(with_fallback()), runs=1, peaks=False).steps
    assert (generated.reasons, generated.bytes_moved) == ((), 2 * 64 * 512 * 4)
    assert (fallen.backend, fallen.operators, fallen.tuned) == ("CpuRef", ("MULTINOMIAL",), None)
    assert "no generated kernel" in fallen.reasons[0]


def test_a_lookup_moves_only_the_rows_that_it_reads():
    network = strop.Network()
    network.output(network.add("GATHER", np.ones((1000, 16), np.float32), network.input("ids", [2], "int32")))
    (step,) = strop.profile(strop.Session(network, ["CpuRef"]), runs=1, peaks=False).steps
    assert step.bytes_moved == 2 * 4 + 2 * (2 * 16 * 4)


def test_steps_are_tuned_once_their_file_is_given(tmp_path):
    network = strop.Network()
    x = network.input("x", (1, 8, 8, 16))
    network.output(network.add("CONV_2D", x, np.ones((16, 1, 1, 16), np.float32), np.ones(16, np.float32)))
    strop.tune(network, tmp_path / "tuning.json", level="rapid", threads=1)
    for tuning in (None, tmp_path / "tuning.json"):
        (step,) = strop.profile(strop.Session(network, threads=1, tuning=tuning), runs=1, peaks=False).steps
        assert step.tuned is bool(tuning)


def test_bad_arguments_are_refused():
    session = strop.Session(chain("root", free_axes=[2]), ["CpuRef"])
    for arguments, keywords, message in [
        (["model.tflite"], {}, "takes a Session"),
        ([session, NINES], {"runs": 0}, "1 or more"),
        ([session], {}, "free shape"),
    ]:
        with pytest.raises(strop.Error, match=message):
            strop.profile(*arguments, **keywords)


def test_a_step_is_named_after_its_costliest_layer_and_the_steps_add_up():
    network = strop.Network()
    x = network.add("PAD", network.input("x", (1, 8, 8, 4)), np.int32([[0, 0], [1, 1], [1, 1], [0, 0]]), name="pad")
    name = f"{'long/' * 20}block_3/conv;{'fused/' * 200}"
    x = network.add("CONV_2D", x, np.ones((8, 3, 3, 4), np.float32), np.zeros(8, np.float32), name=name)
    network.output(network.add("TANH", x, name="tanh"))
    result = strop.profile(strop.Session(network, threads=1), runs=9, peaks=False)
    (step,) = (step for step in result.steps if step.operations)
    assert step.name.startswith("CONV_2D ...") and "/block_3/conv (+" in step.name and len(step.name) < 70
    assert name in html_page(result)
    assert sum(step.seconds for step in result.steps) + result.outside_seconds == pytest.approx(result.seconds)
    assert sum(row[2].number for row in step_table(result).rows) == pytest.approx(1)
