"""Cuts a graph into fused groups, within a device's limit on a kernel's arguments."""

from collections.abc import Mapping, Sequence

from strop.artifact.gpu import GpuTarget
from strop.ir.graph import Graph, Node, Value
from strop.ir.size import surely
from strop.kernel.fusion import MAX_NODES, Fusion, Group, fuse
from strop.ops.append import Append
from strop.ops.attention import Attention
from strop.ops.base import Elementwise, Movement
from strop.ops.composite import Composite
from strop.ops.contraction import Conv
from strop.ops.movement import Broadcast, Reshape, Slice, Transpose
from strop.passes.concatenations import concatenation_tree

_FEW_CHANNELS = 4
_CHEAP_NODES = 8


def grouped(graph: Graph, target: GpuTarget) -> Fusion:
    nodes = [part for node in graph.nodes for part in concatenation_tree(node, target.max_arguments - 4)]
    makers = {node.output: node for node in nodes}
    operands = (source_of(value, makers) for node in nodes for value in _read_repeatedly(node))
    stored = [*graph.outputs, *(value for value in operands if value in makers)]
    # Attention stores its results through the transpose that follows, which costs it nothing.
    attended = {node.output for node in nodes if isinstance(node.op, Attention)}
    stored += [node.output for node in nodes if isinstance(node.op, Transpose) and node.inputs[0] in attended]
    while True:
        fusion = fuse(Graph(graph.inputs, stored, nodes))
        wide = [group for group in fusion.groups if argument_bound(group) > target.max_arguments]
        if not (more := [node.output for group in wide for node in group.nodes if node.output not in stored]):
            return Fusion(_with_stems(fusion, stored, target), fusion.storage)
        stored += more


def _read_repeatedly(node: Node) -> Sequence[Value]:
    """The inputs of a composite that many blocks read, and that are therefore computed beforehand."""
    rereads = isinstance(node.op, Composite) and not isinstance(node.op, Append)
    return node.inputs[isinstance(node.op, Attention) :] if rereads else ()


def source_of(value: Value, makers: Mapping[Value, Node]) -> Value:
    """The tensor of which `value` is a plain rearrangement."""
    while value in makers and isinstance(makers[value].op, Reshape | Transpose | Slice | Broadcast):
        value = makers[value].inputs[0]
    return value


def argument_bound(group: Group) -> int:
    """The most arguments that a kernel for the group takes: its inputs, its output, constants, sizes and faults."""
    return len(group.inputs) + 4


def _with_stems(fusion: Fusion, stored: list[Value], target: GpuTarget) -> list[Group]:
    """A convolution of an image gathers single elements anyway, so it may as well transpose or rescale them."""
    groups = list(fusion.groups)
    makers = {group.output: group for group in groups}
    needed = {fusion.stored(value) for value in stored}
    for group in fusion.groups:
        match group.anchor:
            case Node(Conv(groups=1), (image, _)) if surely(image.shape[3] <= _FEW_CHANNELS) and image in makers:
                before = makers[image]
                readers = [n for g in groups for n in g.nodes if image in map(fusion.stored, n.inputs)]
                merged = Group(before.nodes + group.nodes, group.anchor, fusion.storage)
                fits = len(merged.nodes) <= MAX_NODES and argument_bound(merged) <= target.max_arguments
                apart = set(before.nodes).isdisjoint(group.nodes)
                if is_cheap(before) and fits and apart and readers == [group.anchor] and image not in needed:
                    groups[groups.index(group)] = merged
                    groups.remove(before)
    return groups


def is_cheap(group: Group) -> bool:
    """Whether a convolution may compute the group as it reads.

    A gather is not cheap: its indices must be checked even where the convolution reads nothing.
    """
    return len(group.nodes) <= _CHEAP_NODES and all(
        isinstance(node.op, Elementwise) or (isinstance(node.op, Movement) and len(node.inputs) == 1)
        for node in group.nodes
    )
