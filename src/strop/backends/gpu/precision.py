"""Which tensors and weights `fp16` rounds to float16. Sums, and a partition's inputs and outputs, stay float32."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from strop.ir.graph import Graph, Node, Value
from strop.ir.types import F16, F32, Array
from strop.kernel.fusion import Fusion, Group
from strop.ops.contraction import Conv, MatMul
from strop.ops.interpreter import evaluate
from strop.ops.reduction import Pool

_LARGEST = float(np.finfo(F16).max)
_SMALLEST = float(np.finfo(F16).smallest_normal) * 16
"""Weights that are all smaller than this would lose more than rounding takes from others."""
_HEADROOM = 4
"""A layer that comes this near to overflowing on one input is likely to overflow on another."""


@dataclass(eq=False)
class StepGraph(Graph):
    """A step on its own. It remembers how the step's tensors are stored within the whole model."""

    halves: frozenset[Value] = frozenset()
    fp16: bool = False


def halved_tensors(fusion: Fusion, graph: Graph, kept: Collection[Value]) -> frozenset[Value]:
    """What convolutions make, and what they, products and pools read. Statistics and coordinates keep their range."""
    found = set()
    for group in fusion.groups:
        if group.anchor and isinstance(group.anchor.op, Conv | MatMul | Pool):
            found.update(fusion.stored(value) for value in group.anchor.inputs if not group.computes(value))
            found.update([group.output] * isinstance(group.anchor.op, Conv))
    made = {group.output for group in fusion.groups if group.output.dtype == F32}
    return frozenset((found & made) - {fusion.stored(value) for value in graph.outputs} - set(kept))


def rounds_operands(group: Group) -> bool:
    """Whether the group is one whose weights and inputs `fp16` would round."""
    anchor = group.anchor
    return anchor is not None and isinstance(anchor.op, Conv) and anchor.output.dtype == F32


def operands_fit(group: Group, kept: Collection[Value]) -> bool:
    assert group.anchor is not None
    x, weights = group.anchor.inputs
    peak = 1.0 if weights.data is None else _peak(weights.data)
    return _SMALLEST <= peak <= _LARGEST and group.storage.get(x, x) not in kept


def _peak(array: Array) -> float:
    return float(np.maximum(array.max(), -array.min()))


def out_of_range(graph: Graph, inputs: Sequence[Array], tensors: Iterable[Value]) -> tuple[set[Value], list[Array]]:
    """Those of `tensors` that float16 cannot safely hold for these inputs, and the graph's outputs in float32."""
    known = {*graph.inputs, *(value for node in graph.nodes for value in node.outputs)}
    tapped = [tensor for tensor in tensors if tensor in known]
    arrays = evaluate(Graph(graph.inputs, [*tapped, *graph.outputs], graph.nodes), inputs)
    peaks = zip(tapped, map(_peak, arrays), strict=False)
    found = {tensor for tensor, peak in peaks if peak > _LARGEST / _HEADROOM or 0 < peak < _SMALLEST}
    return found, arrays[len(tapped) :]


def layer_names(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in [x.name for x in node.layers] or [node.op.name]))
