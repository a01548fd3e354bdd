"""The attention operators that ONNX Runtime's optimiser and model builder write."""

from collections.abc import Sequence

import numpy as np

from strop.errors import InvalidModel, Unsupported, require
from strop.importers.onnx.node_builder import NodeBuilder, Quantized
from strop.importers.onnx.operators import attention, indexing, matrices, rotary
from strop.importers.onnx.operators.attention import after, by_head, merged_heads, of_rank_4
from strop.importers.onnx.operators.shapes import expand_to, split_by
from strop.importers.onnx.registry import lowers
from strop.ir.equating import assume_equal
from strop.ir.graph import Value
from strop.ir.size import larger
from strop.ir.types import I32
from strop.ops.arithmetic import Add, And, Div, Greater, GreaterEqual, Less, Maximum, Minimum, Mul, Select, Sub
from strop.ops.attention import Attention
from strop.ops.builder import constant
from strop.ops.gather import GatherNd
from strop.ops.movement import Broadcast, Concat
from strop.ops.recipes.parts import slice_along
from strop.ops.sequence import AppendToCache, Iota


def _refuse(**inputs: Value | None) -> None:
    for name, value in inputs.items():
        if value:
            raise Unsupported(f"it has the input {name}; export the model without that")


def _padding_bias(b: NodeBuilder, mask: Value, keys: Value, hidden: float) -> Value | None:
    """The bias for a mask of ones and zeros, or for each entry's length, which its first key's position may follow."""
    batch, count = keys.shape[0], keys.shape[2]
    if mask.rank == 1:
        positions = b.add(Iota(count))
        seen = b.add(Less(), positions, b.reshape(slice_along(b, mask, 0, slice(batch)), (batch, 1)))
        if not assume_equal(mask.shape[0], batch):
            require(assume_equal(mask.shape[0], 2 * batch), f"the mask {mask.type} does not fit a batch of {batch}")
            firsts = b.reshape(slice_along(b, mask, 0, slice(batch, None)), (batch, 1))
            seen = b.add(And(), seen, b.add(GreaterEqual(), positions, firsts))
    elif mask.rank == 2 and not assume_equal(mask.shape[1], count) and assume_equal(mask.shape[1], 1):
        return None  # ONNX Runtime takes this for a placeholder
    else:
        seen = b.add(Greater(), mask, 0)
    seen = b.reshape(seen, (seen.shape[0], *(1,) * (4 - seen.rank), *seen.shape[1:]))
    return b.add(Select(), seen, constant(0, keys.dtype), constant(hidden, keys.dtype))


def _attended(
    b: NodeBuilder, new: Sequence[Value], past: Sequence[Value | None], mask: Value | None, bias: Value | None
) -> tuple[Attention, tuple[Value, ...]]:
    """What Attention and MultiHeadAttention share. `new` is the queries, keys and values, by head."""
    settings = b.operation.attributes
    q, k, v = new[0], after(b, past[0], new[1]), after(b, past[1], new[2])
    bias = bias and of_rank_4(b, bias)
    if padding := mask and _padding_bias(b, mask, k, settings.get("mask_filter_value", -10000.0)):
        bias = b.add(Add(), padding, bias) if bias else padding
    causal = bool(settings.get("unidirectional"))
    if causal and q.shape[2] != 1 and not assume_equal(q.shape[2], new[1].shape[2]) and not assume_equal(q.shape[2], 1):
        raise Unsupported("it is unidirectional, but does not have a new key for each query")
    op = Attention(settings.get("scale") or q.shape[3] ** -0.5, ahead=0 if causal else None)
    return op.given(q, k, v, bias=bias)


def _of_projection(
    b: NodeBuilder, projected: Value, sizes: Sequence[int], past: Value | None, mask: Value | None, bias: Value | None
) -> list[Value]:
    """Queries, keys and values lie side by side in `projected`. Keys and values are stacked in the past and present."""
    settings = b.operation.attributes
    for name in ("do_rotary", "past_present_share_buffer"):  # ONNX Runtime has these only on a GPU
        b.choose(name, settings.get(name, 0), {0: None})
    parts = split_by(b, projected, 2, sizes or [projected.shape[2] // 3] * 3)
    halves = [past and b.reshape(slice_along(b, past, 0, slice(i, i + 1)), past.shape[1:]) for i in range(2)]
    op, inputs = _attended(b, [by_head(b, part, settings["num_heads"]) for part in parts], halves, mask, bias)
    present = [b.add(Concat(0), *(b.reshape(x, (1, *x.shape)) for x in inputs[1:3]))] if b.wants(1) else []
    return [merged_heads(b, b.add(op, *inputs)), *present]


@lowers("com.microsoft.Attention")
def projected_attention(
    b: NodeBuilder,
    x: Value,
    weights: Value,
    offsets: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    bias: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Value]:
    return _of_projection(b, matrices.affine(b, x, weights, False, offsets), qkv_hidden_sizes, past, mask, bias)


@lowers("com.microsoft.QAttention")
def quantized_attention(
    b: NodeBuilder,
    x: Value,
    weights: Value,
    offsets: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Value]:
    """Only the projection is of bytes."""
    product = matrices.real_product(b, Quantized(x, x_scale, x_zero), Quantized(weights, weight_scale, weight_zero))
    return _of_projection(b, b.add(Add(), product, offsets), (), past, mask, None)


@lowers("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    b: NodeBuilder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    offsets: Value | None = None,
    mask: Value | None = None,
    bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    beams: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> list[Value]:
    """Keys and values of rank 4 come from a cache, and so have had their offsets added already."""
    _refuse(past_sequence_length=past_length, cache_indirection=beams)
    if not key or not value:
        raise Unsupported("its keys and values are packed, as for a GPU; optimise the model for the CPU")
    parts = [query, key, value]
    if offsets:
        width = query.shape[2]
        each = split_by(b, offsets, 0, (width, width, offsets.shape[0] - 2 * width))
        parts = [b.add(Add(), x, offset) if x.rank == 3 else x for x, offset in zip(parts, each, strict=True)]
    op, inputs = _attended(b, [by_head(b, x, num_heads) for x in parts], (past_key, past_value), mask, bias)
    scores = [op.scores(b, *inputs)] if b.wants(3) else []
    return [merged_heads(b, b.add(op, *inputs)), *inputs[1:3], *scores]


@lowers("com.microsoft.GroupQueryAttention")
def group_query_attention(
    b: NodeBuilder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    bias: Value | None = None,
    sinks: Value | None = None,
    key_scale: Value | None = None,
    value_scale: Value | None = None,
    query_gain: Value | None = None,
    key_gain: Value | None = None,
    query_lengths: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    smooth_softmax: int = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
) -> list[Value]:
    """Each entry's new tokens end at its last position. In a prompt that is padded on the right, they start at zero."""
    _refuse(k_scale=key_scale, v_scale=value_scale, query_seqlens=query_lengths)
    _refuse(q_norm_weight=query_gain, k_norm_weight=key_gain)
    if not key or not value:
        depth = query.shape[2] // (num_heads + 2 * kv_num_heads)
        query, key, value = split_by(b, query, 2, [n * depth for n in (num_heads, kv_num_heads, kv_num_heads)])
    q, k, v = by_head(b, query, num_heads), by_head(b, key, kv_num_heads), by_head(b, value, kv_num_heads)
    lengths = b.add(Add(), b.reshape(b.cast(last_positions, I32), q.shape[:1]), 1)
    starts = b.add(Maximum(), b.add(Sub(), lengths, q.shape[2]), 0)
    if do_rotary:
        require(cos and sin, "it has do_rotary, but no tables of sines and cosines")
        positions = positions or rotary.counted_from(b, starts, q.shape[2])
        cosines, sines = (rotary.angles_at(b, table, positions) for table in (cos, sin) if table)
        q, k = (rotary.rotated_heads(b, x, cosines, sines, rotary_interleaved, head_axis=1) for x in (q, k))
    if sliding_window_cache:
        _refuse(attention_bias=bias)
        if not past_key or not past_value or not 0 < local_window_size <= past_key.shape[2]:
            raise InvalidModel(
                f"its caches must have room for its window of {local_window_size}, even at the first step"
            )
        room = past_key.shape[2]
        before, now = (_evicted(b, count, room, local_window_size) for count in (starts, lengths))
        starts, lengths = (b.add(Sub(), position, before) for position in (starts, lengths))
        k, v = (b.add(AppendToCache(room + q.shape[2]), *pair, starts) for pair in ((past_key, k), (past_value, v)))
        present = [_rows_from(b, cache, b.add(Sub(), now, before), room) for cache in (k, v)]
    else:
        k, v = present = [_appended(b, *pair, starts, total_length) for pair in ((past_key, k), (past_value, v))]
    behind = local_window_size - 1 if local_window_size > 0 else None
    op = Attention(scale or q.shape[3] ** -0.5, behind=behind, ahead=0 if causal else None, softcap=softcap)
    sinks = sinks or (constant(np.zeros(num_heads), q.dtype) if smooth_softmax == 1 else None)
    op, inputs = op.given(q, k, v, bias=bias and _for_each_key(b, bias, k), starts=starts, lengths=lengths, sinks=sinks)
    results = [merged_heads(b, b.add(op, *inputs)), *present]
    if b.wants(3):
        b.choose("qk_output", qk_output, {2: None})
        b.choose("sliding_window_cache", sliding_window_cache, {0: None})
        results.append(slice_along(b, attention.probabilities(b, op, inputs), 3, slice(b.number(total_length))))
    return results


def _appended(b: NodeBuilder, past: Value | None, new: Value, starts: Value, total_length: Value) -> Value:
    """A past that has room for the total length keeps its size. An empty one need not have the heads' depth."""
    if past is None or (past.rank == 4 and not past.shape[3] and not past.shape[2]):
        # A row of zeros means the same as no row, and a GPU takes no empty tensors.
        zeros = b.add(Broadcast((*new.shape[:2], 1, new.shape[3])), constant(np.zeros((1, 1, 1, 1), new.dtype)))
        return b.add(AppendToCache(larger(b.number(total_length), 0)), zeros, new, starts)
    return b.add(AppendToCache(larger(b.number(total_length), past.shape[2])), past, new, starts)


def _evicted(b: NodeBuilder, tokens: Value, room: int, window: int) -> Value:
    """How many tokens a sliding cache has dropped. Whenever it is full, it drops all that no query will see."""
    step = room - window + 1
    excess = b.add(Maximum(), b.add(Sub(), tokens, room), 0)
    return b.add(Mul(), b.add(Div(), b.add(Add(), excess, step - 1), step), step)


def _rows_from(b: NodeBuilder, cache: Value, firsts: Value, count: int) -> Value:
    """`count` rows from each entry's first. Beyond the end, the last row repeats."""
    rows = b.add(Minimum(), rotary.counted_from(b, firsts, count), cache.shape[2] - 1)
    rows = expand_to(b, b.reshape(rows, (cache.shape[0], 1, count)), (*cache.shape[:2], count))
    return b.add(GatherNd(), cache, indexing.coordinates(b, rows, 2))


def _for_each_key(b: NodeBuilder, bias: Value, keys: Value) -> Value:
    return attention.for_all_keys(b, slice_along(b, bias, 3, slice(keys.shape[2])), keys)
