"""Layers that rearrange elements."""

import itertools

import numpy as np

from strop.errors import Unsupported, require
from strop.importers.armnn.context import LayerContext, Operand, lowers
from strop.importers.tflite.operators.movement import joined
from strop.importers.tflite.quantized import range_of
from strop.ir.graph import Value
from strop.ir.types import Shape
from strop.ops.base import normalized_axis
from strop.ops.builder import constant


@lowers("Reshape")
def reshape(layer: LayerContext) -> Value:
    return layer.b.reshape(layer.stored(), layer["TargetShape"])


@lowers("Permute", "Transpose")
def permute(layer: LayerContext) -> Value:
    """Permute says where each axis goes, and Transpose where each comes from."""
    axes = layer["DimMappings"]
    require(sorted(axes) == list(range(layer.stored().rank)), f"{list(axes)} does not permute {layer.stored().type}")
    return layer.b.transpose(layer.stored(), np.argsort(axes) if layer.kind == "Permute" else axes)


@lowers("ChannelShuffle")
def shuffle_channels(layer: LayerContext) -> Value:
    b, x = layer.b, layer.in_output_type()
    axis = normalized_axis(layer["Axis"], x.rank)
    groups = b.reshape(x, (int(np.prod(x.shape[:axis])), layer["NumGroups"], -1, int(np.prod(x.shape[axis + 1 :]))))
    return b.reshape(b.transpose(groups, (0, 2, 1, 3)), x.shape)


@lowers("Concat", "Merger")
def concatenate(layer: LayerContext) -> Value:
    origins, count = layer["ViewOrigins"], len(layer.operands)
    fits = len(origins) == count and all(len(origin) == layer.stored(i).rank for i, origin in enumerate(origins))
    require(count and fits, "it needs one origin for each input, of that input's rank")
    axes = {axis for origin in origins for axis, start in enumerate(origin) if start}
    axis, order = min(axes, default=0), sorted(range(count), key=origins.__getitem__)
    parts = [layer.in_output_type(i) for i in order]
    starts = itertools.accumulate((part.shape[axis] for part in parts[:-1] if part.rank > axis), initial=0)
    if len(axes) > 1 or [sum(origins[i]) for i in order] != list(starts):
        raise Unsupported("its inputs must lie side by side along one axis")
    return joined(layer.b, parts, axis)


def _block(layer: LayerContext, origin: Shape, size: Shape) -> Value:
    x = layer.stored()
    fits = len(origin) == len(size) == x.rank and all(np.add(origin, size) <= x.shape)
    require(fits, f"{x.type} has no block of {list(size)} at {list(origin)}")
    return layer.b.slice(x, [slice(start, start + length) for start, length in zip(origin, size, strict=True)])


@lowers("Splitter")
def split(layer: LayerContext) -> list[Value]:
    return [_block(layer, *view) for view in zip(layer["ViewOrigins"], layer["ViewSizes"], strict=False)]


@lowers("Slice")
def slice_(layer: LayerContext) -> Value:
    return _block(layer, layer["Begin"], layer["Size"])


@lowers("StridedSlice")
def strided_slice(layer: LayerContext) -> Value:
    masks = {
        "begin_mask": layer["BeginMask"],
        "end_mask": layer["EndMask"],
        "shrink_axis_mask": layer["ShrinkAxisMask"],
        "ellipsis_mask": layer["EllipsisMask"],
        "new_axis_mask": layer["NewAxisMask"],
    }
    return layer.tflite("STRIDED_SLICE", layer.stored(), layer["Begin"], layer["End"], layer["Stride"], **masks)


@lowers("Stack")
def stack(layer: LayerContext) -> Value:
    return layer.tflite("PACK", *map(layer.in_output_type, range(max(len(layer.operands), 1))), axis=layer["Axis"])


@lowers("Pad")
def pad(layer: LayerContext) -> Value:
    """The value to pad with is a stored one, not a real one."""
    x, value = layer.stored(), layer["PadValue"]
    if layer.settings.get("PaddingMode", "Constant") != "Constant":
        mode = layer.choice("PaddingMode", {"Reflect": "REFLECT", "Symmetric": "SYMMETRIC"})
        return layer.tflite("MIRROR_PAD", x, layer["PadList"], mode=mode)
    require(x.dtype.kind == "f" or range_of(x.dtype)[0] <= value <= range_of(x.dtype)[1], f"{value} is no {x.dtype}")
    return layer.tflite("PADV2", x, layer["PadList"], constant(value, x.dtype))


@lowers("SpaceToDepth", "DepthToSpace")
def shuffle_depth(layer: LayerContext) -> Value:
    kind = "SPACE_TO_DEPTH" if layer.kind == "SpaceToDepth" else "DEPTH_TO_SPACE"
    return layer.in_own_layout(
        layer.tflite(kind, layer.channels_last(layer.in_output_type()), block_size=layer["BlockSize"])
    )


@lowers("SpaceToBatchNd", "BatchToSpaceNd")
def shuffle_batch(layer: LayerContext) -> Value:
    kind, edges = ("SPACE_TO_BATCH_ND", "PadList") if layer.kind == "SpaceToBatchNd" else ("BATCH_TO_SPACE_ND", "Crops")
    x = Operand(layer.channels_last(layer.in_output_type()), layer.output.quantization)
    return layer.in_own_layout(layer.tflite(kind, x, layer["BlockShape"], layer[edges]))


@lowers("Gather")
def gather(layer: LayerContext) -> Value:
    return layer.tflite("GATHER", layer.in_output_type(), layer.stored(1), axis=layer["Axis"])


@lowers("GatherNd")
def gather_nd(layer: LayerContext) -> Value:
    return layer.tflite("GATHER_ND", layer.in_output_type(), layer.stored(1))
