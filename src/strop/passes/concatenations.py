"""Splits a concatenation of very many inputs into a tree of smaller ones."""

from dataclasses import replace

from strop.ir.graph import Graph, Node, Value
from strop.ops.movement import Concat
from strop.passes.rewriter import rewritten

_MOST_INPUTS = 64
"""The time to generate a concatenation's kernel grows with the square of its inputs."""


def narrow_concatenations(graph: Graph) -> Graph:
    nodes = [part for node in graph.nodes for part in concatenation_tree(node, _MOST_INPUTS)]
    if len(nodes) == len(graph.nodes):
        return graph
    # The copy gives each value the right producer.
    return rewritten(Graph(graph.inputs, graph.outputs, nodes), lambda *_: None)


def concatenation_tree(node: Node, most_inputs: int) -> list[Node]:
    """Nodes that compute the output of `node`, in order: itself, unless it joins more than `most_inputs` tensors."""
    if not isinstance(node.op, Concat) or len(node.inputs) <= most_inputs:
        return [node]
    parts = []
    for at in range(0, len(node.inputs), most_inputs):
        inputs = node.inputs[at : at + most_inputs]
        parts.append(replace(node, inputs=inputs, outputs=(Value(node.op.infer(*(x.type for x in inputs))),)))
    return [*parts, *concatenation_tree(replace(node, inputs=tuple(part.output for part in parts)), most_inputs)]
