"""Portable rewrites of a graph, one a file. None changes an integer result."""

from strop.ir.graph import Graph


def simplify(graph: Graph) -> Graph:
    """An equivalent graph with the same inputs and outputs, in order. `graph` is left as it was."""
    return graph.pruned()
