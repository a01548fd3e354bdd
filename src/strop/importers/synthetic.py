"""A built-in model for timing. Its weights are seeded noise, so it classifies nothing."""

import math
from typing import Any

import numpy as np

from strop.importers.network import Network
from strop.importers.tflite.document import Tensor

# (expansion, output channels, blocks, first stride)
_STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))
_SCALES: dict[str, dict[str, Any]] = {
    "RELU6": {"scale": 6 / 255, "zero_point": -128},
    "NONE": {"scale": 13 / 255, "zero_point": 0},
}


def mobilenet_v2(quantized: bool) -> Network:
    """MobileNetV2 1.0 from a 224x224 image to 1001 logits, in float32 or in int8 with a scale for each channel."""
    layers = _Layers(quantized)
    network = layers.network
    if quantized:
        x = network.input("image", (1, 224, 224, 3), "int8", scale=1 / 127.5)
    else:
        x = network.input("image", (1, 224, 224, 3))
    x = layers.convolve("stem", x, 32, "RELU6", size=3, stride=2)
    strides = [(*stage[:2], stage[3] if i == 0 else 1) for stage in _STAGES for i in range(stage[2])]
    for number, (expansion, outputs, stride) in enumerate(strides):
        x = layers.inverted_residual(f"block_{number}", x, expansion, outputs, stride)
    x = network.add("MEAN", layers.convolve("head", x, 1280, "RELU6"), [1, 2], keep_dims=True, name="pool")
    network.output(network.add("RESHAPE", layers.convolve("classifier", x, 1001, "NONE"), [1, -1], name="logits"))
    return network


class _Layers:
    def __init__(self, quantized: bool) -> None:
        self.network, self._quantized, self._rng = Network(), quantized, np.random.default_rng(0)

    def _result(self, activation: str) -> dict[str, Any]:
        return {"fused_activation_function": activation, **(_SCALES[activation] if self._quantized else {})}

    def inverted_residual(self, name: str, x: Tensor, expansion: int, outputs: int, stride: int) -> Tensor:
        hidden, residual = x.shape[3] * expansion, stride == 1 and x.shape[3] == outputs
        y = self.convolve(f"{name}/expand", x, hidden, "RELU6") if expansion > 1 else x
        y = self.convolve(f"{name}/depthwise", y, hidden, "RELU6", size=3, stride=stride, depthwise=True)
        y = self.convolve(f"{name}/project", y, outputs, "NONE", gain=0.25 if residual else 1)
        if residual:
            y = self.network.add("ADD", x, y, name=f"{name}/add", **self._result("NONE"))
        return y

    def convolve(
        self,
        name: str,
        x: Tensor,
        outputs: int,
        activation: str,
        size: int = 1,
        stride: int = 1,
        gain: float = 1,
        depthwise: bool = False,
    ) -> Tensor:
        """The weights multiply the mean square of the input by `gain`, so that activations stay near 1."""
        shape = (outputs, size, size, 1 if depthwise else x.shape[3])
        spread = math.sqrt(3 * gain * (1 if activation == "NONE" else 2) / math.prod(shape[1:]))
        levels = self._rng.integers(-127, 128, shape, np.int8)
        scales = self._rng.uniform(0.8, 1.2, outputs).astype(np.float32) * (spread / 127)
        bias = self._rng.standard_normal(outputs, np.float32) * 0.05
        order = (3, 1, 2, 0) if depthwise else (0, 1, 2, 3)
        parameters: tuple[Any, Any]
        if x.quantization:
            weights = self.network.constant(levels.transpose(order), scale=scales, axis=order.index(0))
            parameters = weights, np.rint(bias / (scales * x.quantization.scale)).astype(np.int32)
        else:
            parameters = (levels * scales[:, None, None, None]).transpose(order), bias
        kind, options = "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D", self._result(activation)
        y: Tensor = self.network.add(kind, x, *parameters, name=name, stride_h=stride, stride_w=stride, **options)
        return y
