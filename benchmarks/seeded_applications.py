"""Networks of the kinds that applications deploy, with seeded weights, each in the format that it usually comes in."""

import itertools

import numpy as np
from onnx import TensorProto, helper

from benchmarks.seeded import OnnxNetwork, TfliteNetwork, written_once

BACKGROUND_LOGIT = -5.5
"""Added to YOLO's scores, so that on a random picture about as many boxes pass as on a real one."""
_SEPARABLE_STAGES = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
"""MobileNetV1's channels and strides."""


def dense():
    """An autoencoder of ten dense layers at a batch of one, as used to find anomalies."""
    net, widths = TfliteNetwork(), [640, *[128] * 4, 8, *[128] * 4, 640]
    x = net.model.input((1, widths[0]))
    for number, (inputs, outputs) in enumerate(itertools.pairwise(widths), 2):
        activation = "RELU" if number < len(widths) else "NONE"
        x = net.model.op(
            "FULLY_CONNECTED", x, *net.parameters((outputs, inputs), 2), fused_activation_function=activation
        )
    return net.model.finish_with_shapes(x)


def audio():
    """YAMNet's design: a second of sound, its spectrogram in 64 mel bands, and MobileNetV1."""
    net, frames, window, hop = TfliteNetwork(), 96, 400, 160
    op, block = net.model.op, np.gcd(window, hop)  # TensorFlow gathers its frames from blocks of samples
    blocks = op("RESHAPE", net.model.input(((frames - 1) * hop + window,)), [-1, int(block)])
    x = op("GATHER", blocks, np.int32(np.arange(frames)[:, None] * hop // block + np.arange(window // block)))
    x = op("MUL", op("RESHAPE", x, [frames, window]), np.float32(np.hanning(window)))
    x = op("RESHAPE", op("PAD", x, [[0, 0], [0, 512 - window]]), [frames, 1, 512])
    x = op("COMPLEX_ABS", op("RESHAPE", op("RFFT2D", x, [1, 512], dtype="complex64"), [frames, 257]), dtype="float32")
    edges = np.geomspace(4, 240, 66)
    bands = np.float32([np.interp(np.arange(257), edges[i : i + 3], [0, 1, 0]) for i in range(64)])
    x = op("LOG", op("FULLY_CONNECTED", x, bands, np.full(64, 0.001, np.float32)))
    x, channels = net.conv(op("RESHAPE", x, [1, frames, 64, 1]), 1, 32, 3, 2, activation="relu"), 32
    for outputs, stride in _SEPARABLE_STAGES:
        x = net.conv(x, channels, channels, 3, stride, channels, "relu")
        x, channels = net.conv(x, channels, outputs, activation="relu"), outputs
    return net.model.finish_with_shapes(op("LOGISTIC", net.classify(x, *net.parameters((521, channels), 0.1))))


class _Int8Network(TfliteNetwork):
    """With one scale for each output channel's weights, and SAME padding."""

    CLIPPED, LINEAR = (6 / 255, -128), (1 / 16, 0)

    def convolve(self, x, weights, bias, stride, groups, activation):
        scales = np.abs(weights).max((1, 2, 3)) / 127
        levels = np.int8(np.rint(weights / scales[:, None, None, None]))
        sum_scales, zeros = scales * self.model.graph.tensors[x].quantization.scale[0], [0] * len(scales)
        bias = self.model.constant(np.int32(np.rint(bias / sum_scales)), (sum_scales.tolist(), zeros, 0))
        options = {"stride_h": stride, "stride_w": stride, "fused_activation_function": (activation or "none").upper()}
        options["quantization"] = self.CLIPPED if activation else self.LINEAR
        if groups == 1:
            return self.model.op(
                "CONV_2D", x, self.model.constant(levels, (scales.tolist(), zeros, 0)), bias, **options
            )
        filters = self.model.constant(np.ascontiguousarray(levels.transpose(3, 1, 2, 0)), (scales.tolist(), zeros, 3))
        return self.model.op("DEPTHWISE_CONV_2D", x, filters, bias, depth_multiplier=1, **options)


def detector_i8():
    """SSDLite on a MobileNetV2 of half the width, for 192x192 pictures, up to its boxes' offsets and scores."""
    net, side, channels, classes, anchors = _Int8Network(), 96, 16, 21, 3
    op, features = net.model.op, {}
    x = net.conv(net.model.input((1, 192, 192, 3), "int8", (1 / 64, 0)), 3, channels, 3, 2, activation="relu6")
    for outputs, repeats, first_stride in [
        (8, 1, 1),
        (16, 2, 2),
        (16, 3, 2),
        (32, 4, 2),
        (48, 3, 1),
        (80, 3, 2),
        (128, 1, 2),
    ]:
        for stride in [first_stride] + [1] * (repeats - 1):
            hidden, residual = channels * (6 if features else 1), stride == 1 and channels == outputs
            y = net.conv(x, channels, hidden, activation="relu6") if features else x
            y = net.conv(
                net.conv(y, hidden, hidden, 3, stride, hidden, "relu6"), hidden, outputs, gain=0.25 if residual else 1
            )
            x, channels, side = net.add(x, y, None) if residual else y, outputs, side // stride
        features[side] = x, channels

    def head(numbers):
        parts = []
        for x, channels in list(features.values())[-4:]:
            y = net.conv(net.conv(x, channels, channels, 3, 1, channels, "relu6"), channels, anchors * numbers)
            parts.append(op("RESHAPE", y, [1, -1, numbers]))
        return op("CONCATENATION", *parts, axis=1)

    return net.model.finish_with_shapes(head(4), op("LOGISTIC", head(classes), quantization=(1 / 256, -128)))


def _onnx_model(net, shape, outputs):
    """`outputs` has the type of each, by name."""
    inputs = [helper.make_tensor_value_info("input", TensorProto.FLOAT, shape)]
    declared = [helper.make_tensor_value_info(name, kind, None) for name, kind in outputs.items()]
    graph = helper.make_graph(net.nodes, "seeded", inputs, declared, net.initializers)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def unet():
    """Four levels from 16 channels up, for 256x256 pictures, with transposed convolutions on the way back."""
    net, x, channels, skips = OnnxNetwork(), "input", 3, []

    def twice(x, inputs, outputs):
        return net.conv(net.conv(x, inputs, outputs, 3, activation="relu"), outputs, outputs, 3, activation="relu")

    for outputs in (16, 32, 64, 128):
        skips.append(twice(x, channels, outputs))
        x, channels = net.node("MaxPool", skips[-1], kernel_shape=[2, 2], strides=[2, 2]), outputs
    x, channels = twice(x, channels, 2 * channels), 2 * channels
    for skip in reversed(skips):
        weights, bias = net.parameters((channels // 2, channels, 2, 2), 4)
        x = net.node("ConvTranspose", x, weights.swapaxes(0, 1), bias, strides=[2, 2])
        x, channels = twice(net.node("Concat", skip, x, axis=1), channels, channels // 2), channels // 2
    return _onnx_model(net, [1, 3, 256, 256], {net.node("Sigmoid", net.conv(x, channels, 1)): TensorProto.FLOAT})


class _Yolo(OnnxNetwork):
    """YOLOv8n's design. A tensor goes with its number of channels."""

    SIDE, CLASSES, BINS = 640, 80, 16

    def part(self, x, start, stop):
        return self.node("Slice", x, np.int64([start]), np.int64([stop]), np.int64([1]))

    def reshaped(self, x, *shape):
        return self.node("Reshape", x, np.int64(shape))

    def silu(self, x, outputs, size=1, stride=1, gain=2.3):
        y = self.conv(*x, outputs, size, stride, gain=gain)
        return self.node("Mul", y, self.node("Sigmoid", y)), outputs

    def joined(self, *parts):
        return self.node("Concat", *(x for x, _ in parts), axis=1), sum(channels for _, channels in parts)

    def cross_stage(self, x, outputs, repeats=1, residual=False):
        (both, _), half = self.silu(x, outputs), outputs // 2
        parts = [(self.part(both, start, start + half), half) for start in (0, half)]
        for _ in range(repeats):
            y = self.silu(self.silu(parts[-1], half, 3), half, 3)
            parts.append((self.node("Add", parts[-1][0], y[0]), half) if residual else y)
        return self.silu(self.joined(*parts), outputs)

    def doubled(self, x):
        return self.node("Resize", x[0], "", np.float32([1, 1, 2, 2]), mode="nearest"), x[1]

    def features(self):
        x, levels = self.silu(("input", 3), 16, 3, 2), []
        for outputs, repeats in ((32, 1), (64, 2), (128, 2), (256, 1)):
            levels.append(x := self.cross_stage(self.silu(x, outputs, 3, 2), outputs, repeats, residual=True))
        pools = [self.silu(x, 128)]
        for _ in range(3):
            pools.append((self.node("MaxPool", pools[-1][0], kernel_shape=[5, 5], pads=[2] * 4), 128))
        coarse = self.silu(self.joined(*pools), 256, gain=0.5)
        middle = self.cross_stage(self.joined(self.doubled(coarse), levels[2]), 128)
        fine = self.cross_stage(self.joined(self.doubled(middle), levels[1]), 64)
        middle = self.cross_stage(self.joined(self.silu(fine, 64, 3, 2), middle), 128)
        return fine, middle, self.cross_stage(self.joined(self.silu(middle, 128, 3, 2), coarse), 256)

    def head(self, features, outputs):
        towers = (self.conv(*self.silu(self.silu(x, outputs, 3), outputs, 3), outputs) for x in features)
        return self.node("Concat", *(self.reshaped(x, 1, outputs, -1) for x in towers), axis=2)

    def corners(self, bins):
        """[1, boxes, 4], from a distribution of the distance from each cell's centre to each side."""
        shares = self.node(
            "Softmax", self.node("Transpose", self.reshaped(bins, 1, 4, self.BINS, -1), perm=[0, 2, 1, 3]), axis=1
        )
        distances = self.reshaped(
            self.node("Conv", shares, np.float32(np.arange(self.BINS)).reshape(1, -1, 1, 1)), 1, 4, -1
        )
        cells = {stride: np.indices((self.SIDE // stride,) * 2)[::-1].reshape(2, -1) + 0.5 for stride in (8, 16, 32)}
        centres = np.float32(np.hstack([*cells.values()]))[None]
        strides = np.float32(np.repeat([*cells], [each.shape[1] for each in cells.values()]))
        ends = (
            self.node("Sub", centres, self.part(distances, 0, 2)),
            self.node("Add", centres, self.part(distances, 2, 4)),
        )
        return self.node("Transpose", self.node("Mul", self.node("Concat", *ends, axis=1), strides), perm=[0, 2, 1])


def yolo():
    """With its post-processing: it gives the corners, score and class of each box that suppression keeps."""
    net = _Yolo()
    features = net.features()
    boxes = net.corners(net.head(features, 4 * net.BINS))
    scores = net.node(
        "Sigmoid", net.node("Add", net.head(features, net.CLASSES), np.array(BACKGROUND_LOGIT, np.float32))
    )
    rows = net.node("NonMaxSuppression", boxes, scores, np.int64([100]), np.float32([0.45]), np.float32([0.25]))
    labels, numbers = (net.node("Gather", rows, np.array(column), axis=1) for column in (1, 2))
    kept = net.node("Gather", net.reshaped(boxes, -1, 4), numbers)
    outputs = dict.fromkeys([kept, net.node("GatherND", scores, rows)], TensorProto.FLOAT)
    return _onnx_model(net, [1, 3, net.SIDE, net.SIDE], outputs | {labels: TensorProto.INT64})


APPLICATIONS = {
    "dense": (dense, "tflite"),
    "audio": (audio, "tflite"),
    "detector_i8": (detector_i8, "tflite"),
    "yolo": (yolo, "onnx"),
    "unet": (unet, "onnx"),
}


def seeded_application(name, folder):
    """The path of the model in `folder`, written unless it is there already."""
    make, format_ = APPLICATIONS[name]
    return written_once(folder / f"{name}_seeded.{format_}", make)
