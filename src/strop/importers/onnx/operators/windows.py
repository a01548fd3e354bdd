"""ONNX's way to describe a sliding window, and the move between its axis order and the graph's."""

from collections.abc import Sequence

from strop.errors import Unsupported, require
from strop.importers.onnx.node_builder import NodeBuilder
from strop.ir.graph import Value
from strop.ir.types import Shape
from strop.ops.window import Window


def channels_last(b: NodeBuilder, x: Value) -> Value:
    require(x.rank >= 3, f"{x.type} has no spatial axes")
    return b.transpose(x, (0, *range(2, x.rank), 1))


def channels_first(b: NodeBuilder, x: Value) -> Value:
    return b.transpose(x, (0, x.rank - 1, *range(1, x.rank - 1)))


def pairs_of(pads: Sequence[int], rank: int) -> tuple[tuple[int, int], ...]:
    """ONNX lists every axis's start and then every axis's end."""
    require(len(pads) in (0, 2 * rank), f"{list(pads)} are not two amounts for each of {rank} spatial axes")
    return tuple(zip(pads[:rank], pads[rank:], strict=True)) or ((0, 0),) * rank


def window_over(
    spatial: Shape,
    size: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Window:
    require(len(size) == len(spatial), f"a window of {list(size)} cannot slide over {list(spatial)}")
    window = Window.valid(tuple(size), tuple(strides), tuple(dilations))
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        return window.same(spatial, extra_first=auto_pad == "SAME_LOWER")
    if auto_pad not in ("NOTSET", "VALID", ""):
        raise Unsupported(f"auto_pad is {auto_pad!r}; Strop has NOTSET, VALID, SAME_UPPER and SAME_LOWER")
    return Window(
        window.size, window.strides, window.dilations, pairs_of(() if auto_pad == "VALID" else pads, len(size))
    )
