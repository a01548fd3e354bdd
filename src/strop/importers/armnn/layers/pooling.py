"""Pooling, reductions and resizing."""

from dataclasses import replace

import numpy as np

from strop.errors import require
from strop.importers.armnn.context import LayerContext, Operand, lowers
from strop.importers.armnn.layers.linear import window_of
from strop.ir.graph import Value
from strop.ir.types import F32, I32, Array, Shape
from strop.ops.arithmetic import Div, Mul, Select
from strop.ops.base import normalized_axis
from strop.ops.builder import Builder, constant
from strop.ops.fixed_point import DivideRounding
from strop.ops.functions import Sqrt
from strop.ops.recipes.statistics import arg_extreme, window_counts
from strop.ops.reduction import Pool
from strop.ops.window import Window

_REDUCTIONS = {"Sum": "SUM", "Max": "REDUCE_MAX", "Mean": "MEAN", "Min": "REDUCE_MIN", "Prod": "REDUCE_PROD"}


@lowers("Pooling2d", "Pooling3d")
def pool(layer: LayerContext) -> Value:
    b, algorithm = layer.b, layer.choice("PoolType", {name: name for name in ("Max", "Average", "L2")})
    in_bytes = layer.on_bytes() and layer.keeps_scale() and algorithm != "L2"
    x = layer.channels_last(layer.stored())
    window, counted, inside = _pooling_window(layer, x.shape[1:-1])
    window.output_shape(x.type)
    covered = _counts(window, x.shape[1:-1])
    counts = covered if layer["PaddingMethod"] == "Exclude" else _counts(counted, inside)
    if in_bytes and covered.all() and algorithm == "Max":
        return layer.in_own_layout(b.add(Pool("max", window), x))
    if in_bytes and covered.all() and (counts == covered).all():
        total = b.add(Pool("add", window), b.cast(x, I32))
        return layer.in_own_layout(b.cast(b.add(DivideRounding(), total, constant(counts, I32)), x.dtype))
    x = layer.channels_last(layer.real())
    if algorithm == "Max":
        pooled = b.add(Pool("max", window), x)
        pooled = pooled if covered.all() else b.add(Select(), constant(covered > 0), pooled, 0)
    else:
        total = b.add(Pool("add", window), x if algorithm == "Average" else b.add(Mul(), x, x))
        pooled = b.add(Div(), total, constant(np.maximum(counts, 1), F32))
        pooled = pooled if algorithm == "Average" else b.add(Sqrt(), pooled)
    return layer.in_own_layout(layer.result(pooled))


def _pooling_window(layer: LayerContext, spatial: Shape) -> tuple[Window, Window, Shape]:
    """The window; and that which counts the descriptor's padding, with the shape that it slides over."""
    names = ("Depth", "Height", "Width") if layer.kind == "Pooling3d" else ("Height", "Width")
    require(len(spatial) == len(names), f"it pools over {len(names)} axes, not {len(spatial)}")
    size = tuple(layer[f"Pool{name}"] for name in names)
    if not layer["StrideX"] and not layer["StrideY"]:  # how Arm NN spells global pooling
        layer.settings = {**layer.settings, **dict.fromkeys(("StrideX", "StrideY", "StrideZ"), 2**30)}
    window, extras = window_of(layer, size), []
    padded = tuple(length + sum(pad) for length, pad in zip(spatial, window.pads, strict=True))
    for length, taps, stride, (before, after) in zip(padded, size, window.strides, window.pads, strict=True):
        extra = (taps - length) % stride if layer["OutputShapeRounding"] == "Ceiling" and stride < 2**30 else 0
        last_start = (length + extra - taps) // stride * stride
        if last_start >= length - after and last_start:  # the last window must start ahead of the final padding
            extra = last_start - stride + taps - length
        require(before >= 0 and after + extra >= -length, "its padding is out of range")
        extras.append(extra)
    pads = tuple((before, max(after + extra, 0)) for (before, after), extra in zip(window.pads, extras, strict=True))
    inside = tuple(length + min(extra, 0) for length, extra in zip(padded, extras, strict=True))
    return replace(window, pads=pads), replace(window, pads=tuple((0, max(extra, 0)) for extra in extras)), inside


@lowers("Mean", "Reduce")
def reduction(layer: LayerContext) -> Value:
    kind = "MEAN" if layer.kind == "Mean" else layer.choice("ReduceOperation", _REDUCTIONS)
    axes, keep = list(layer["Axis"] or range(layer.stored().rank)), bool(layer["KeepDims"])
    if kind == "MEAN" and layer.on_bytes():
        return layer.tflite(kind, layer.operand(), axes, keep_dims=keep)
    return layer.result(layer.tflite(kind, layer.numbers(), axes, keep_dims=keep))


@lowers("ArgMinMax")
def position_of_extreme(layer: LayerContext) -> Value:
    x = layer.stored()
    axis = normalized_axis(layer["Axis"], x.rank)
    found = arg_extreme(layer.b, "max" if layer.choice("Function", {"Max": True, "Min": False}) else "min", x, axis)
    return layer.b.cast(layer.b.reshape(found, x.shape[:axis] + x.shape[axis + 1 :]), layer.output.dtype)


@lowers("Resize", "ResizeBilinear")
def resize(layer: LayerContext) -> Value:
    methods = {"Bilinear": "RESIZE_BILINEAR", "NearestNeighbor": "RESIZE_NEAREST_NEIGHBOR"}
    kind = layer.choice("Method", methods) if layer.kind == "Resize" else methods["Bilinear"]
    in_bytes = layer.on_bytes() and layer.keeps_scale()
    resized = layer.tflite(
        kind,
        Operand(layer.channels_last(layer.stored() if in_bytes else layer.real())),
        [layer["TargetHeight"], layer["TargetWidth"]],
        align_corners=bool(layer["AlignCorners"]),
        half_pixel_centers=bool(layer["HalfPixelCenters"]),
    )
    return layer.in_own_layout(resized if in_bytes else layer.result(resized))


def _counts(window: Window, spatial: Shape) -> Array:
    counts = window_counts(Builder(), window, spatial).data
    assert counts is not None  # Arm NN's shapes are fixed
    return counts
