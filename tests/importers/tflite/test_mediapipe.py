"""LiteRT's default path is the oracle for the operators that it has. The others are held to their definitions."""

import struct

import numpy as np
import pytest

from tests.support.tflite_cases import assert_gives, noise
from tests.support.tflite_writer import ModelWriter, run_litert

POOL = struct.pack("<10i", 1, 2, 2, 2, 2, 0, 0, 0, 0, 0)
IMAGE = noise((1, 4, 6, 3))


def second_version(operator, *arrays, **options):
    model = ModelWriter()
    y = model.op(operator, *(model.input(array.shape) for array in arrays), **options)
    model.model.operatorCodes[0].version = 2
    return model.finish(y), list(arrays)


def matrix(*rows):
    """From two rows of (x, y, offset)."""
    return np.float32([[*([x, y, 0, offset] for x, y, offset in rows), [0, 0, 1, 0], [0, 0, 0, 1]]])


@pytest.mark.parametrize(("padding", "size", "shape"), [(1, 2, (8, 12)), (2, 3, (9, 13))])
def test_transposed_convolution_with_bias(padding, size, shape):
    model, options = ModelWriter(), struct.pack("<3i", padding, 2, 2)
    operands = model.input(IMAGE.shape), noise((5, size, size, 3)), noise((5,))
    data = model.finish(model.op("Convolution2DTransposeBias", *operands, shape=(1, *shape, 5), custom_options=options))
    assert_gives(data, [IMAGE], run_litert(data, [IMAGE], reference=False))


def test_unpooling_returns_each_maximum_to_its_place():
    model = ModelWriter()
    outputs = [model.tensor(), model.tensor()]
    model.op("MaxPoolingWithArgmax2D", model.input(IMAGE.shape), outputs=outputs, custom_options=POOL)
    data = model.finish(*outputs, model.op("MaxUnpooling2D", *outputs, custom_options=POOL))
    windows = IMAGE.reshape(1, 2, 2, 3, 2, 3).transpose(0, 1, 3, 5, 2, 4).reshape(1, 2, 3, 3, 4)
    spread = windows.max(-1).repeat(2, 1).repeat(2, 2)
    places = (windows.argmax(-1) + 0.1).astype("float32")
    assert_gives(data, [IMAGE], [windows.max(-1), places, np.where(spread == IMAGE, IMAGE, 0)])


def test_resampler_blends_with_zeros_beyond_the_edge():
    points = np.stack(np.meshgrid(np.arange(6) + 0.25, np.arange(4) - 1), -1)[None].astype("float32")
    padded = np.pad(IMAGE, ((0, 0), (1, 0), (0, 1), (0, 0)))[:, :-1]
    assert_gives(*second_version("Resampler", IMAGE, points), [padded[:, :, :-1] * 0.75 + padded[:, :, 1:] * 0.25])


def test_warp_maps_pixel_centres():
    halved = IMAGE.reshape(1, 2, 2, 3, 2, 3).mean((2, 4))
    model = second_version(
        "TransformTensorBilinear", IMAGE, matrix((2, 0, 0), (0, 2, 0)), output_height=3, output_width=3
    )
    assert_gives(*model, [np.pad(halved, ((0, 0), (0, 1), (0, 0), (0, 0)))])


def test_transform_landmarks():
    model = second_version("TransformLandmarks", np.float32([[[1, 2, 9], [3, 4, 8]]]), matrix((0, 2, 1), (-1, 0, 5)))
    assert_gives(*model, [np.float32([[[5, 4, 9], [9, 2, 8]]])])


def test_crop_around_landmarks():
    """The landmarks' own x axis points down the image; they span 8 along it and 2 across, around (9, 14)."""
    points = np.float32([[[10, 10, 0], [10, 18, 0], [8, 12, 0], [99, 99, 0]]])
    options = {"left_rotation_idx": 0, "right_rotation_idx": 1, "subset_idxs": [0, 1, 2, 2]}
    sizes = {"output_width": 4, "output_height": 4, "scale_x": 1.0, "scale_y": 2.0}
    assert_gives(
        *second_version("Landmarks2TransformMatrix", points, **options, **sizes), [matrix((0, -1, 11), (2, 0, 10))]
    )
