"""What shares a launch, and that the results stay right."""

from dataclasses import replace

import numpy as np
import pytest

from strop.artifact.schedule import choose_default
from strop.backends.gpu.backend import GpuAcc
from strop.backends.gpu.families.tile import MatrixSchedule
from strop.backends.gpu.lowering import lower
from strop.backends.gpu.rewrites import prepared
from strop.ir.types import BOOL, F32, TensorType
from strop.ops.attention import Attention
from strop.ops.builder import constant
from strop.ops.contraction import Conv
from strop.ops.interpreter import evaluate
from strop.ops.window import Window
from strop.plan.backend import Options
from tests.gpu.cases import build, norm, pointwise
from tests.gpu.conformance import check
from tests.gpu.test_families import H100, TARGETS
from tests.support.contract import assert_meets_contract, random_array


@pytest.mark.parametrize(
    ("case", "kernels"),
    [
        ("softmax", ["rows"]),
        ("long_softmax", ["rows"]),
        ("norm", ["rows"]),
        ("small_rows", ["chain"]),
        ("independent", ["parallel", "matrix"]),
        ("crossed_norm", ["formula", "formula"]),
        ("projected_attention", ["matrix", "attention", "matrix"]),
        ("packed-4", ["packed", "formula"]),
        ("concatenated", ["matrix"] * 4),
        ("heads", ["matrix"] * 3),
        ("pooled_shortcut", ["matrix"] * 2),
    ],
)
def test_launches(case, kernels):
    graph = prepared(build(case)[0], H100, fp16=False)
    assert [step.kernel for step in lower(graph, H100, choose_default).steps] == kernels


@pytest.mark.parametrize("algorithm", ["local", "registers"])
def test_what_shares_a_launch_where_launches_are_slow(opencl, monkeypatch, algorithm):
    def choose(problem, space):
        """A small tile, which PoCL compiles quickly, and which overhangs the rows, the columns and the sums."""
        tile = MatrixSchedule(algorithm, rows=2, columns=2, row_workers=2, column_workers=4, split=2, unroll=1)
        return space.vary(tile, {}) if problem.family == "matrix" else space.default

    backend = GpuAcc(Options(device=opencl))
    monkeypatch.setattr(backend.device, "target", replace(backend.device.target, is_gpu=True))
    steps = check(backend, *build("separable-float", "separable-uint8", "shuffled", "excited"), choose)
    assert [step.kernel for step in steps] == ["matrix", "matrix", "matrix", "chain", "matrix"]


def test_a_norm_stays_whole_before_a_dense_layer():
    graph, _ = build(lambda b, rng: pointwise(b, rng, norm(b, rng), 8))
    assert [step.kernel for step in lower(graph, TARGETS["Mali"], choose_default).steps] == ["rows", "matrix"]


def test_the_parts_of_a_concatenation_have_one_precision():
    graph, _ = build("concatenated")
    halved = lower(graph, H100, choose_default, fp16=True)
    parts = halved.settings.precision.storage.parts
    assert len(parts) == 4
    assert set(parts) < set(halved.settings.precision.storage.halves)
    kept = lower(graph, H100, choose_default, fp16=True, kept=list(parts)[:1])
    assert not kept.settings.precision.storage.halves
    assert len(kept.steps) == len(halved.steps)


@pytest.mark.parametrize(("size", "stride", "width"), [(7, 2, 20), (4, 4, 19), (3, 1, 6), (2, 3, 11)])
def test_a_widened_stem_is_the_same_convolution(size, stride, width):
    def stem(b, rng):
        window = Window.valid((size, size), (stride, stride))
        op = Conv(window if size == stride else window.same((9, width)))
        return b.add(
            op, b.input(TensorType(F32, (2, 9, width, 3))), constant(random_array(rng, F32, (5, size, size, 3)))
        )

    graph, inputs = build(stem)
    wide = prepared(graph, replace(H100, compute_units=0), fp16=True)
    assert wide.nodes[-1].inputs[0].shape[3] % 8 == 0
    assert_meets_contract(evaluate(wide, inputs), evaluate(graph, inputs))


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize(
    "op", [Attention(1, ("mask",)), Attention(1, ("mask",), safe=False), Attention(1, ("mask",), fill=-3e38)]
)
def test_a_query_that_sees_no_key(gpu, op, fp16):
    def masked(b, rng):
        q, k, v = (b.input(TensorType(F32, (1, 1, 20, 8))) for _ in range(3))
        return b.add(op, q, k, v, b.input(TensorType(BOOL, (1, 1, 20, 20))))

    graph, inputs = build(masked)
    inputs[3][0, 0, 3] = False
    assert np.isnan(evaluate(graph, inputs)[0]).any() != op.safe
    check(gpu(fp16=fp16), graph, inputs, choose_default, fp16)
