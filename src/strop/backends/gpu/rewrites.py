"""Rewrites of a partition's graph that save launches on a GPU, or that let tensor cores read whole chunks."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from strop.artifact.gpu import GpuTarget
from strop.ir.graph import Graph, Node, Value, layers_of
from strop.ir.size import ceil_div, is_open, typical
from strop.ir.types import BOOL, F16, F32
from strop.ops.arithmetic import Add, Maximum
from strop.ops.base import Elementwise
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv, MatMul
from strop.ops.movement import Concat, Pad, Reshape
from strop.ops.quantized_dense import QuantizedDense
from strop.ops.reduction import Pool
from strop.ops.window import Window
from strop.passes.rewriter import sole_users

_CHUNK_HALVES = 8
_COMBINING = {"max": Maximum(), "add": Add()}
_MACS_OF_A_LAUNCH = 1 << 19
"""About what a compute unit multiplies, gathering single elements, in the time that one more launch takes."""


def prepared(graph: Graph, target: GpuTarget, fp16: bool) -> Graph:
    graph = _merge_siblings(_round_inputs_apart(_spell_out_pools(graph)))
    return _widen_stems(graph, target) if fp16 and target.tensor_cores else graph


def _spliced(graph: Graph, rule: Callable[[Builder, Node], Value | None]) -> Graph:
    """Replace each node for which `rule` builds a result. All other nodes and values stay as they are."""
    nodes = []
    for node in graph.nodes:
        with (b := Builder()).layer(*node.layers):
            result = rule(b, node)
        assert result is None or result is b.nodes[-1].output
        nodes += [node] if result is None else [*b.nodes[:-1], replace(b.nodes[-1], outputs=node.outputs)]
    return Graph(graph.inputs, graph.outputs, nodes).pruned()


def _round_inputs_apart(graph: Graph) -> Graph:
    """Where a model asks for a dense layer's input to be rounded to bytes, that is done once, ahead of all readers."""
    rounded: dict[tuple[Value, int], Value] = {}

    def rule(b: Builder, node: Node) -> Value | None:
        if not (isinstance(node.op, QuantizedDense) and node.op.int8_input):
            return None
        if (key := (node.inputs[0], node.op.block)) not in rounded:
            rounded[key] = node.op.rounded(b, node.inputs[0])
        return b.add(replace(node.op, int8_input=False), rounded[key], *node.inputs[1:])

    return _spliced(graph, rule)


def _spell_out_pools(graph: Graph) -> Graph:
    """A 2x2 pool becomes arithmetic on four slices, which can be part of the kernel that reads it."""
    sole, stored = sole_users(graph), set[Value]()
    for node in graph.nodes:  # four slices would keep any other input from being computed within the pool
        if isinstance(node.op, Conv) or (isinstance(node.op, Elementwise) and not stored.isdisjoint(node.inputs)):
            stored.add(node.output)

    def rule(b: Builder, node: Node) -> Value | None:
        if not isinstance(node.op, Pool) or node.op.window != Window.valid((2, 2), (2, 2)):
            return None
        (x,), (_, height, width, _), user = node.inputs, node.output.shape, sole.get(node.output)
        if not (user and isinstance(user.op, Elementwise | Pad | Conv)) or x not in stored or is_open(height, width):
            return None
        if node.op.combine not in _COMBINING or x.dtype in (BOOL, F16):
            return None
        corners = itertools.product((0, 1), repeat=2)
        taps = [b.slice(x, [slice(None), slice(i, 2 * height, 2), slice(j, 2 * width, 2)]) for i, j in corners]
        return functools.reduce(functools.partial(b.add, _COMBINING[node.op.combine]), taps)

    return _spliced(graph, rule)


@dataclass(frozen=True)
class _Layer:
    """A product with constant weights, and the nodes that follow it up to the addition of its bias."""

    nodes: Sequence[Node]
    bias: Value | None

    @property
    def outputs(self) -> int:
        return self.nodes[0].output.shape[-1]


def _layer(node: Node, sole: Mapping[Value, Node], results: Sequence[Value]) -> _Layer | None:
    """The layer that starts at `node`, unless merging it would cost it an epilogue or need a copy of its output."""
    is_product = isinstance(node.op, QuantizedDense) or (isinstance(node.op, Conv) and node.op.groups == 1)
    if not is_product or node.output.dtype != F32 or any(value.data is None for value in node.inputs[1:]):
        return None
    nodes, layer = [node], _Layer([node], None)
    while user := sole.get(nodes[-1].output):
        nodes.append(user)
        other = next((value for value in user.inputs if value.data is not None), user.inputs[0])
        is_bias = other.data is not None and other.type.size == layer.outputs and other.shape[-1:] == (layer.outputs,)
        if isinstance(user.op, Add) and is_bias and not layer.bias and nodes[-2].output.shape[-1:] == other.shape[-1:]:
            layer = _Layer(list(nodes), other)
        elif not isinstance(user.op, Reshape):
            return None if isinstance(user.op, Elementwise | Conv | MatMul) else layer
    return None if nodes[-1].output in results else layer


def _merge_siblings(graph: Graph) -> Graph:
    """Products of one input, such as attention's three projections, become one, whose readers each take a slice."""
    sole = sole_users(graph)
    families: defaultdict[Hashable, list[_Layer]] = defaultdict(list)
    for node in graph.nodes:
        if layer := _layer(node, sole, graph.outputs):
            families[node.op, node.inputs[0], tuple((v.dtype, v.shape[1:]) for v in node.inputs[1:])].append(layer)
    ends = {layer.nodes[-1]: (layer, family) for family in families.values() if len(family) > 1 for layer in family}
    merged: dict[Node, Value] = {}

    def rule(b: Builder, node: Node) -> Value | None:
        if node not in ends:
            return None
        layer, family = ends[node]
        if (first := family[0].nodes[0]) not in merged:
            with b.layer(*layers_of(each for sibling in family for each in sibling.nodes)):
                merged[first] = _joined(b, first.inputs[0], family)
        start = sum(sibling.outputs for sibling in family[: family.index(layer)])
        part = b.slice(merged[first], [*[slice(None)] * (merged[first].rank - 1), slice(start, start + layer.outputs)])
        return b.reshape(part, node.output.shape)

    return _spliced(graph, rule)


def _joined(b: Builder, x: Value, family: Sequence[_Layer]) -> Value:
    first = family[0].nodes[0]
    operands = []
    for number in range(1, len(first.inputs)):
        arrays = [(np.asarray(layer.nodes[0].inputs[number].data), layer.outputs) for layer in family]
        operands.append(constant(np.concatenate([np.broadcast_to(a, (rows, *a.shape[1:])) for a, rows in arrays])))
    product = b.add(first.op, x, *operands)
    if not any(layer.bias for layer in family):
        return product
    biases = [b.reshape(layer.bias or constant(np.zeros(layer.outputs, F32)), (layer.outputs,)) for layer in family]
    return b.add(Add(), product, b.add(Concat(0), *biases))


def _widen_stems(graph: Graph, target: GpuTarget) -> Graph:
    """A large convolution of few channels takes each stride's pixels as the channels of one, padded to whole chunks."""

    def rule(b: Builder, node: Node) -> Value | None:
        if not isinstance(node.op, Conv) or node.op.groups > 1 or node.op.window.dilations[1] > 1:
            return None
        (x, weights), window = node.inputs, node.op.window
        if x.dtype != F32 or weights.data is None or is_open(*x.shape[1:]) or x.shape[3] % _CHUNK_HALVES == 0:
            return None
        if typical(node.macs) < target.compute_units * _MACS_OF_A_LAUNCH:
            return None
        stride, taps = window.strides[1], ceil_div(window.size[1], window.strides[1])

        def folded(tensor: Value, before: int, width: int) -> Value:
            after = max(width * stride - before - tensor.shape[2], 0)
            tensor = b.add(Pad(((0, 0), (0, 0), (before, after), (0, 0))), tensor, 0) if before or after else tensor
            tensor = b.slice(tensor, [slice(None), slice(None), slice(width * stride)])
            tensor = b.reshape(tensor, (*tensor.shape[:2], width, stride * tensor.shape[3]))
            spare = -tensor.shape[3] % _CHUNK_HALVES
            return b.add(Pad(((0, 0), (0, 0), (0, 0), (0, spare))), tensor, 0) if spare else tensor

        narrow = Window((window.size[0], taps), (window.strides[0], 1), window.dilations, (window.pads[0], (0, 0)))
        image = folded(x, window.pads[1][0], node.output.shape[2] - 1 + taps)
        return b.add(Conv(narrow), image, folded(weights, 0, taps))

    return _spliced(graph, rule)
