"""MediaPipe's custom operators."""

import functools
import itertools
import struct
from collections.abc import Sequence

import numpy as np

from strop.errors import Unsupported, require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.flexbuffer import settings
from strop.importers.tflite.operators.indexing import gathered_at, positions
from strop.importers.tflite.operators.linear import operands, transposed
from strop.importers.tflite.operators.movement import joined, stacked, unstacked
from strop.importers.tflite.products import weighted
from strop.importers.tflite.quantized import activate
from strop.importers.tflite.schema import ENUMS
from strop.importers.tflite.windows import padded
from strop.ir.graph import Value
from strop.ir.types import F32, I32, TensorType
from strop.ir.verify import check_type
from strop.ops.arithmetic import Add, And, Clamp, Equal, Mul, Neg, Select, Sub
from strop.ops.builder import Builder, constant
from strop.ops.fixed_point import RoundTo
from strop.ops.functions import Atan2, Cos, Floor, Sin
from strop.ops.movement import Pad
from strop.ops.recipes.resample import take
from strop.ops.recipes.statistics import reduce
from strop.ops.reduction import Pool
from strop.ops.window import Window

_LARGEST_WINDOW = 256


@lowers("Convolution2DTransposeBias")
def transpose_convolve(call: Call) -> Value:
    x, weights = operands(call, 0, 4)
    require(len(call.operator.custom_options) >= 12, "its padding and strides are missing")
    padding, stride_w, stride_h = struct.unpack_from("<3i", call.operator.custom_options)
    window, pads, spatial = Window.valid(weights.shape[1:3], (stride_h, stride_w)), [], []
    for size, taps, stride in zip(x.shape[1:3], window.size, window.strides, strict=True):
        total = max(taps - (size - 1) % stride - 1, 0) if padding == 1 else 0
        pads.append((total // 2, total - total // 2))
        spatial.append(stride * (size - 1) + taps - total)
    window = Window(window.size, window.strides, window.dilations, tuple(pads))
    return weighted(call, transposed(call.b, window, tuple(spatial)), x, weights, call.optional(2))


def _pool_options(call: Call) -> tuple[Window, str]:
    """The window and the activation, from a C struct of integers."""
    require(len(call.operator.custom_options) >= 24, "its window is missing")
    padding, stride_w, stride_h, width, height, activation = struct.unpack_from("<6i", call.operator.custom_options)
    require(0 <= activation < 4 and width * height <= _LARGEST_WINDOW, "its window or its activation is out of range")
    window = Window.valid((height, width), (stride_h, stride_w))
    return padded(window, call.input(), "SAME" if padding == 1 else "VALID"), ENUMS["activation"][activation]


@lowers("MaxPoolingWithArgmax2D")
def max_pool_with_position(call: Call) -> Sequence[Value]:
    """The position is that of the first greatest element in the window, plus 0.1."""
    b, x, (window, activation) = call.b, call.input(), _pool_options(call)
    greatest = b.add(Pool("max", window), x)
    surrounded, found = b.add(Pad(((0, 0), *window.pads, (0, 0))), x, -np.inf), constant(0.1, F32)
    for position, tap in reversed(list(enumerate(itertools.product(*map(range, window.size))))):
        axes = zip(tap, greatest.shape[1:3], window.strides, strict=True)
        seen = b.slice(surrounded, [slice(None), *(slice(t, t + (n - 1) * s + 1, s) for t, n, s in axes)])
        found = b.add(Select(), b.add(Equal(), seen, greatest), position + 0.1, found)
    return activate(b, greatest, activation), found


@lowers("MaxUnpooling2D")
def max_unpool(call: Call) -> Value:
    b, x, (window, _) = call.b, call.input(), _pool_options(call)
    if window.size != window.strides:
        raise Unsupported("its strides must be the size of its window")
    (batch, height, width, depth), (rows, columns) = x.shape, window.size
    spread = (batch, height, 1, width, 1, depth)
    taps = constant(np.arange(rows * columns).reshape(rows, 1, columns, 1), F32)
    chosen = b.add(Equal(), b.reshape(b.add(Floor(), call.input(1)), spread), taps)
    return b.reshape(b.add(Select(), chosen, b.reshape(x, spread), 0), (batch, height * rows, width * columns, depth))


def _sampled(b: Builder, image: Value, x: Value, y: Value) -> Value:
    """The image, surrounded by zeros, blended at points [batch, height, width]."""
    require(image.rank == 4 and image.type.size, f"it takes an image, not {image.type}")
    taps = []
    for at, size in ((y, image.shape[1]), (x, image.shape[2])):
        before = b.add(Floor(), at)
        beyond, pair = b.add(Sub(), at, before), []
        for place, weight in ((before, b.add(Sub(), 1, beyond)), (b.add(Add(), before, 1), beyond)):
            pair.append(
                (b.add(RoundTo(0, 0, size - 1, I32), place), b.add(Select(), _inside(b, place, size), weight, 0))
            )
        taps.append(pair)
    terms = []
    for (row, down), (column, across) in itertools.product(*taps):
        seen = gathered_at(b, image, [positions(b, image.shape[0], 2), row, column])
        terms.append(b.add(Mul(), seen, b.reshape(b.add(Mul(), down, across), (*x.shape, 1))))
    return functools.reduce(functools.partial(b.add, Add()), terms)


def _inside(b: Builder, at: Value, size: int) -> Value:
    return b.add(Equal(), at, b.add(Clamp(0, size - 1), at))


@lowers("Resampler")
def resample(call: Call) -> Value:
    image, points = call.input(0), call.input(1)
    require(points.rank == 4 and points.shape[3] == 2, f"{points.type} does not hold a point for each pixel")
    return _sampled(call.b, image, *unstacked(call.b, points, 3))


def _second_version(call: Call) -> None:
    if call.operator.version == 1:
        raise Unsupported("only its version 2 is supported")


def _transformed(call: Call, x: Value, y: Value) -> list[Value]:
    """Points through the 4x4 matrix of input 1."""
    b, entries = call.b, unstacked(call.b, call.b.reshape(call.input(1), (16,)), 0)
    return [b.add(Add(), _combined(b, x, row[0], y, row[1]), row[3]) for row in (entries[:4], entries[4:8])]


def _combined(b: Builder, x: Value, p: Value | float, y: Value, q: Value | float) -> Value:
    return b.add(Add(), b.add(Mul(), x, p), b.add(Mul(), y, q))


@lowers("TransformTensorBilinear")
def warp(call: Call) -> Value:
    _second_version(call)
    b, image = call.b, call.input()
    height, width = settings(call.operator.custom_options, output_height=int, output_width=int).values()
    require(image.rank == 4 and min(height, width) > 0, f"{image.type} cannot be warped to {height}x{width}")
    check_type(TensorType(F32, (height, width, image.shape[3])))
    centres = (
        constant(np.arange(n).reshape(shape) + 0.5, F32) for n, shape in ((width, (1, 1, -1)), (height, (-1, 1)))
    )
    x, y = (b.add(Sub(), at, 0.5) for at in _transformed(call, *centres))
    inside = b.add(And(), _inside(b, x, image.shape[2]), _inside(b, y, image.shape[1]))
    return b.add(Select(), b.reshape(inside, (*x.shape, 1)), _sampled(b, image, x, y), 0)


@lowers("TransformLandmarks")
def transform_landmarks(call: Call) -> Value:
    _second_version(call)
    b, points = call.b, call.input()
    require(points.rank == 3 and points.shape[2] in (2, 3), f"{points.type} does not hold points")
    x, y, *depth = unstacked(b, points, 2)
    return stacked(b, [*_transformed(call, x, y), *depth], 2)


@lowers("Landmarks2TransformMatrix")
def crop_around_landmarks(call: Call) -> Value:
    """The map from a crop's pixels to the box that holds some landmarks, turned so that two of them are level."""
    _second_version(call)
    b, points = call.b, call.b.reshape(call.input(), (-1, 3))
    options = settings(
        call.operator.custom_options,
        **dict.fromkeys(("left_rotation_idx", "right_rotation_idx", "output_width", "output_height"), int),
        subset_idxs=tuple,
        scale_x=float,
        scale_y=float,
        target_rotation_radians=0.0,
    )
    require(options["subset_idxs"] and min(options["output_width"], options["output_height"]) > 0, "its crop is empty")

    def coordinates(*indices: int) -> list[Value]:
        require(0 <= min(indices) <= max(indices) < points.shape[0], "it names a landmark that is not there")
        return unstacked(b, take(b, points, 0, np.array(indices)), 1)[:2]

    ends = coordinates(options["right_rotation_idx"]), coordinates(options["left_rotation_idx"])
    across, down = (b.add(Sub(), right, left) for right, left in zip(*ends, strict=True))
    angle = b.add(Sub(), options["target_rotation_radians"], b.add(Atan2(), down, across))
    cos, sin, (x, y) = b.add(Cos(), angle), b.add(Sin(), angle), coordinates(*options["subset_idxs"])
    minus_sin, steps, origin = b.add(Neg(), sin), [], []
    for level, axis, side in (
        (_combined(b, x, cos, y, minus_sin), "x", "width"),
        (_combined(b, x, sin, y, cos), "y", "height"),
    ):
        low, high = reduce(b, "min", level, [0]), reduce(b, "max", level, [0])
        extent = b.add(Mul(), b.add(Sub(), high, low), options[f"scale_{axis}"])
        steps.append(b.add(Mul(), extent, 1 / options[f"output_{side}"]))
        origin.append(b.add(Mul(), b.add(Sub(), b.add(Add(), low, high), extent), 0.5))
    entries = []
    for p, q in ((cos, sin), (minus_sin, cos)):
        entries += [b.add(Mul(), p, steps[0]), b.add(Mul(), q, steps[1]), constant([0], F32)]
        entries.append(_combined(b, origin[0], p, origin[1], q))
    return b.reshape(joined(b, [*entries, constant([0, 0, 1, 0, 0, 0, 0, 1], F32)], 0), (1, 4, 4))
