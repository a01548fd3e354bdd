"""Operators on boxes."""

import math

from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators.shapes import split_by
from strop.importers.onnx.operators.windows import channels_first, channels_last
from strop.importers.onnx.registry import lowers
from strop.ir.graph import Value
from strop.ops.arithmetic import Add, Mul, Sub
from strop.ops.builder import constant
from strop.ops.movement import Concat
from strop.ops.regions import RoiAlign, SuppressByClass


@lowers("NonMaxSuppression")
def non_max_suppression(
    b: NodeBuilder,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    least: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    if center_point_box:
        centres, sides = split_by(b, boxes, 2, (2, 2))
        halves = b.add(Mul(), sides, 0.5)
        boxes = b.add(Concat(2), b.add(Sub(), centres, halves), b.add(Add(), centres, halves))
    defaults = (constant(0), constant(0.0), constant(-math.inf))
    settings = (given or default for given, default in zip((limit, overlap, least), defaults, strict=True))
    return b.add(SuppressByClass(), boxes, scores, *settings)


@lowers("RoiAlign")
def roi_align(
    b: NodeBuilder,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Value:
    choices = {"half_pixel": b.opset >= 16, "output_half_pixel": False}
    centred = b.choose("coordinate_transformation_mode", coordinate_transformation_mode, choices)
    greatest = b.choose("mode", mode, {"avg": False, "max": True})
    pixels = b.add(Sub(), b.add(Mul(), boxes, spatial_scale), 0.5 if centred else 0)
    op = RoiAlign((output_height, output_width), sampling_ratio, -math.inf if centred else 1, greatest)
    return channels_first(b, b.add(op, channels_last(b, x), pixels, images))
