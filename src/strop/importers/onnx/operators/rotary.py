"""Rotary position embeddings."""

from collections.abc import Sequence

import numpy as np

from strop.errors import require
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators.attention import by_token
from strop.importers.onnx.operators.shapes import split_by
from strop.importers.onnx.registry import lowers
from strop.ir.equating import assume_equal
from strop.ir.graph import Value
from strop.ir.types import I32
from strop.ops.arithmetic import Add, Mul, Select
from strop.ops.builder import constant
from strop.ops.gather import Gather
from strop.ops.recipes.parts import slice_along
from strop.ops.recipes.rotary import rotated
from strop.ops.sequence import Iota


def angles_at(b: NodeBuilder, table: Value, positions: Value) -> Value:
    """The rows of a table of sines or cosines: [batch, tokens, pairs]."""
    return b.add(Gather(0), table, positions)


def counted_from(b: NodeBuilder, first: Value, count: int) -> Value:
    """[batch, count] positions that begin at `first`, which has one for each batch entry or one for all."""
    return b.add(Add(), b.reshape(b.cast(first, I32), (first.type.size, 1)), b.add(Iota(count)))


def rotated_heads(b: NodeBuilder, x: Value, cos: Value, sin: Value, interleaved: int, head_axis: int) -> Value:
    """`x` has rank 4, and each of its heads turns by the same angles, [batch, tokens, pairs]."""
    cos, sin = (b.reshape(t, (*t.shape[:head_axis], 1, *t.shape[head_axis:])) for t in (cos, sin))
    return rotated(b, x, cos, sin, bool(interleaved))


@lowers("RotaryEmbedding")
def rotary_embedding(
    b: NodeBuilder,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = x if x.rank == 4 else by_token(b, x, num_heads)
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    cos, sin = (slice_along(b, angles_at(b, t, positions) if positions else t, 2, slice(pairs)) for t in (cos, sin))
    require(assume_equal(cos.shape[2], pairs), f"{cos.type} does not hold {pairs} angles for each token")
    return b.reshape(rotated_heads(b, heads, cos, sin, interleaved, head_axis=1 if x.rank == 4 else 2), x.shape)


@lowers("com.microsoft.RotaryEmbedding")
def microsoft_rotary_embedding(
    b: NodeBuilder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """Positions of rank 0 or 1 are the first token's. As on ONNX Runtime, `scale` has no effect."""
    b.choose("is_packed_batching", is_packed_batching, {0: None})
    positions = positions if positions.rank == 2 else counted_from(b, positions, x.shape[-2])
    heads = num_heads if rotary_embedding_dim else x.shape[-1] // (2 * cos.shape[1])
    return rotary_embedding(
        b, x, cos, sin, positions, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=2 * cos.shape[1]
    )


@lowers("com.microsoft.MRotaryEmbedding")
def multimodal_rotary_embedding(
    b: NodeBuilder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """A token has a position in time, height and width, and each pair of its elements turns by one of the three."""
    b.choose("is_packed_batching", is_packed_batching, {0: None})
    pairs = np.arange(cos.shape[1])
    fits = len(mrope_section) == 3 and min(mrope_section) >= 0 and sum(mrope_section) == pairs.size
    require(fits, f"the sections {list(mrope_section)} are not three parts of {pairs.size} angles")
    in_turns = np.where(pairs < 3 * np.take(mrope_section, pairs % 3), pairs % 3, 0)
    owners = b.choose("mrope_layout", mrope_layout, {0: np.repeat(range(3), mrope_section), 1: in_turns})

    def mixed(table: Value) -> Value:
        time, height, width = (
            b.reshape(part, part.shape[1:]) for part in split_by(b, angles_at(b, table, positions), 0, [1] * 3)
        )
        spatial = b.add(Select(), constant(owners == 1), height, width)
        return b.add(Mul(), b.add(Select(), constant(owners == 0), time, spatial), scale)

    heads = num_heads if rotary_embedding_dim else x.shape[-1] // (2 * pairs.size)
    return rotary_embedding(
        b, x, mixed(cos), mixed(sin), interleaved=interleaved, num_heads=heads, rotary_embedding_dim=2 * pairs.size
    )
