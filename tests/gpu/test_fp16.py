import numpy as np
import pytest

from strop.artifact.schedule import choose_default
from strop.ir.graph import Layer
from strop.ir.types import F32, I32, TensorType
from strop.ops.arithmetic import Div, Mul
from strop.ops.builder import Builder, constant
from strop.ops.contraction import MatMul
from strop.ops.interpreter import evaluate
from strop.ops.recipes import linear, statistics
from tests.gpu.cases import build
from tests.gpu.conformance import assert_close_in_fp16, check

ONES = [np.ones((4, 16), F32)]


def dense_layers(*gains):
    """Each layer multiplies an even input by its gain."""
    b = Builder()
    x = b.input(TensorType(F32, (4, 16)))
    for number, gain in enumerate(gains):
        with b.layer(Layer(f"dense{number}", "FULLY_CONNECTED")):
            x = linear.dense(b, x, constant(np.full((16, 16), gain / 16), F32))
    return b.finish([x])


def test_tensors_between_layers_take_half_the_memory(gpu):
    graph, inputs = build("two_layers")
    check(gpu(fp16=True), graph, inputs, choose_default, fp16=True)
    sizes = [gpu(fp16=fp16).compile(graph, choose_default).arena_bytes for fp16 in (True, False)]
    assert 0 < sizes[0] < 0.6 * sizes[1]


def test_a_layer_that_overflows_is_named_and_kept_in_float32(gpu, caplog):
    graph = dense_layers(1, 1000, 1e-2, 1)
    executable = gpu(fp16=True).compile(graph, choose_default)
    assert_close_in_fp16(executable.run(ONES), evaluate(graph, ONES))
    assert executable.kept_in_float32 == ()
    large = [ONES[0] * 200]
    assert_close_in_fp16(executable.run(large), evaluate(graph, large))
    assert executable.kept_in_float32 == ("dense1", "dense2")
    assert "stay in float32: dense1, dense2" in caplog.text


@pytest.mark.parametrize("gain", [1e7, 1e-7])
def test_weights_that_do_not_fit_are_not_rounded(gpu, gain):
    graph = dense_layers(gain)
    executable = gpu(fp16=True).compile(graph, choose_default)
    assert executable.kept_in_float32 == ("dense0",)
    assert_close_in_fp16(executable.run(ONES), evaluate(graph, ONES))


def test_underflow_never_gives_nan(gpu):
    b = Builder()
    tiny = linear.dense(b, b.input(TensorType(F32, (4, 16))), constant(np.eye(16), F32))
    graph = b.finish([b.add(Div(), tiny, statistics.reduce(b, "max", tiny, [1]))])
    np.testing.assert_array_equal(gpu(fp16=True).compile(graph, choose_default).run([ONES[0] * 1e-9])[0], ONES[0])


def test_an_input_that_is_not_finite_changes_nothing(gpu):
    executable, x = gpu(fp16=True).compile(dense_layers(1, 1), choose_default), ONES[0].copy()
    x[0, 0], x[1, 0] = np.nan, np.inf
    (y,) = executable.run([x])
    assert not np.isfinite(y[:2]).any()
    np.testing.assert_array_equal(y[2:], 1)
    assert executable.kept_in_float32 == ()


def test_positions_times_frequencies_stay_exact(gpu):
    b = Builder()
    positions = b.cast(b.input(TensorType(I32, (3, 1))), F32)
    graph = b.finish([b.add(MatMul(), positions, constant([[1, 0.3]], F32))])
    check(gpu(fp16=True), graph, [np.int32([[2049], [4099], [30001]])], choose_default)


def test_a_sum_past_the_range_of_float16(gpu):
    b = Builder()
    total = statistics.reduce(b, "add", b.input(TensorType(F32, (1, 112, 112, 1))), [1, 2])
    executable = gpu(fp16=True).compile(b.finish([b.add(Mul(), total, 1 / 12544)]), choose_default)
    np.testing.assert_allclose(executable.run([np.full((1, 112, 112, 1), 8, F32)])[0], 8, rtol=1e-6)
