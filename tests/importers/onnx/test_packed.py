"""Weights of 2 to 16 bits give ONNX Runtime's results, and stay packed."""

import numpy as np
import pytest
from ml_dtypes import int4, uint4
from onnx import helper

from tests.support.onnx_models import OnnxWriter, floats, nodes_of

OURS = {"domain": "com.microsoft"}
GENERATED = ("CpuAcc", "CpuRef")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def random_bytes(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)


def small_integers(rng, dtype, *shape):
    return rng.integers(*((-8, 8) if dtype in (int4, np.int8) else (0, 16)), shape).astype(dtype)


def largest_constant_bytes(session):
    graphs = [program.graph for program in session.engine.programs]
    return max(v.type.nbytes for graph in graphs for node in graph.nodes for v in node.inputs if v.data is not None)


@pytest.mark.parametrize(("bits", "accuracy_level"), [(2, 0), (4, 0), (8, 0), (4, 4), (8, 4)])
@pytest.mark.parametrize("depth", [96, 75])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_a_product_by_packed_blocks(rng, bits, accuracy_level, depth, has_zero_points):
    w = OnnxWriter()
    weights, zero_points = random_bytes(rng, 5, 3, 4 * bits), random_bytes(rng, 5, -(-3 * bits // 8))
    inputs = (w.input(floats(rng, 2, 3, depth)), weights, floats(rng, 5, 3), zero_points if has_zero_points else None)
    settings = {"K": depth, "N": 5, "bits": bits, "block_size": 32, "accuracy_level": accuracy_level}
    y = w.MatMulNBits(*inputs, None, floats(rng, 5), **settings, **OURS)
    assert largest_constant_bytes(w.check(y)) == weights.nbytes


def test_a_product_by_packed_blocks_is_generated(rng, backends):
    w = OnnxWriter()
    inputs = (w.input(floats(rng, 3, 40)), random_bytes(rng, 5, 3, 8), floats(rng, 15), 8 + floats(rng, 15))
    session = w.check(w.MatMulNBits(*inputs, K=40, N=5, bits=4, block_size=16, **OURS), backends=backends)
    assert {step.backend for step in session.steps} == {backends[0]}


@pytest.mark.parametrize("quant_type", [0, 1])
def test_a_product_by_the_codes_of_bitsandbytes(rng, quant_type):
    w = OnnxWriter()
    inputs = (w.input(floats(rng, 3, 21)), random_bytes(rng, 53), floats(rng, 7))
    w.check(w.MatMulBnb4(*inputs, K=21, N=5, block_size=16, quant_type=quant_type, **OURS))


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_rows_of_a_table_of_packed_bytes(rng, bits, has_zero_points):
    w, table = OnnxWriter(), random_bytes(rng, 50, 6 * bits)
    inputs = (table, w.input(np.int64([[3, -1], [0, 49]])), floats(rng, 50, 3))
    zero_points = [random_bytes(rng, 50, -(-3 * bits // 8))] * has_zero_points
    y = w.GatherBlockQuantized(*inputs, *zero_points, bits=bits, block_size=16, **OURS)
    assert largest_constant_bytes(w.check(y, backends=GENERATED)) == table.nbytes


@pytest.mark.parametrize("dtype", [int4, uint4])
@pytest.mark.parametrize(("along", "across"), [(0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_rows_or_columns_of_a_table_of_4_bit_integers(rng, dtype, along, across, has_zero_points):
    w, grid = OnnxWriter(), (3, 41) if across == 0 else (40, 3)
    inputs = (small_integers(rng, dtype, 40, 41), w.input(np.int32([[3, 7], [0, 39]])), floats(rng, *grid))
    zero_points = [small_integers(rng, dtype, *grid)] * has_zero_points
    w.check(
        w.GatherBlockQuantized(*inputs, *zero_points, gather_axis=along, quantize_axis=across, block_size=16, **OURS)
    )


def dequantized(w, rng, dtype, shape, axis, block):
    """A constant matrix behind a DequantizeLinear. With no `axis`, it has one scale."""
    grid = [-(-size // block) if i == axis else size for i, size in enumerate(shape)] if block else shape[axis:][:1]
    grid = () if axis is None else grid
    inputs = (
        small_integers(rng, dtype, *shape),
        floats(rng, *grid or [1]).reshape(grid),
        small_integers(rng, dtype, *grid),
    )
    return w.DequantizeLinear(*inputs, axis=axis or 0, block_size=block)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, int4, uint4])
@pytest.mark.parametrize(("axis", "block"), [(None, 0), (0, 0), (1, 0), (0, 16), (1, 16)])
def test_a_dequantised_matrix_that_is_both_looked_up_and_multiplied(rng, dtype, axis, block):
    w = OnnxWriter()
    table = dequantized(w, rng, dtype, (50, 45), axis, block)
    rows = w.Gather(table, w.input(np.int64([3, -1, 0])))
    scores = w.Gemm(rows, table, floats(rng, 50), transB=1, alpha=0.5, beta=2.0)
    session = w.check(rows, scores, w.MatMul(rows, w.Transpose(table)), w.MatMul(scores, table))
    assert len(session.engine.model.layers) == 6
    assert len(nodes_of(session, "QuantizedDense")) >= 1


@pytest.mark.parametrize(("dtype", "size"), [(np.int8, 64 * 20), (int4, 32 * 20)])
@pytest.mark.parametrize(("axis", "block"), [(1, 0), (0, 32)])
def test_dequantised_weights_stay_packed(rng, dtype, size, axis, block):
    w = OnnxWriter()
    y = w.MatMul(w.input(floats(rng, 2, 3, 64)), dequantized(w, rng, dtype, (64, 20), axis, block))
    assert largest_constant_bytes(w.check(y)) == size
    w.check(y, backends=GENERATED)


def test_a_table_of_4_bit_integers_stays_packed(rng):
    w = OnnxWriter()
    inputs = (small_integers(rng, int4, 50, 64), w.input(np.int64([3, 7])), floats(rng, 50, 2))
    assert largest_constant_bytes(w.check(w.GatherBlockQuantized(*inputs, block_size=32, **OURS))) == 50 * 32


def test_float16_weights_stay_float16_even_in_a_branch(rng):
    w = OnnxWriter()
    table, x = w.Cast(floats(rng, 50, 8).astype("f2"), to=1), w.input(floats(rng, 3, 50))
    branches = {
        name: helper.make_graph([node], name, [], [helper.make_tensor_value_info(name, 1, None)])
        for name, node in [
            ("then_branch", helper.make_node("MatMul", [x, table], ["then_branch"])),
            ("else_branch", helper.make_node("Gather", [table, w.input(np.int64([1, 4, 2]))], ["else_branch"])),
        ]
    }
    y = w.If(w.input(np.array(True)), **branches)
    for condition in (True, False):
        w.arrays[2] = np.array(condition)
        assert largest_constant_bytes(w.check(y)) == 50 * 8 * 2


def test_a_table_of_bytes_that_is_transposed_before_it_is_dequantised(rng):
    w, table = OnnxWriter(), random_bytes(rng, 50, 8)
    weights = w.DequantizeLinear(w.Transpose(table), np.float32(0.1), np.uint8(120))
    assert largest_constant_bytes(w.check(w.MatMul(w.input(floats(rng, 3, 8)), weights))) == table.nbytes
