"""ONNX Runtime's operators that look tokens up."""

import functools
from collections.abc import Sequence

from strop.errors import InvalidModel
from strop.importers.onnx.node_builder import NodeBuilder, Quantized
from strop.importers.onnx.operators import normalization
from strop.importers.onnx.operators.shapes import expand_to
from strop.importers.onnx.registry import lowers
from strop.ir.graph import Value
from strop.ir.types import F16, I32
from strop.ops.arithmetic import Add, Equal
from strop.ops.builder import constant
from strop.ops.gather import Gather
from strop.ops.recipes.statistics import reduce
from strop.ops.sequence import Iota


def _rows(
    b: NodeBuilder, tables: Sequence[Value | None], ids: Value, positions: Value | None, kinds: Value | None
) -> list[Value | None]:
    """Each token's row in the tables of words, of positions and of segments."""
    indices = (ids, positions or b.add(Iota(ids.shape[1])), kinds)
    return [b.add(Gather(0), table, at) if table and at else None for table, at in zip(tables, indices, strict=True)]


def _results(
    b: NodeBuilder, rows: Sequence[Value | None], gain: Value, shift: Value, mask: Value | None
) -> list[Value]:
    """The normalised sum of the rows, the number of each entry's tokens that the mask keeps, and the sum itself."""
    total = functools.reduce(functools.partial(b.add, Add()), filter(None, rows))
    y = normalization.layer_normalization(b, total, gain, shift, epsilon=b.operation.attributes.get("epsilon", 1e-12))
    if not mask:
        return [y[0], expand_to(b, constant(0, I32), total.shape[:1]), total]
    return [y[0], b.reshape(reduce(b, "add", b.cast(b.add(Equal(), mask, 1), I32), [1]), total.shape[:1]), total]


@lowers("com.microsoft.EmbedLayerNormalization", raw=True)
def embedding_with_norm(
    b: NodeBuilder,
    ids: Value,
    kinds: Value | None,
    words: Value,
    places: Value,
    segments: Value | None,
    gain: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    """Tables of float16 stay so: only the rows that are looked up become float32."""
    rows = [row and b.widened(row) for row in _rows(b, (words, places, segments), ids, positions, kinds)]
    y, lengths, total = _results(b, rows, b.widened(gain), b.widened(shift), mask)
    return [b.narrowed(y), lengths, b.narrowed(total)] if words.dtype == F16 else [y, lengths, total]


@lowers("com.microsoft.QEmbedLayerNormalization")
def quantized_embedding_with_norm(
    b: NodeBuilder, ids: Value, kinds: Value | None, *inputs: Value | None, epsilon: float = 1e-12
) -> list[Value]:
    """Three tables, the gain and the shift are followed by the mask, their five scales and their five zero points."""
    stored = [*_rows(b, inputs[:3], ids, None, kinds), *inputs[3:5]]
    *rows, gain, shift = (
        x and scale and b.dequantize(Quantized(x, scale, zero_point))
        for x, scale, zero_point in zip(stored, inputs[6:11], inputs[11:], strict=True)
    )
    if not gain or not shift:
        raise InvalidModel("it lacks its gain or its shift")
    return _results(b, rows, gain, shift, inputs[5])[:2]
