"""Splits a graph among backends by preference, into as few partitions as its dependencies allow."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from strop.errors import Unsupported
from strop.ir.graph import Graph, Node, subgraph
from strop.plan.backend import Backend


class NoBackend(Unsupported):
    """No listed backend takes these of the model's operators."""

    operators: tuple[str, ...] = ()


@dataclass(frozen=True)
class Partition:
    """Nodes that one backend runs in one call. `reasons` holds the refusals of the backends that came before it."""

    backend: Backend
    graph: Graph
    reasons: Mapping[Node, tuple[str, ...]]


def partition(graph: Graph, backends: Sequence[Backend], control: Backend | None = None) -> list[Partition]:
    """The partitions in execution order. Raises Unsupported, listing every node that no backend takes.

    Each node that `control` takes is a partition of its own.
    """
    owners, reasons = _assign(graph, backends, control)
    backends = [*backends, control] if control else backends
    users, outputs = graph.users(), set(graph.outputs)
    order = {node: i for i, node in enumerate(graph.nodes)}
    computed = {value for node in graph.nodes for value in node.outputs}
    awaited = {node: len(computed.intersection(node.inputs)) for node in graph.nodes}
    ready = [[order[n] for n in graph.nodes if not awaited[n] and owners[n] == i] for i in range(len(backends))]
    partitions = []
    while any(ready):
        owner = min((queue[0], i) for i, queue in enumerate(ready) if queue)[1]
        nodes: list[Node] = []
        while ready[owner] and not (nodes and backends[owner] is control):
            nodes.append(graph.nodes[heapq.heappop(ready[owner])])
            for user in (user for value in nodes[-1].outputs for user in users[value]):
                awaited[user] -= 1
                if not awaited[user]:
                    heapq.heappush(ready[owners[user]], order[user])
        inside = set(nodes)
        leaving = [v for node in nodes for v in node.outputs if v in outputs or not inside.issuperset(users[v])]
        partitions.append(Partition(backends[owner], subgraph(nodes, leaving), reasons))
    return partitions


def _assign(
    graph: Graph, backends: Sequence[Backend], control: Backend | None
) -> tuple[dict[Node, int], dict[Node, tuple[str, ...]]]:
    owners: dict[Node, int] = {}
    reasons: dict[Node, tuple[str, ...]] = {}
    homeless: dict[str, str] = {}
    for node in graph.nodes:
        reasons[node] = ()
        if control and control.declines(node) is None:
            owners[node], reasons[node] = len(backends), (f"{backends[0].name}: {backends[0].declines(node)}",)
            continue
        for i, backend in enumerate(backends):
            if (reason := backend.declines(node)) is None:
                owners[node] = i
                break
            reasons[node] += (f"{backend.name}: {reason}",)
        else:
            operator = node.layers[0].operator if node.layers else node.op.name
            homeless[f"{operator} ({'; '.join(reasons[node])})"] = operator
    if homeless:
        cure = "a plug-in backend" if any(backend.name == "CpuRef" for backend in backends) else "CpuRef"
        error = NoBackend(f"no listed backend runs {', '.join(homeless)}; add {cure} to the backends")
        error.operators = tuple(dict.fromkeys(homeless.values()))
        raise error
    return owners, reasons
