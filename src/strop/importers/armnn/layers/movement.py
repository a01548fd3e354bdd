"""Layers that rearrange elements."""

import itertools

import numpy as np

from strop.errors import Unsupported, require
from strop.importers.armnn.site import Operand, Site, lowers
from strop.importers.tflite.operators.movement import joined
from strop.importers.tflite.quantized import range_of
from strop.ir.graph import Value
from strop.ir.types import Shape
from strop.ops.base import normalized_axis
from strop.ops.builder import constant


@lowers("Reshape")
def reshape(site: Site) -> Value:
    return site.b.reshape(site.stored(), site["TargetShape"])


@lowers("Permute", "Transpose")
def permute(site: Site) -> Value:
    """Permute says where each axis goes, and Transpose where each comes from."""
    axes = site["DimMappings"]
    require(sorted(axes) == list(range(site.stored().rank)), f"{list(axes)} does not permute {site.stored().type}")
    return site.b.transpose(site.stored(), np.argsort(axes) if site.kind == "Permute" else axes)


@lowers("ChannelShuffle")
def shuffle_channels(site: Site) -> Value:
    b, x = site.b, site.in_output_type()
    axis = normalized_axis(site["Axis"], x.rank)
    groups = b.reshape(x, (int(np.prod(x.shape[:axis])), site["NumGroups"], -1, int(np.prod(x.shape[axis + 1 :]))))
    return b.reshape(b.transpose(groups, (0, 2, 1, 3)), x.shape)


@lowers("Concat", "Merger")
def concatenate(site: Site) -> Value:
    origins, count = site["ViewOrigins"], len(site.operands)
    fits = len(origins) == count and all(len(origin) == site.stored(i).rank for i, origin in enumerate(origins))
    require(count and fits, "it needs one origin for each input, of that input's rank")
    axes = {axis for origin in origins for axis, start in enumerate(origin) if start}
    axis, order = min(axes, default=0), sorted(range(count), key=origins.__getitem__)
    parts = [site.in_output_type(i) for i in order]
    starts = itertools.accumulate((part.shape[axis] for part in parts[:-1] if part.rank > axis), initial=0)
    if len(axes) > 1 or [sum(origins[i]) for i in order] != list(starts):
        raise Unsupported("its inputs must lie side by side along one axis")
    return joined(site.b, parts, axis)


def _block(site: Site, origin: Shape, size: Shape) -> Value:
    x = site.stored()
    fits = len(origin) == len(size) == x.rank and all(np.add(origin, size) <= x.shape)
    require(fits, f"{x.type} has no block of {list(size)} at {list(origin)}")
    return site.b.slice(x, [slice(start, start + length) for start, length in zip(origin, size, strict=True)])


@lowers("Splitter")
def split(site: Site) -> list[Value]:
    return [_block(site, *view) for view in zip(site["ViewOrigins"], site["ViewSizes"], strict=False)]


@lowers("Slice")
def slice_(site: Site) -> Value:
    return _block(site, site["Begin"], site["Size"])


@lowers("StridedSlice")
def strided_slice(site: Site) -> Value:
    masks = {
        "begin_mask": site["BeginMask"],
        "end_mask": site["EndMask"],
        "shrink_axis_mask": site["ShrinkAxisMask"],
        "ellipsis_mask": site["EllipsisMask"],
        "new_axis_mask": site["NewAxisMask"],
    }
    return site.tflite("STRIDED_SLICE", site.stored(), site["Begin"], site["End"], site["Stride"], **masks)


@lowers("Stack")
def stack(site: Site) -> Value:
    return site.tflite("PACK", *map(site.in_output_type, range(max(len(site.operands), 1))), axis=site["Axis"])


@lowers("Pad")
def pad(site: Site) -> Value:
    """The value to pad with is a stored one, not a real one."""
    x, value = site.stored(), site["PadValue"]
    if site.settings.get("PaddingMode", "Constant") != "Constant":
        mode = site.choice("PaddingMode", {"Reflect": "REFLECT", "Symmetric": "SYMMETRIC"})
        return site.tflite("MIRROR_PAD", x, site["PadList"], mode=mode)
    require(x.dtype.kind == "f" or range_of(x.dtype)[0] <= value <= range_of(x.dtype)[1], f"{value} is no {x.dtype}")
    return site.tflite("PADV2", x, site["PadList"], constant(value, x.dtype))


@lowers("SpaceToDepth", "DepthToSpace")
def shuffle_depth(site: Site) -> Value:
    kind = "SPACE_TO_DEPTH" if site.kind == "SpaceToDepth" else "DEPTH_TO_SPACE"
    return site.in_own_layout(
        site.tflite(kind, site.channels_last(site.in_output_type()), block_size=site["BlockSize"])
    )


@lowers("SpaceToBatchNd", "BatchToSpaceNd")
def shuffle_batch(site: Site) -> Value:
    kind, edges = ("SPACE_TO_BATCH_ND", "PadList") if site.kind == "SpaceToBatchNd" else ("BATCH_TO_SPACE_ND", "Crops")
    x = Operand(site.channels_last(site.in_output_type()), site.output.quantization)
    return site.in_own_layout(site.tflite(kind, x, site["BlockShape"], site[edges]))


@lowers("Gather")
def gather(site: Site) -> Value:
    return site.tflite("GATHER", site.in_output_type(), site.stored(1), axis=site["Axis"])


@lowers("GatherNd")
def gather_nd(site: Site) -> Value:
    return site.tflite("GATHER_ND", site.in_output_type(), site.stored(1))
