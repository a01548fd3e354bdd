"""Models with free dimensions give what their fixed shapes do, and the usual layers keep those dimensions open."""

import numpy as np
import pytest

from tests.importers.tflite.test_movement import CASES
from tests.support.onnx_models import OnnxWriter, floats
from tests.support.open_sizes import assert_open_sizes_agree, at_other_sizes, fixed_result, with_free_dimensions
from tests.support.tflite_cases import noise, one_operator, scaling
from tests.support.tflite_writer import ModelWriter

RNG = np.random.default_rng(0)
SIZES = [(2, 9, 12), (1, 5, 5), (3, 16, 7), (1, 10, 30)]
"""Batch, height and width."""


@pytest.mark.parametrize("case", CASES)
def test_tflite_operators_at_other_sizes(case):
    *arguments, options = CASES[case]
    data, inputs = one_operator(*arguments, **options)
    assert_open_sizes_agree(with_free_dimensions(data), [inputs, *at_other_sizes(inputs)])


def assert_one_program_serves(data, runs):
    assert all(fixed_result(data, arrays) for arrays in runs)
    session = assert_open_sizes_agree(data, runs, ["CpuAcc", "CpuRef"])
    signatures = [region.data.signature for region in session.engine.regions]
    assert [len(signature.dims) for signature in signatures if signature.dims] == [3]


def resize(scales=None, sizes=None, roi=None, **attributes):
    def add(w, x):
        target = sizes and w.Add(w.Shape(x), np.array([0, 0, *sizes]))
        return w.Resize(x, roi and np.float32(roi), scales and np.float32([1, 1, *scales]), target, **attributes)

    return add


def placed(how, **others):
    return {"coordinate_transformation_mode": how, **others}


def rows(w, x):
    """[width, batch * height, channels]"""
    return w.Reshape(w.Transpose(x, perm=[3, 0, 2, 1]), np.array([0, -1, 4]))


ONNX = {
    "resize by any scale": resize([0.7, 1.6], mode="linear"),
    "resize to the nearest": resize(sizes=[3, -2], **placed("asymmetric", nearest_mode="ceil")),
    "cubic resize": resize(sizes=[4, -1], mode="cubic", exclude_outside=1),
    "antialiased resize": resize(sizes=[-3, 2], mode="linear", antialias=1),
    "antialiased by a scale": resize([0.4, 0.5], mode="cubic", antialias=1, **placed("half_pixel_symmetric")),
    "cropping resize": resize(
        [2, 1], roi=[0, 0, 0.2, -0.1, 1, 1, 0.9, 1.2], **placed("tf_crop_and_resize", mode="linear")
    ),
    **{
        mode: lambda w, x, mode=mode: w.Pad(x, np.array([0, 0, 2, 0, 0, 0, 1, 3]), mode=mode)
        for mode in ("edge", "reflect", "wrap")
    },
    "overhanging pool": lambda w, x: w.AveragePool(
        x, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 1, 0], ceil_mode=1
    ),
    "layers after an overhanging pool": lambda w, x: w.Conv(
        w.MaxPool(w.Relu(x), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1), floats(RNG, 5, 4, 1, 1)
    ),
    "overhang that is not counted": lambda w, x: w.AveragePool(
        x, kernel_shape=[2, 3], strides=[3, 2], pads=[1, 1, 1, 2], ceil_mode=1, count_include_pad=1
    ),
    "positions of maxima": lambda w, x: w.Cast(w.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], outputs=2)[1], to=1),
    "strided": lambda w, x: w.Conv(x, floats(RNG, 5, 4, 3, 3), strides=[2, 3], auto_pad="SAME_UPPER"),
    "transposed": lambda w, x: w.ConvTranspose(x, floats(RNG, 4, 2, 3, 3), strides=[2, 2], pads=[1, 0, 1, 1]),
    "einsum": lambda w, x: w.Einsum(x, w.Relu(x), equation="bchw,bcgw->bhg"),
    "top k": lambda w, x: w.TopK(x, np.array([3]), outputs=2)[0],
    "hardmax": lambda w, x: w.Hardmax(x),
    "grid": lambda w, x: w.GridSample(
        x, w.Transpose(w.Split(x, axis=1, num_outputs=2, outputs=2)[0], perm=[0, 2, 3, 1])
    ),
    "spectrogram": lambda w, x: w.STFT(w.Reshape(x, np.array([0, -1, 1])), np.array(3), floats(RNG, 8)),
    "recurrent": lambda w, x: w.GRU(
        rows(w, x), floats(RNG, 2, 9, 4), floats(RNG, 2, 9, 3), hidden_size=3, direction="bidirectional"
    ),
}


@pytest.mark.parametrize("case", ONNX)
def test_onnx_layers_keep_batch_height_and_width_open(case):
    w = OnnxWriter()
    x = w.input(floats(RNG, 1, 4, 1, 1))
    for axis in (0, 2, 3):
        w.inputs[0].type.tensor_type.shape.dim[axis].dim_param = f"free{axis}"
    assert_one_program_serves(w.model(ONNX[case](w, x)), [[floats(RNG, n, 4, *spatial)] for n, *spatial in SIZES])


def test_a_scale_whose_product_is_rounded_irregularly():
    """In float32, 1.3 times 10 is 13, but 1.3 times 90 is just below 117."""
    w = OnnxWriter()
    data = with_free_dimensions(w.model(w.Resize(w.input(floats(RNG, 1)), None, np.float32([1.3]), mode="linear")))
    session = assert_open_sizes_agree(data, [[floats(RNG, size)] for size in (10, 90, 91, 180)], ["CpuAcc"])
    (region,) = session.engine.regions
    assert len(region.successors) == 1


def shape_of(m, x, start, stop, **options):
    return m.op("STRIDED_SLICE", m.op("SHAPE", x, dtype="int32", out_type=2), [start], [stop], [1], **options)


def resized(kind, operator="ADD", by=(3, -2), **options):
    return lambda m, x: m.op(kind, x, m.op(operator, shape_of(m, x, 1, 3), list(by)), **options)


def times_positions(m, x):
    counted = m.op("RANGE", m.constant(0), shape_of(m, x, 2, 3, shrink_axis_mask=1), m.constant(1))
    return m.op("MUL", x, m.op("RESHAPE", m.op("CAST", counted, dtype="float32"), [-1, 1]))


def split(m, x):
    return m.op("SPLIT_V", x, [2, -1], m.constant(2), outputs=[m.tensor(()), m.tensor(())], num_splits=2)[1]


TFLITE = {
    "bilinear": ("float32", resized("RESIZE_BILINEAR", half_pixel_centers=True)),
    "bilinear int8": ("int8", resized("RESIZE_BILINEAR", align_corners=True)),
    "bilinear uint8": ("uint8", resized("RESIZE_BILINEAR")),
    "nearest": ("int8", resized("RESIZE_NEAREST_NEIGHBOR", align_corners=True)),
    "nearest, twice": ("float32", resized("RESIZE_NEAREST_NEIGHBOR", "MUL", (2, 2), half_pixel_centers=True)),
    "to a fixed size": ("float32", lambda m, x: m.op("RESIZE_BILINEAR", x, [8, 8])),
    "mirror": ("float32", lambda m, x: m.op("MIRROR_PAD", x, [[0, 0], [1, 2], [3, 0], [0, 0]], mode=1)),
    "quantised mean": ("int8", lambda m, x: m.op("MEAN", x, [1, 2], quantization=(0.011, 5))),
    "pool": ("int8", lambda m, x: m.op("AVERAGE_POOL_2D", x, filter_height=3, filter_width=3, stride_h=2, stride_w=2)),
    "strided slice": ("float32", lambda m, x: m.op("STRIDED_SLICE", x, [0, 1, -1], [0, -1, 0], [1, 2, -1], end_mask=1)),
    "slice": ("float32", lambda m, x: m.op("SLICE", x, [0, 1, 2, 0], [-1, -1, 2, -1])),
    "range": ("float32", times_positions),
    "split": ("float32", split),
    "product": ("float32", lambda m, x: m.op("BATCH_MATMUL", x, x, adj_x=True)),
    "transposed": (
        "float32",
        lambda m, x: m.op(
            "TRANSPOSE_CONV",
            m.op("MUL", shape_of(m, x, 0, 4), [1, 2, 2, 1]),
            noise((4, 3, 3, 4)),
            x,
            dtype="float32",
            stride_h=2,
            stride_w=2,
        ),
    ),
}


@pytest.mark.parametrize("case", TFLITE)
def test_tflite_layers_keep_batch_height_and_width_open(case):
    m, (dtype, add) = ModelWriter(), TFLITE[case]
    data = m.finish(add(m, m.input((-1, -1, -1, 4), dtype, scaling(dtype))))
    assert_one_program_serves(data, [[noise((*sizes, 4), dtype)] for sizes in SIZES])
