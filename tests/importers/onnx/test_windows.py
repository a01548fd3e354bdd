"""Convolution, pooling and resizing with seeded attributes, against ONNX Runtime."""

import numpy as np
import pytest

import strop
from tests.support.onnx_models import OnnxWriter, floats

SEEDS = range(12)


def geometry(rng, rank, same=True):
    size = rng.integers(1, 4, rank)
    window = {"kernel_shape": size.tolist(), "strides": rng.integers(1, 4, rank).tolist()}
    if same and rng.random() < 0.3:  # ONNX Runtime has no SAME with dilation, nor with strides beyond the window
        window["strides"] = np.minimum(window["strides"], size).tolist()
        return window | {"auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))}
    return window | {"dilations": rng.integers(1, 3, rank).tolist(), "pads": rng.integers(0, [*size, *size]).tolist()}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_convolution(operator, seed):
    rng, w, rank = np.random.default_rng(seed), OnnxWriter(), 1 + seed % 3
    window, (groups, inputs, outputs) = geometry(rng, rank), rng.integers(1, 4, 3).tolist()
    shape = (groups * outputs, inputs) if operator == "Conv" else (groups * inputs, outputs)
    if operator == "ConvTranspose":
        window["output_padding"] = rng.integers(0, window["strides"]).tolist()
    x, weights = (
        w.input(floats(rng, 2, groups * inputs, *rng.integers(5, 9, rank))),
        floats(rng, *shape, *window["kernel_shape"]),
    )
    weights = w.input(weights) if seed % 4 == 0 else weights
    w.check(getattr(w, operator)(x, weights, floats(rng, groups * outputs), group=groups, **window))


@pytest.mark.parametrize("auto_pad", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("output_shape", [[10, 7], [9, 8], [11, 9]])
def test_transposed_convolution_to_a_given_shape(auto_pad, output_shape):
    rng, w = np.random.default_rng(0), OnnxWriter()
    x, weights = w.input(floats(rng, 1, 2, 5, 4)), floats(rng, 2, 3, 3, 3)
    w.check(w.ConvTranspose(x, weights, strides=[2, 2], auto_pad=auto_pad, output_shape=output_shape))


@pytest.mark.parametrize("seed", SEEDS)
def test_pooling(seed):
    rng, w, rank = np.random.default_rng(seed), OnnxWriter(22), 1 + seed % 3
    window = geometry(rng, rank)
    window["ceil_mode"] = int("pads" in window and rng.integers(2))
    x = w.input(floats(rng, 2, 3, *rng.integers(5, 10, rank)))
    greatest, places = w.MaxPool(x, outputs=2, storage_order=seed % 2, **window)
    means = [w.AveragePool(x, count_include_pad=counted, **window) for counted in (0, 1)]
    w.check(greatest, places, *means, w.LpPool(x, p=3, **window), dtypes=["f4", "i8", "f4", "f4", "f4"])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode, seed):
    rng, w = np.random.default_rng(seed), OnnxWriter()
    x = w.input(floats(rng, 1, 2, *rng.integers(3, 15, 2)))
    scales = np.array([1, 1, *rng.choice([0.5, 0.6, 1.5, 2, 3], 2)], np.float32)
    target = (scales,) if seed % 2 else (None, [1, 2, *rng.integers(1, 24, 2)])
    settings = {
        "mode": mode,
        "nearest_mode": str(rng.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])),
    }
    places = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
    w.check(*(w.Resize(x, None, *target, coordinate_transformation_mode=place, **settings) for place in places))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("opset", "operator", "scale"), [(9, "Upsample", 2.5), (10, "Resize", 1.7), (10, "Resize", 0.6)]
)
def test_early_resize(opset, operator, scale, mode):
    w = OnnxWriter(opset)
    x = w.input(floats(np.random.default_rng(0), 1, 2, 7, 9))
    w.check(getattr(w, operator)(x, np.array([1, 1, scale, scale], np.float32), mode=mode))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample_far_outside(mode, padding):
    rng, w = np.random.default_rng(0), OnnxWriter(20)
    x, grid = w.input(floats(rng, 2, 3, 5, 6)), w.input(floats(rng, 2, 7, 8, 2) * 2)
    w.check(*(w.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=corners) for corners in (0, 1)))


def run(w, output):
    return strop.Session(w.model(output), ["CpuRef"]).run(w.arrays)[0]


@pytest.mark.parametrize(("auto_pad", "before"), [("SAME_UPPER", (1, 1)), ("SAME_LOWER", (2, 2))])
def test_same_padding_counts_dilation(auto_pad, before):
    """A window of 2 by 3, dilated by 3 and 2, spans 4 by 5; with strides 1 and 2 each axis needs 3 more elements."""
    w, x = OnnxWriter(), np.arange(80, dtype=np.float32).reshape(1, 1, 8, 10)
    weights = np.array([[1, 2, 3], [5, 7, 11]], np.float32)
    y = run(w, w.Conv(w.input(x), weights[None, None], dilations=[3, 2], strides=[1, 2], auto_pad=auto_pad))
    padded = np.pad(x[0, 0], [(n, 3 - n) for n in before])
    expected = sum(weights[i, j] * padded[3 * i :, 2 * j :: 2][:8, :5] for i in range(2) for j in range(3))
    np.testing.assert_array_equal(y[0, 0], expected)


@pytest.mark.parametrize("opset", [10, 18, 22])
@pytest.mark.parametrize(("pads", "expected"), [([0, 0], [1.5, 3.5, 5]), ([1, 1], [0.5, 2.5, 4.5])])
def test_overhang_of_ceil_mode_is_not_padding(opset, pads, expected):
    w = OnnxWriter(opset)
    x = w.input(np.arange(1, 6, dtype=np.float32).reshape(1, 1, 5))
    y = w.AveragePool(x, kernel_shape=[2], strides=[2], pads=pads, ceil_mode=1, count_include_pad=1)
    assert run(w, y).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("place", "expected"),
    [("half_pixel", [0, 0.25, 0.75, 1]), ("asymmetric", [0, 0.5, 1, 1]), ("align_corners", [0, 1 / 3, 2 / 3, 1])],
)
def test_resize_coordinates(place, expected):
    w = OnnxWriter()
    y = w.Resize(
        w.input(np.array([0, 1], np.float32)), None, None, [4], mode="linear", coordinate_transformation_mode=place
    )
    np.testing.assert_allclose(run(w, y), expected, atol=1e-6)
