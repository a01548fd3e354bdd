"""Faults that other runtimes have shipped."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import strop
from tests.support.contract import assert_meets_contract
from tests.support.tflite_cases import Fed, Stored, assert_like_litert, check, fed, noise, one_operator
from tests.support.tflite_writer import ModelWriter, run_litert, serialized

IMAGE = noise((1, 4, 4, 4))


def convolution(seed=0):
    model = ModelWriter()
    y = model.op("CONV_2D", model.input(IMAGE.shape), noise((2, 3, 3, 4), seed=seed), noise((2,)))
    model.returns(y)
    return model


def test_the_larger_of_the_two_operator_codes_counts():
    old = convolution()
    old.model.operatorCodes[0].builtinCode = 0
    assert_like_litert(serialized(old.model), [IMAGE])
    check("CUMSUM", fed((5,)), 0)


def test_weights_stored_after_the_flatbuffer():
    model, weights = ModelWriter(), noise((3, 4))
    y = model.op("FULLY_CONNECTED", model.input((1, 4)), weights, None)
    buffer = model.model.buffers[1]
    buffer.data, buffer.offset, buffer.size = None, 1024, weights.nbytes
    data = model.finish(y).ljust(1024, b"\0") + weights.tobytes()
    assert_meets_contract(assert_like_litert(data, [noise((1, 4))]), [noise((1, 4)) @ weights.T])
    with pytest.raises(strop.Error, match="damaged: it has 1071 bytes, but its weights reach to byte 1072"):
        strop.Session(data[:-1])


@pytest.mark.parametrize("bias", [(), (None,)], ids=["left out", "index -1"])
def test_an_absent_bias_is_zero(bias):
    model, x = ModelWriter(), noise((1, 4))
    y = model.op("FULLY_CONNECTED", model.input((1, 4)), noise((3, 4)), *bias)
    model.constant([9.0, 9.0, 9.0])
    assert_meets_contract(assert_like_litert(model.finish(y), [x]), [x @ noise((3, 4)).T])


@pytest.mark.parametrize("shape", [None, []])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_constant_without_a_shape_is_a_scalar(dtype, shape):
    model = ModelWriter()
    factor = model.constant(np.array(2.5, dtype))
    model.graph.tensors[factor].shape = shape
    factor = model.op("DEQUANTIZE", factor, dtype="float32") if dtype == "float16" else factor
    data = model.finish(model.op("MUL", model.input((1, 4)), factor))
    assert_meets_contract(assert_like_litert(data, [noise((1, 4))]), [noise((1, 4)) * 2.5])


def test_half_precision_weights_are_widened_at_load():
    model = ModelWriter()
    weights, bias = (
        model.op("DEQUANTIZE", noise(s, "float16"), dtype="float32", shape=s) for s in ((2, 3, 3, 4), (2,))
    )
    data = model.finish(model.op("CONV_2D", model.input(IMAGE.shape), weights, bias))
    assert_like_litert(data, [IMAGE])
    assert [len(step.layers) for step in strop.Session(data).steps] == [1]


def sparse_constant(model, dense, order, blocks):
    """The last level outside the blocks is compressed; `blocks` maps axes to sizes."""
    rank, split = (
        dense.ndim,
        [n for i, size in enumerate(dense.shape) for n in (size // blocks.get(i, 1), blocks.get(i, 1))],
    )
    walked = dense.reshape(split).transpose([2 * axis for axis in order] + list(range(1, 2 * rank, 2)))
    rows = walked.reshape(-1, walked.shape[rank - 1], np.prod(walked.shape[rank:]))
    present = rows.any(axis=2)
    levels = [schema.DimensionMetadataT(denseSize=size) for size in (*walked.shape[:rank], *blocks.values())]
    segments = schema.Int32VectorT([0, *present.sum(axis=1).cumsum()])
    levels[rank - 1] = schema.DimensionMetadataT(
        1, 0, 1, segments, 3, schema.Uint8VectorT(present.nonzero()[1].tolist())
    )
    index = model.constant(rows[present].ravel())
    tensor = model.graph.tensors[index]
    tensor.shape = dense.shape
    tensor.sparsity = schema.SparsityParametersT([*order, *range(rank, rank + len(blocks))], list(blocks), levels)
    return index


@pytest.mark.parametrize(("order", "blocks"), [([0, 1, 2, 3], {}), ([3, 1, 2, 0], {}), ([0, 1, 2, 3], {0: 3, 3: 2})])
def test_sparse_weights_follow_their_order_and_blocks(order, blocks):
    model, dense = ModelWriter(), noise((6, 1, 1, 4), "float16")
    dense[:3, ..., 2:] = dense[4] = 0
    halves = model.op("DENSIFY", sparse_constant(model, dense, order, blocks), shape=dense.shape)
    weights = model.op("DEQUANTIZE", halves, dtype="float32", shape=dense.shape)
    data = model.finish(model.op("CONV_2D", model.input(IMAGE.shape), weights, np.zeros(6, "float32")))
    assert_meets_contract(assert_like_litert(data, [IMAGE]), [IMAGE @ dense[:, 0, 0].T])


def test_dynamic_range_weights_give_floats_near_the_exact_ones():
    levels = noise((3, 1, 1, 4), "int8") // 2
    (result,) = check("CONV_2D", Fed(IMAGE), Stored(levels, (0.01, 0)), np.zeros(3, "float32"))
    np.testing.assert_allclose(result, IMAGE @ levels[:, 0, 0].T * 0.01, atol=0.03)


def test_an_input_that_is_also_an_output(backends):
    model = ModelWriter()
    x = model.input(IMAGE.shape)
    outputs = strop.Session(model.finish(x, model.op("NEG", x), x), backends).run(IMAGE)
    assert_meets_contract(outputs, [IMAGE, -IMAGE, IMAGE])
    assert not np.shares_memory(outputs[0], IMAGE) and not np.shares_memory(outputs[0], outputs[2])


def test_a_later_run_leaves_earlier_results_alone(backends):
    model = ModelWriter()
    session = strop.Session(model.finish(model.op("SLICE", model.op("NEG", model.input((6,))), [2], [3])), backends)
    first = session.run(noise((6,)))
    session.run(noise((6,), seed=1))
    assert_meets_contract(first, [-noise((6,))[2:5]])


def test_two_models_in_two_threads(backends):
    files = [serialized(convolution(seed).model) for seed in (1, 2)]

    def runs(data):
        with strop.Session(data, backends, threads=2) as session:
            return [session.run(IMAGE) for _ in range(50)]

    with ThreadPoolExecutor(2) as pool:
        for data, results in zip(files, pool.map(runs, files), strict=True):
            for outputs in results[::7]:
                assert_meets_contract(outputs, run_litert(data, [IMAGE]))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_restricted_cpu_set_sizes_the_pool(tmp_path):
    (tmp_path / "model.tflite").write_bytes(serialized(convolution().model))
    script = """
import os
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
import numpy, strop
session = strop.Session("model.tflite")
print(session.threads, session.run(numpy.ones((1, 4, 4, 4), "float32"))[0].shape)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout == "1 (1, 4, 4, 2)\n"


def test_a_dense_layer_of_rank_seven(backends):
    x, weights = fed((2, 1, 2, 1, 2, 2, 3)), noise((4, 3))
    data, inputs = one_operator("FULLY_CONNECTED", x, weights, None, keep_num_dims=True)
    assert_meets_contract(strop.Session(data, backends).run(inputs), [x.array @ weights.T])


@pytest.mark.parametrize(("keep", "shape"), [(True, (1, 2, 4)), (False, (2, 4))])
def test_keep_num_dims(keep, shape):
    assert check("FULLY_CONNECTED", fed((1, 2, 3)), noise((4, 3)), None, keep_num_dims=keep)[0].shape == shape


def test_same_padding_counts_dilation():
    x, weights = np.arange(1, 9, dtype="float32").reshape(1, 8, 1, 1), np.float32([1, 10]).reshape(1, 2, 1, 1)
    assert check("CONV_2D", Fed(x), weights, [0.0], dilation_h_factor=3)[0].ravel().tolist() == [
        30,
        41,
        52,
        63,
        74,
        85,
        6,
        7,
    ]
    check(
        "CONV_2D", fed((1, 8, 9, 2)), noise((1, 2, 3, 2)), [0.0], dilation_h_factor=3, dilation_w_factor=2, stride_w=2
    )


def test_a_reversing_slice_keeps_element_zero():
    (result,) = check("STRIDED_SLICE", Fed(np.int32([0, 1, 2, 3])), [0], [0], [-1], begin_mask=1, end_mask=1)
    assert result.tolist() == [3, 2, 1, 0]


def test_a_slice_of_size_minus_one_runs_to_the_end():
    assert check("SLICE", Fed(np.int32([0, 1, 2, 3, 4])), [2], [-1])[0].tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("operator", "old", "mode", "expected"),
    [
        ("RESIZE_BILINEAR", 2, {"half_pixel_centers": True}, [0, 0.25, 0.75, 1]),
        ("RESIZE_BILINEAR", 2, {}, [0, 0.5, 1, 1]),
        ("RESIZE_BILINEAR", 2, {"align_corners": True}, [0, 1 / 3, 2 / 3, 1]),
        ("RESIZE_NEAREST_NEIGHBOR", 3, {"half_pixel_centers": True}, [0, 2]),
        ("RESIZE_NEAREST_NEIGHBOR", 3, {}, [0, 1]),
        ("RESIZE_NEAREST_NEIGHBOR", 2, {"align_corners": True}, [0, 1, 1]),
    ],
)
def test_resize_coordinates(operator, old, mode, expected):
    (result,) = check(operator, Fed(np.arange(old, dtype="float32").reshape(1, 1, old, 1)), [1, len(expected)], **mode)
    assert result.ravel() == pytest.approx(expected)


@pytest.mark.parametrize("operator", ["ADD", "MUL", "SUB", "DIV", "LESS"])
def test_unequal_ranks_align_at_the_last_axis(operator):
    dtype = "bool" if operator == "LESS" else "float32"
    assert check(operator, fed((2, 3, 3)), noise((1, 1, 3, 3)), dtype=dtype)[0].shape == (1, 2, 3, 3)
    assert check(operator, noise((1, 5, 1)), fed((4,)), dtype=dtype)[0].shape == (1, 5, 4)


def test_quantized_padding_is_the_zero_point(backends):
    x, weights = Fed(np.full((1, 4, 4, 2), 128, "uint8"), (1, 128)), Stored(noise((1, 3, 3, 2), "uint8"), (1, 100))
    data, inputs = one_operator("CONV_2D", x, weights, Stored(np.int32([5]), (1, 0)), quantization=(1, 0))
    assert (strop.Session(data, backends).run(inputs)[0] == 5).all()


def test_byte_products_do_not_saturate(backends):
    x, weights = Fed(np.uint8([[255, 255]]), (1, 0)), Stored(np.uint8([[255, 255]]), (1, 128))
    data, inputs = one_operator("FULLY_CONNECTED", x, weights, Stored(np.int32([-64700]), (1, 0)), quantization=(1, 0))
    assert strop.Session(data, backends).run(inputs)[0].item() == 64770 - 64700


@pytest.mark.parametrize(("operator", "expected"), [("CONV_2D", 1), ("FULLY_CONNECTED", 0)])
def test_convolutions_round_twice_and_dense_layers_once(operator, expected, backends):
    """37 channels fill both a vector and a tail."""
    weights = Stored(np.ones((37, 1, 1, 1) if operator == "CONV_2D" else (37, 1), "int8"), (1, 0))
    x, bias = Fed(np.ones((1, 1, 1, 1), "int8"), (1, 0)), Stored(np.zeros(37, "int32"), (1, 0))
    data, inputs = one_operator(operator, x, weights, bias, quantization=(4, 0))
    for outputs in (strop.Session(data, backends).run(inputs), run_litert(data, inputs)):
        assert (outputs[0] == expected).all()


def test_a_sum_too_large_for_half_precision(backends):
    model = ModelWriter()
    data = model.finish(model.op("MUL", model.op("SUM", model.input((1, 112, 112, 1)), [1, 2]), [1 / 12544]))
    (result,) = strop.Session(data, backends, fp16=True).run(np.full((1, 112, 112, 1), 8, "float32"))
    assert result.item() == pytest.approx(8, rel=1e-3)
