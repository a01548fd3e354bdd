"""Makes the bodies of loops and branches out of nodes that a builder has just been given."""

from collections.abc import Callable, Sequence

from strop.ir.equating import assume_shapes_equal
from strop.ir.graph import Graph, Node, Value, subgraph
from strop.ir.types import DATA_DEPENDENT
from strop.ops.builder import Builder
from strop.ops.control import Branch, Control
from strop.ops.gather import Gather, GatherNd
from strop.ops.scatter import ScatterNd

FEW_PASSES = 4
"""A loop that is known to make no more is unrolled."""


def keep_their_types(states: Sequence[Value], results: Sequence[Value]) -> bool:
    """Whether the first `results` of a pass can be its next `states`, and all have shapes that are known."""
    if len(results) < len(states) or any(DATA_DEPENDENT in result.shape for result in results):
        return False
    pairs = zip(states, results, strict=False)
    return all(old.dtype == new.dtype and assume_shapes_equal(old.shape, new.shape) for old, new in pairs)


def loop_body(
    b: Builder, first: int, parameters: Sequence[Value], results: Sequence[Value]
) -> tuple[Graph, list[Value]]:
    """Take the nodes from number `first` on out of the builder, but for those that are the same in every pass.

    Gives their graph, and the tensors from outside that it takes after `parameters`.
    """
    inside, nodes, outside = set(parameters), [], []
    for node in b.nodes[first:]:
        if inside.isdisjoint(node.inputs) and _may_run_ahead(node):
            outside.append(node)
        else:
            nodes.append(node)
            inside.update(node.outputs)
    b.nodes[first:] = outside
    nodes = Graph([], list(results), nodes).pruned().nodes
    others = [value for value in _read_from_outside(nodes, results) if value not in inside]
    return Graph([*parameters, *others], list(results), nodes), others


def _may_run_ahead(node: Node) -> bool:
    """A node that can fail must not run for a loop that makes no pass."""
    checks_indices = isinstance(node.op, Gather | GatherNd | ScatterNd) and node.inputs[1].data is None
    return node.op.pure and not checks_indices and not isinstance(node.op, Control)


def _read_from_outside(nodes: Sequence[Node], results: Sequence[Value]) -> list[Value]:
    made = {value for node in nodes for value in node.outputs}
    passed_on = (value for value in results if value.data is None and value not in made)
    return list(dict.fromkeys([*subgraph(nodes, results).inputs, *passed_on]))


def branched(b: Builder, condition: Value, *branches: Callable[[], Sequence[Value]]) -> list[Value] | None:
    """The results of the first branch if `condition` is true, else of the second. None if their types differ."""
    graphs = []
    for branch in branches:
        first = len(b.nodes)
        results = list(branch())
        graphs.append(Graph([], results, b.nodes[first:]).pruned())
        del b.nodes[first:]
    types, other_types = ([value.type for value in graph.outputs] for graph in graphs)
    if types != other_types or any(DATA_DEPENDENT in type_.shape for type_ in types):
        return None
    inputs = list(dict.fromkeys(value for each in graphs for value in _read_from_outside(each.nodes, each.outputs)))
    return list(b.add_many(Branch(tuple(Graph(inputs, g.outputs, g.nodes) for g in graphs)), condition, *inputs))
