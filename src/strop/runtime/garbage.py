"""Frees the weights of closed sessions promptly.

A graph's values and nodes refer to each other, so only Python's cycle collector frees them. It counts objects and
not bytes, and could leave gigabytes of weights waiting.
"""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from strop.ir.graph import Graph

COLLECT_AFTER_BYTES = 4 << 20
_OBJECTS_BETWEEN_COLLECTIONS = 100_003

_waiting = 0


def weight_bytes(graphs: Iterable[Graph]) -> int:
    constants = {value for graph in graphs for node in graph.nodes for value in node.inputs if value.data is not None}
    return sum(value.type.nbytes for value in constants)


def abandoned(nbytes: int) -> None:
    """Note that the last reference to so many bytes of weights has gone, and collect once that is worth its time."""
    global _waiting
    _waiting += nbytes
    if _waiting > COLLECT_AFTER_BYTES and gc.isenabled():
        _waiting = 0
        gc.collect()


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """A compile makes millions of objects that it keeps, and the cycle collector would go over them again and again."""
    before = gc.get_threshold()
    if 0 < before[0] < _OBJECTS_BETWEEN_COLLECTIONS:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *before[1:])
    try:
        yield
    finally:
        if before[0] != _OBJECTS_BETWEEN_COLLECTIONS:  # otherwise another compile set that, and will put it back
            gc.set_threshold(*before)
