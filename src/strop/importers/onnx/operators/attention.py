"""The standard's attention, and what it shares with ONNX Runtime's."""

import math
from dataclasses import replace

from strop.errors import require
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators.shapes import expand_to
from strop.importers.onnx.registry import lowers
from strop.ir.equating import assume_equal
from strop.ir.graph import Value
from strop.ir.types import BOOL, I32
from strop.ops.arithmetic import Mul, Sub
from strop.ops.attention import Attention
from strop.ops.builder import constant
from strop.ops.movement import Concat, Pad

_SWAP = (0, 2, 1, 3)


def by_token(b: NodeBuilder, x: Value, heads: int) -> Value:
    """[batch, tokens, heads * depth] as [batch, tokens, heads, depth]."""
    require(x.rank == 3 and heads > 0 and not x.shape[2] % heads, f"{x.type} does not split into {heads} heads")
    return b.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))


def by_head(b: NodeBuilder, x: Value, heads: int) -> Value:
    """[batch, heads, tokens, depth], which `x` is already if it has rank 4."""
    return x if x.rank == 4 else b.transpose(by_token(b, x, heads), _SWAP)


def merged_heads(b: NodeBuilder, x: Value) -> Value:
    """The reverse of `by_head`."""
    return b.reshape(b.transpose(x, _SWAP), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def of_rank_4(b: NodeBuilder, x: Value) -> Value:
    return b.reshape(x, (1,) * (4 - x.rank) + x.shape)


def after(b: NodeBuilder, past: Value | None, x: Value) -> Value:
    return b.add(Concat(2), past, x) if past else x


def _starts_after_past(b: NodeBuilder, q: Value, new_keys: Value, keys: Value) -> Value | None:
    """The first query is at the first new key. If there is a new key for each query, Attention need not be told."""
    if assume_equal(q.shape[2], new_keys.shape[2]):
        return None
    return expand_to(b, constant(keys.shape[2] - new_keys.shape[2], I32), q.shape[:1])


def probabilities(b: NodeBuilder, op: Attention, inputs: tuple[Value, ...]) -> Value:
    return b.add(Mul(), *op.weights(b, *inputs))


@lowers("Attention")
def attention(
    b: NodeBuilder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 0,
) -> list[Value]:
    """The softmax is never taken in less than float32, whatever `softmax_precision` allows."""
    q, new_keys = by_head(b, query, q_num_heads), by_head(b, key, kv_num_heads)
    k, v = after(b, past_key, new_keys), after(b, past_value, by_head(b, value, kv_num_heads))
    plain = Attention(q.shape[3] ** -0.5 if scale is None else scale)
    capped = replace(plain, softcap=max(softcap, 0.0))
    behind, ahead = (size if size >= 0 else None for size in (left_window_size, 0 if is_causal else right_window_size))
    lengths, starts = lengths and b.cast(lengths, I32), None
    if (behind, ahead) != (None, None):
        starts = b.add(Sub(), lengths, q.shape[2]) if lengths else _starts_after_past(b, q, new_keys, k)
    masks = {"mask" if mask.dtype == BOOL else "bias": for_all_keys(b, mask, k)} if mask else {}
    op, inputs = replace(capped, behind=behind, ahead=ahead).given(q, k, v, starts=starts, lengths=lengths, **masks)
    y = b.add(op, *inputs)
    results = [merged_heads(b, y) if query.rank == 3 else y, k, v]
    if b.wants(3):
        stage = b.choose("qk_matmul_output_mode", qk_matmul_output_mode, {0: plain, 1: capped, 2: op, 3: None})
        results.append(stage.scores(b, *inputs[: 3 + len(stage.extras)]) if stage else probabilities(b, op, inputs))
    return results


def for_all_keys(b: NodeBuilder, mask: Value, keys: Value) -> Value:
    """A mask that is too short hides the rest of the keys."""
    mask = of_rank_4(b, mask if mask.dtype == BOOL else b.cast(mask, keys.dtype))
    if assume_equal(mask.shape[3], keys.shape[2]):
        return mask
    hidden = constant(False if mask.dtype == BOOL else -math.inf, mask.dtype)
    return b.add(Pad(((0, 0),) * 3 + ((0, keys.shape[2] - mask.shape[3]),)), mask, hidden)
