"""Rewrites a partition for `fp16`: convolutions, and the simple operators between them, get float16 tensors.

The partition's inputs and outputs stay float32, and so do the bodies of its loops.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from strop.backends.cpu.codegen.phase import Machine
from strop.backends.cpu.codegen.tiles import LONGEST_FLOAT16_SUM
from strop.backends.cpu.kernels.conv import ConvFamily
from strop.backends.cpu.stages.convolution import Convolution
from strop.ir.concrete import Concrete
from strop.ir.graph import Graph, Node, Value
from strop.ir.size import Sizes
from strop.ir.types import F16, F32, Array, TensorType
from strop.kernel.float16 import HEADROOM, in_range
from strop.kernel.fusion import Group
from strop.ops.arithmetic import Add, Cast, Clamp, Maximum, Minimum, Mul, Sub
from strop.ops.builder import constant
from strop.ops.contraction import Conv
from strop.ops.functions import HardSwish, PRelu
from strop.ops.interpreter import evaluate
from strop.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from strop.ops.reduction import Pool

_SIMPLE = Add | Sub | Mul | Minimum | Maximum | PRelu | HardSwish | Concat | Pad | Reshape | Slice | Transpose
_FLOAT16_GAIN = 1.8
"""About how many times faster a direct convolution is than in float32."""


@dataclass(frozen=True)
class Halved:
    """`graph` computes the original's `nodes` in float16. `origins` has the original of each node that is new."""

    graph: Graph
    nodes: Collection[Node]
    origins: dict[Node, Node]


def halved(graph: Graph, machine: Machine, kept: Collection[Node] = ()) -> Halved:
    """`kept` are nodes that stay in float32."""
    chosen = _chosen(graph, machine, kept)
    halves: dict[Value, Value] = {}
    origins: dict[Node, Node] = {}
    nodes: list[Node] = []

    def add(node: Node, origin: Node) -> None:
        nodes.append(node)
        origins[node] = origin

    def half_of(value: Value, user: Node) -> Value:
        if value not in halves and value.data is not None:
            halves[value] = constant(value.data, F16)
        elif value not in halves:
            halves[value] = Value(TensorType(F16, value.shape))
            add(Node(Cast(F16), (value,), (halves[value],), (origin := value.producer or user).layers), origin)
        return halves[value]

    for node in graph.nodes:
        if node not in chosen:
            nodes.append(node)
            continue
        inputs, output = tuple(half_of(value, node) for value in node.inputs), node.output
        halves[output] = Value(TensorType(F16, output.shape), name=output.name)
        add(Node(node.op, inputs, (halves[output],), node.layers), node)
        add(Node(Cast(F32), (halves[output],), (output,), node.layers), node)
    return Halved(Graph(graph.inputs, graph.outputs, nodes).pruned() if chosen else graph, chosen, origins)


def _chosen(graph: Graph, machine: Machine, kept: Collection[Node]) -> set[Node]:
    """The convolutions with their biases and clamps, and the simple operators that lead from one to the next.

    Statistics and coordinates, which need their range, are thus left alone.
    """
    possible: dict[Value, Node] = {}
    wanted: list[Node] = []
    for node in graph.nodes:
        if node in kept or any(value.dtype != F32 for value in (*node.inputs, *node.outputs)):
            continue
        computed = [value for value in node.inputs if value.data is None]
        is_conv = isinstance(node.op, Conv) and _suits_float16(node, machine)
        follows = _is_simple(node) and computed and all(value in possible for value in computed)
        if (is_conv or follows) and all(in_range(value.data) for value in node.inputs if value.data is not None):
            possible[node.output] = node
            if is_conv or _finishes_convolution(node, possible):
                wanted.append(node)
    chosen: set[Node] = set()
    while wanted:
        if (node := wanted.pop()) not in chosen:
            chosen.add(node)
            wanted += [possible[value] for value in node.inputs if value in possible]
    return chosen


def _finishes_convolution(node: Node, makers: dict[Value, Node]) -> bool:
    """Whether it adds the bias, or clamps after that."""
    computed = [value for value in node.inputs if value.data is None]
    if len(computed) > 1 or not isinstance(node.op, Add | Clamp):
        return False
    maker = makers[computed[0]]
    while isinstance(maker.op, Reshape):
        maker = makers[maker.inputs[0]]
    return isinstance(maker.op, Conv) or (isinstance(node.op, Clamp) and _finishes_convolution(maker, makers))


def _is_simple(node: Node) -> bool:
    if isinstance(node.op, Clamp):
        return all(in_range(np.asarray(bound, float)) for bound in (node.op.low, node.op.high))
    return isinstance(node.op, _SIMPLE) or (isinstance(node.op, Pool) and node.op.combine == "max")


def _suits_float16(node: Node, machine: Machine) -> bool:
    """Whether a stage computes the convolution, in sums that are short enough, and faster than by Winograd's method."""
    group = Group([node], node, {})
    if (conv := Convolution.of(group)) is None:
        return False
    if conv.is_depthwise:  # all its taps are one sum
        return math.prod(conv.window.size) <= 2 * LONGEST_FLOAT16_SUM
    return max(conv.window.size) <= LONGEST_FLOAT16_SUM and ConvFamily([group], machine).winograd_gain < _FLOAT16_GAIN


def harmed(graph: Graph, nodes: Collection[Node], inputs: Sequence[Array], sizes: Sizes) -> set[Node]:
    """After a run that float16 has spoilt: those of `nodes`, which were in float16, that must go back to float32.

    That is all of them if no tensor is to blame, as when only a partial sum overflowed.
    """
    tapped = list({value for node in nodes for value in (*node.inputs, node.output) if value.data is None})
    arrays = evaluate(Concrete(sizes)(Graph(graph.inputs, tapped, graph.nodes).pruned()), inputs)
    unfit = {value for value, array in zip(tapped, arrays, strict=True) if not in_range(array, HEADROOM)}
    return {node for node in nodes if not unfit.isdisjoint((*node.inputs, node.output))} or set(nodes)
