"""The part of `strop inspect` that says where attention was found, and why any other softmax is not part of one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from strop.ir.graph import Graph, Layer, Node
from strop.ops.attention import Attention
from strop.ops.contraction import MatMul
from strop.passes import with_composites
from strop.passes.attention import matches


def attention_lines(graphs: Sequence[Graph]) -> list[str]:
    """Layers that are alike share a line. A model with no product of two computed tensors gets none."""
    if not any(isinstance(node.op, Attention | MatMul) for graph in graphs for node in graph.nodes):
        return []
    layers = defaultdict(list)
    for graph in graphs:
        for name, verdict in _verdicts(with_composites(graph)):
            layers[verdict].append(name)
    more = {verdict: f" and {len(names) - 1} more" * (len(names) > 1) for verdict, names in layers.items()}
    lines = [f"  {names[0]}{more[verdict]}: {verdict}" for verdict, names in layers.items()]
    return ["Attention:", *lines] if lines else []


def _verdicts(graph: Graph) -> Iterator[tuple[str, str]]:
    reasons = matches(graph)
    told: set[Layer] = set()
    for node in graph.nodes:
        if isinstance(node.op, Attention) or node in reasons:
            told.update(node.layers)
            yield _name(node), f"not found, as {reasons[node]}" if node in reasons else f"found, {_description(node)}"
    for layer in dict.fromkeys(layer for node in graph.nodes for layer in node.layers):
        if layer.operator == "SOFTMAX" and layer not in told:
            yield layer.name, "not found, as the softmax is of integers"


def _name(node: Node) -> str:
    named = (layer for layer in node.layers if layer.operator.lower().endswith(("softmax", "attention")))
    return next((layer.name for layer in (*named, *node.layers)), node.op.name)


def _description(node: Node) -> str:
    op, (q, k) = node.op, node.inputs[:2]
    assert isinstance(op, Attention)
    groups = f" in {k.shape[1]} groups" * (k.shape[1] != q.shape[1])
    traits = {
        "causal": op.ahead == 0,
        "sliding window": op.behind is not None or bool(op.ahead),
        "softcap": op.softcap,
        **{name: name in op.extras for name in ("bias", "mask", "lengths", "sinks")},
    }
    sizes = f"{q.shape[1]} heads of {q.shape[3]}{groups}, {q.shape[2]} x {k.shape[2]} scores"
    return ", ".join([sizes, *(name for name, present in traits.items() if present)])
