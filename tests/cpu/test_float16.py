"""`fp16=True` on CpuAcc. What runs in half precision does so under emulation."""

import os
from functools import partial

import numpy as np
import pytest

import strop
from strop.artifact.schedule import choose_default
from strop.backends.cpu.backend import CpuAcc
from strop.backends.cpu.precision import halved
from strop.backends.cpu.target import has_float16
from strop.ir.types import F16, F32, TensorType
from strop.ops import arithmetic as a
from strop.ops import functions as f
from strop.ops.builder import Builder, constant
from strop.ops.movement import Concat, Pad
from strop.ops.recipes import linear
from strop.ops.reduction import Pool
from strop.ops.window import Window
from strop.plan.backend import Options
from strop.runtime.files import read_compiled
from tests.cpu import test_c
from tests.cpu.cases import Case, build, build_open
from tests.cpu.cross import check_emulated, runs_of
from tests.cpu.test_aarch64 import emulate
from tests.gpu.conformance import assert_close_in_fp16
from tests.support.deployed_models import dense
from tests.support.pythons import aarch64_folder
from tests.support.tflite_writer import ModelWriter

SEEDS = int(os.environ.get("STROP_TEST_SEEDS", "4")) // 2
EVEN = np.full((4, 4), 0.25, F32)


def layers():
    """For an even input x, the layer `gain` gives 1000 x, whose overflow the ReLU6 then hides."""
    model = ModelWriter()
    x = model.op("FULLY_CONNECTED", model.input((-1, 4)), EVEN, None, name="first")
    x = model.op("RELU6", model.op("FULLY_CONNECTED", x, EVEN * 1000, None, name="gain"), name="clamp")
    return model.finish(model.op("FULLY_CONNECTED", x, EVEN, None, shape=(-1, 4), name="last"))


def ratio():
    """It gives one for an even input, unless that is so small that float16 makes it zero."""
    model = ModelWriter()
    x = model.input((1, 4))
    return model.finish(model.op("DIV", x, model.op("FULLY_CONNECTED", x, EVEN, None), shape=(1, 4)))


def for_a_pi_5(fp16=True):
    return CpuAcc(Options(1, "cpu:cortex-a76", fp16, system="linux"))


def between_layers(seed, assumed):
    """Every operator that may compute in float16 on the way from one convolution to the next."""
    case, pointwise = Case(seed, assumed), Window.valid((1, 1))
    b, channels = case.b, case.pick(3, 6, 12, 20)
    x = case.convolve(b.input(TensorType(F32, (case.free(2), 5, 7, 5))), channels, pointwise)
    x = b.add(a.Clamp(-2, 2), x.producer.inputs[0])
    y = b.add(f.PRelu(), b.add(a.Sub(), b.add(a.Mul(), x, 0.75), 1), constant(case.rng.random(channels), F32))
    y = b.add(Pool("max", Window.valid((2, 2))), b.add(a.Minimum(), b.add(a.Add(), y, x), 2))
    y = b.add(Pad(((0, 0), (1, 0), (0, 1), (0, 3))), y, 0.5)
    y = b.transpose(b.add(Concat(3), y, b.slice(x, [slice(None)] * 3 + [slice(1, None)])), (0, 2, 1, 3))
    return b.finish([case.convolve(y, 9, pointwise)])


def long_sum(rows, depth, _assumed):
    b, weights = Builder(), np.random.default_rng(depth).standard_normal((20, depth)) / depth**0.5
    return b.finish([linear.dense(b, b.input(TensorType(F32, (rows, depth))), constant(weights, F32))])


def large_activations(op, _assumed):
    """Their exponentials do not fit float32, which must not pass for an overflow of float16."""
    b = Builder()
    y = linear.dense(b, b.input(TensorType(F32, (5, 16))), constant(np.eye(16)[:13] * 200, F32))
    return b.finish([b.add(a.Minimum(), b.add(op, y), 1.5) if op == f.Exp() else b.add(op, y)])


def test_kernels_are_as_close_as_on_a_gpu(tmp_path):
    aarch64_folder()

    def case(name, seed, assumed):
        return build_open(f"{name} float32", seed, assumed)[0]

    runs = []
    for seed in range(SEEDS):
        makers = [partial(case, name, seed) for name in ("dense", "line", "pointwise", "grouped", "block", "large")]
        for number, make in enumerate([*makers, partial(case, "block", seed + 100), partial(between_layers, seed)]):
            runs += runs_of(make, "dotprod", seed + number, fp16=True, is_open=seed % 2)
    for shape in ((1, 1000), (7, 1283), (3, 20000)):
        runs += runs_of(partial(long_sum, *shape), "dotprod", 0, fp16=True)
    for op in (f.Elu(), f.Sigmoid(), f.Exp()):
        runs += runs_of(partial(large_activations, op), "dotprod", 0, fp16=True)
    assert sum("float16" in description for _, _, description in runs) > 0.8 * len(runs)
    check_emulated(runs, "dotprod", tmp_path, assert_close_in_fp16)


def test_what_stays_in_float32():
    """Coordinates that are made of a layer's output, and a layer whose weights do not fit."""
    b = Builder()
    x = b.input(TensorType(F32, (4, 16)))
    offsets = b.add(a.Add(), linear.dense(b, x, constant(np.eye(16), F32)), constant(np.ones(16), F32))
    boxes = b.add(a.Mul(), b.add(a.Add(), offsets, constant(np.arange(64).reshape(4, 16), F32)), 32)
    graph = b.finish([boxes, *(linear.dense(b, x, constant(np.eye(16) * gain, F32)) for gain in (1e7, 1e-7))])
    nodes = halved(graph, for_a_pi_5().machine).graph.nodes
    assert [n.op.name for n in nodes if n.output.dtype == F16 and n.op.name != "Reshape"] == ["Cast", "Conv", "Add"]


@pytest.mark.parametrize(("case", "differs"), [("block int8", False), ("pointwise float32", True)])
def test_it_changes_the_keys_of_only_the_kernels_that_it_changes(case, differs):
    def keys(fp16):
        backend, cached = for_a_pi_5(fp16), {}
        backend._cache = type("Cache", (), {"get": cached.get, "put": cached.__setitem__})
        executable = backend.compile(build(case, 0)[0], choose_default)
        assert ("fullfp16" in executable.code.platform.features) == (fp16 and differs)
        return {*cached, *((backend.identity, step.tunable.problem) for step in executable.steps)}

    assert keys(True).isdisjoint(keys(False)) if differs else keys(True) == keys(False)


@pytest.mark.parametrize("device", ["cpu:cortex-a72", "cpu:avx2"])
def test_without_half_precision_it_has_no_effect_and_says_so(device, tmp_path, caplog):
    images = []
    for fp16 in (False, True):
        strop.compile(dense(), tmp_path / f"{fp16}.strop", device=device, system="linux", fp16=fp16)
        assert caplog.text.count("fp16 has no effect") == fp16
        (compiled,) = read_compiled(tmp_path / f"{fp16}.strop").builds
        images.append(compiled.regions[0].program.partitions[0].code.image)
    assert images[0] == images[1]


@pytest.mark.skipif(has_float16(None, None), reason="this processor has half precision")
def test_a_session_from_the_cache_says_so_too(tmp_path, caplog):
    for _ in range(2):
        strop.Session(dense(), fp16=True, cache=tmp_path).run(np.ones((4, 16), F32))
    assert caplog.text.count("fp16 has no effect") == 2


def test_a_session_adapts_and_a_compiled_file_refuses(tmp_path):
    for name, model in {"layers": layers(), "ratio": ratio()}.items():
        (tmp_path / f"{name}.tflite").write_bytes(model)
        strop.compile(model, tmp_path / f"{name}.strop", device="cpu:cortex-a76", system="linux", fp16=True)
    script = f"""
import logging, os, sys, numpy, strop
logging.basicConfig(stream=sys.stdout, format="%(message)s")
os.chdir({str(tmp_path)!r})

def show(session, *values):
    try:
        y = session.run(numpy.float32(values)[:, None].repeat(4, 1))[0]
        print(y[:, 0].tolist(), session.kept_in_float32)
    except strop.Error as error:
        print(str(error).partition(";")[0])

for session in (strop.load("layers.strop"), strop.Session("layers.tflite", fp16=True, threads=1, cache="cache")):
    show(session, 2**-8 + 1e-7, numpy.nan, numpy.inf)
    show(session, 100)
    show(session, 2**-8)
profile = strop.profile(session, numpy.ones((1, 4), "float32"), runs=1, peaks=False)
print(len(profile.steps) == len(session.steps))
show(strop.load("ratio.strop"), 1e-9)
"""
    refusal = "a value does not fit float16, and a compiled file cannot change its precision"
    assert emulate("dotprod", "-c", script).splitlines() == [
        "[3.90625, nan, 6.0] []",
        refusal,
        "[3.90625] []",
        "[3.90625, nan, 6.0] []",
        "fp16 cannot hold these layers, which stay in float32: gain, clamp",
        "[6.0] ['gain', 'clamp']",
        "[3.90625] ['gain', 'clamp']",
        "True",
        refusal,
    ]


def test_c_reports_an_overflow_and_a_processor_without_half_precision(tmp_path):
    program, x = test_c.build(layers(), tmp_path, arm="dotprod", fp16=True), np.full((1, 4), 2**-8 + 1e-7, F32)
    assert test_c.run(program, [x], [x])[0].tolist() == [[3.90625] * 4]
    assert "does not fit float16" in test_c.run(program, [x + 100], status=1)
    assert "fullfp16" in (tmp_path / "model.h").read_text()
