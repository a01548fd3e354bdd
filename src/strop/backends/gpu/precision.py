"""Which tensors and weights `fp16` rounds to float16. Sums, and a partition's inputs and outputs, stay float32."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from strop.backends.gpu.grouping import source_of
from strop.backends.gpu.render.storage import Part, Storage
from strop.ir.concrete import Concrete
from strop.ir.graph import Graph, Node, Value
from strop.ir.size import Sizes, maybe
from strop.ir.types import F32, Array
from strop.kernel.float16 import HEADROOM, in_range
from strop.kernel.fusion import Fusion
from strop.ops.attention import Attention
from strop.ops.contraction import Conv, MatMul
from strop.ops.interpreter import evaluate
from strop.ops.reduction import Pool

_DEEP = 16


@dataclass(frozen=True)
class Precision:
    """What is rounded to float16 in one partition. By default, nothing is."""

    storage: Storage = field(default_factory=Storage)
    rounding: frozenset[Node] = frozenset()
    """The convolutions and attentions that may round their operands."""
    rounded: frozenset[Value] = frozenset()
    """Every tensor whose values must fit float16."""
    kept_layers: tuple[str, ...] = ()

    def without_views(self, nodes: Sequence[Node], views: Mapping[Value, Value]) -> "Precision":
        """The same decisions for `nodes` on their own, where a view or a part is a tensor like any other."""
        touched = {value for node in nodes for value in (*node.inputs, node.output)}
        halves = {value for value in touched if views.get(value, value) in self.storage.halves}
        return Precision(Storage(halves, self.storage.watched), self.rounding)


def half_precision(fusion: Fusion, graph: Graph, kept: Collection[Value], parts: Mapping[Value, Part]) -> Precision:
    """Halve what convolutions make, and what they, attention, products and pools read, except for `kept`.

    Statistics and coordinates, which need their range, are thus left alone.
    """
    wanted: set[Value] = set()
    rounding, operands, excused = set(), set(), []
    for group in fusion.groups:
        anchor, fits = group.anchor, group.output not in kept
        if anchor and (isinstance(anchor.op, Conv | Pool) or _is_deep_product(anchor)):
            wanted.update(map(fusion.stored, anchor.inputs))
        if anchor and isinstance(anchor.op, Conv) and anchor.output.dtype == F32:
            x, weights = fusion.stored(anchor.inputs[0]), anchor.inputs[1].data
            wanted.add(group.output)
            if x not in kept and (weights is None or in_range(weights)):
                rounding.add(anchor)
                operands.add(x)
            else:
                fits = False
        if anchor and isinstance(anchor.op, Attention):
            makers = {node.output: node for node in group.nodes}
            sources = {fusion.stored(source_of(value, makers)) for value in anchor.inputs[:3]}
            wanted.update(sources)
            if fits := fits and sources.isdisjoint(kept):
                rounding.add(anchor)
                operands.update(sources)
        excused += [] if fits else group.nodes
    results = {fusion.stored(value) for value in graph.outputs if value.dtype == F32}
    made = {group.output for group in fusion.groups if group.output.dtype == F32}
    halves = (wanted & made) - results - set(kept)
    for whole, members in _sharing_memory(parts).items():
        is_wanted = whole in halves or members - {part.whole for part in parts.values()} <= halves
        halves = halves | members if is_wanted and members.isdisjoint([*kept, *results]) else halves - members
        results |= members if whole in results else set()
    names = (name for node in excused for name in [layer.name for layer in node.layers] or [node.op.name])
    storage = Storage(halves, results if halves or operands else (), parts)
    return Precision(storage, frozenset(rounding), frozenset(halves | operands), tuple(dict.fromkeys(names)))


def _sharing_memory(parts: Mapping[Value, Part]) -> dict[Value, set[Value]]:
    """Each outermost concatenation, with itself and its parts. They must all be stored alike."""
    members: dict[Value, set[Value]] = {}
    for part, home in zip(parts, map(Storage(parts=parts).home, parts), strict=True):
        members.setdefault(home, {home}).add(part)
    return members


def _is_deep_product(node: Node) -> bool:
    """A shallow one saves little, and is usually geometry: moved coordinates, or positions times frequencies."""
    return isinstance(node.op, MatMul) and maybe(node.inputs[0].shape[-1] >= _DEEP)


def harmed(
    graph: Graph, rounded: Iterable[Value], inputs: Sequence[Array], outputs: Sequence[Array], sizes: Sizes
) -> set[Value]:
    """After a run that reported a value out of range: those of `rounded` that must go back to float32.

    There are none if the run met only infinities and NaNs that float32 has too.
    """
    tapped = list(rounded)
    arrays = evaluate(Concrete(sizes)(Graph(graph.inputs, [*tapped, *graph.outputs], graph.nodes)), inputs)
    if found := {tensor for tensor, array in zip(tapped, arrays, strict=False) if not in_range(array, HEADROOM)}:
        return found
    spoilt = any((np.isfinite(a) & ~np.isfinite(b)).any() for a, b in zip(arrays[len(tapped) :], outputs, strict=True))
    explained = not all(np.isfinite(array).all() for array in arrays)
    return set() if explained and not spoilt else set(tapped)
