"""MobileNetV2 and ResNet-50, in torchvision's architecture with batch norm folded, as model files.

The weights are seeded noise, scaled so that activations stay near 1: the models are for timing and classify nothing.

    python -m benchmarks.seeded FOLDER [--batch N]
"""

import argparse
import math
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

IMAGE_SIZE = 224
CLASSES = 1000


class Architectures:
    """The two networks, over a format's `convolve`, `add`, `max_pool` and `classify`."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def parameters(self, shape, gain):
        """Weights [outputs, ...] that multiply the mean square of their input by `gain`, and a small bias."""
        weights = self.rng.standard_normal(shape, np.float32) * math.sqrt(gain / math.prod(shape[1:]))
        return weights, self.rng.standard_normal(shape[0], np.float32) * 0.05

    def conv(self, x, inputs, outputs, size=1, stride=1, groups=1, activation=None, gain=None):
        weights, bias = self.parameters((outputs, size, size, inputs // groups), gain or (2 if activation else 1))
        return self.convolve(x, weights, bias, stride, groups, activation)

    def mobilenet_v2(self, x):
        x, channels = self.conv(x, 3, 32, 3, 2, activation="relu6"), 32
        stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2)]
        for expansion, outputs, repeats, first_stride in [*stages, (6, 320, 1, 1)]:
            for stride in [first_stride] + [1] * (repeats - 1):
                hidden, residual = channels * expansion, stride == 1 and channels == outputs
                y = self.conv(x, channels, hidden, activation="relu6") if expansion > 1 else x
                y = self.conv(y, hidden, hidden, 3, stride, hidden, "relu6")
                y = self.conv(y, hidden, outputs, gain=0.25 if residual else 1)
                x, channels = self.add(x, y, None) if residual else y, outputs
        x = self.conv(x, channels, 1280, activation="relu6")
        return self.classify(x, *self.parameters((CLASSES, 1280), 1))

    def resnet_50(self, x):
        x, channels = self.max_pool(self.conv(x, 3, 64, 7, 2, activation="relu")), 64
        for width, repeats, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
            for stride in [first_stride] + [1] * (repeats - 1):
                y = self.conv(x, channels, width, activation="relu")
                y = self.conv(y, width, width, 3, stride, activation="relu")
                y = self.conv(y, width, 4 * width, gain=0.1)
                shortcut = x if channels == 4 * width else self.conv(x, channels, 4 * width, 1, stride)
                x, channels = self.add(y, shortcut, "relu"), 4 * width
        return self.classify(x, *self.parameters((CLASSES, channels), 1))


class OnnxNetwork(Architectures):
    """NCHW, with the operators that PyTorch's exporter writes."""

    def __init__(self):
        super().__init__()
        self.nodes, self.initializers = [], []

    def node(self, operator, *inputs, **attributes):
        name = f"{operator}_{len(self.nodes)}"
        names = [v if isinstance(v, str) else f"{name}_constant_{i}" for i, v in enumerate(inputs)]
        self.initializers += [numpy_helper.from_array(v, n) for v, n in zip(inputs, names, strict=True) if v is not n]
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def activate(self, x, activation):
        if activation == "relu6":
            return self.node("Clip", x, np.array(0, np.float32), np.array(6, np.float32))
        return self.node("Relu", x) if activation else x

    def convolve(self, x, weights, bias, stride, groups, activation):
        size = weights.shape[1]
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        y = self.node("Conv", x, weights.transpose(0, 3, 1, 2), bias, group=groups, **window)
        return self.activate(y, activation)

    def add(self, a, b, activation):
        return self.activate(self.node("Add", a, b), activation)

    def max_pool(self, x):
        return self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def classify(self, x, weights, bias):
        return self.node("Gemm", self.node("Flatten", self.node("GlobalAveragePool", x)), weights, bias, transB=1)

    def serialized(self, architecture, batch):
        output = getattr(self, architecture)("input")
        graph = helper.make_graph(
            self.nodes,
            architecture,
            [helper.make_tensor_value_info("input", TensorProto.FLOAT, [batch, 3, IMAGE_SIZE, IMAGE_SIZE])],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, [batch, CLASSES])],
            self.initializers,
        )
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        return model.SerializeToString()


class TfliteNetwork(Architectures):
    """NHWC, with the same weights and the same padding."""

    def __init__(self):
        from tests.support.tflite_writer import ModelWriter  # needs LiteRT, which the ONNX form does not

        super().__init__()
        self.model = ModelWriter()

    def padded(self, x, pixels):
        return self.model.op("PAD", x, [[0, 0], [pixels] * 2, [pixels] * 2, [0, 0]])

    def convolve(self, x, weights, bias, stride, groups, activation):
        size = weights.shape[1]
        options = {"stride_h": stride, "stride_w": stride, "fused_activation_function": (activation or "none").upper()}
        if stride > 1 and size > 1:
            x, options["padding"] = self.padded(x, size // 2), "VALID"
        if groups == 1:
            return self.model.op("CONV_2D", x, weights, bias, **options)
        weights = np.ascontiguousarray(weights.transpose(3, 1, 2, 0))
        return self.model.op("DEPTHWISE_CONV_2D", x, weights, bias, depth_multiplier=1, **options)

    def add(self, a, b, activation):
        return self.model.op("ADD", a, b, fused_activation_function=(activation or "none").upper())

    def max_pool(self, x):
        window = {"filter_height": 3, "filter_width": 3, "stride_h": 2, "stride_w": 2}
        return self.model.op("MAX_POOL_2D", self.padded(x, 1), padding="VALID", **window)

    def classify(self, x, weights, bias):
        return self.model.op("FULLY_CONNECTED", self.model.op("MEAN", x, [1, 2]), weights, bias)

    def serialized(self, architecture, batch):
        output = getattr(self, architecture)(self.model.input((batch, IMAGE_SIZE, IMAGE_SIZE, 3)))
        # XNNPACK declines a convolution whose shapes the file omits, and LiteRT is then several times slower.
        return self.model.finish_with_shapes(output)


ARCHITECTURES = ("mobilenet_v2", "resnet_50")
FORMATS = {"onnx": OnnxNetwork, "tflite": TfliteNetwork}


def seeded_model(architecture, format_, folder, batch=1):
    """The path of the model in `folder`, written unless it is there already."""
    path = Path(folder) / f"{architecture}_seeded_batch{batch}.{format_}"
    return written_once(path, lambda: FORMATS[format_]().serialized(architecture, batch))


def written_once(path, make):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{path.name}.partial")
        partial.write_bytes(make())
        partial.replace(path)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--batch", type=int, default=1)
    args = parser.parse_args()
    for architecture in ARCHITECTURES:
        for format_ in FORMATS:
            print(seeded_model(architecture, format_, args.folder, args.batch))
