"""The sliding windows of convolutions and pools, as TFLite sizes them."""

import logging

import numpy as np

from strop.errors import require
from strop.importers.tflite.call import Call
from strop.ir.graph import Value
from strop.ops.builder import constant
from strop.ops.window import Window

logger = logging.getLogger(__name__)


def padded(window: Window, x: Value, padding: str) -> Window:
    require(x.rank == len(window.size) + 2, f"it takes a tensor of rank {len(window.size) + 2}, not {x.type}")
    return window.same(x.shape[1:-1]) if padding == "SAME" else window


def empty_output(call: Call, window: Window, x: Value, channels: int) -> Value | None:
    """The result where a window has no position on some axis.

    LiteRT refuses a convolution whose window misses by two strides or more, but no pool.
    """
    axes = zip(x.shape[1:-1], window.pads, window.spans, window.strides, strict=True)
    reaches = [(size + sum(pad) - span + stride, stride) for size, pad, span, stride in axes]
    refused = "CONV" in call.kind and any(reach <= -stride for reach, stride in reaches)
    if refused or all(reach >= stride for reach, stride in reaches):
        return None
    if x.type.size:
        name, spans = call.operator.layer.name, list(window.spans)
        logger.warning("layer %r gives an empty tensor: a window that spans %s does not fit %s", name, spans, x.type)
    spatial = (max(reach, 0) // stride for reach, stride in reaches)
    return constant(np.empty((x.shape[0], *spatial, channels), call.output.dtype))
