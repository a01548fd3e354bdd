"""The limits on a model, and the checks of everything about a graph that generated code relies on."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from strop.errors import InvalidModel, Unsupported, require
from strop.ir.graph import Graph
from strop.ir.op import Op
from strop.ir.size import is_open
from strop.ir.types import DATA_DEPENDENT, TensorType

MAX_RANK = 16
MAX_ELEMENTS = 2**31 - 1  # kernels index with 32-bit integers
MAX_LAYERS = 200_000
"""A model's own operators, with each call of a function or a subgraph counted in full."""
MAX_TENSORS = 5 * MAX_LAYERS
MAX_NESTING = 24
"""Of branches, loops and functions within one another."""
MAX_NODES = 500_000
"""The core operators that the layers become."""

Body = TypeVar("Body", bound=Hashable)


def check_count(count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise Unsupported(f"the model has more than {limit} {noun}; split it into smaller models")


def check_calls(roots: Iterable[Body], contents: Callable[[Body], tuple[int, Iterable[Body]]]) -> None:
    """Refuse too many layers or too deep a nesting, without expanding anything.

    `contents` gives a body's own number of layers, and the bodies that they call, once for each call.
    """
    measured: dict[Body, tuple[int, int]] = {}

    def measure(body: Body, depth: int) -> tuple[int, int]:
        if body not in measured and depth <= MAX_NESTING:
            own, called = contents(body)
            check_count(own, MAX_LAYERS, "operators")
            inner = [measure(other, depth + 1) for other in called]
            measured[body] = own + sum(n for n, _ in inner), max((levels + 1 for _, levels in inner), default=0)
        layers, levels = measured.get(body, (0, 0))
        if depth + levels > MAX_NESTING:
            raise Unsupported(f"the model's graphs are nested over {MAX_NESTING} deep, or call each other in a circle")
        check_count(layers, MAX_LAYERS, "operators")
        return layers, levels

    for root in roots:
        measure(root, 0)


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise Unsupported(f"a tensor has rank {rank}; the limit is {MAX_RANK}")


def check_type(type_: TensorType) -> None:
    """Refuse a tensor that is malformed or past the limits."""
    check_rank(len(type_.shape))
    if not all(size == DATA_DEPENDENT or size >= 0 for size in type_.shape):
        raise InvalidModel(f"{type_} has a negative dimension")
    if is_open(*type_.shape):  # the compiler assumes the limit on elements once, for the whole graph
        return
    require(not isinstance(type_.size, float), "a size must be an integer")
    if math.prod(max(size, 1) for size in type_.shape) > MAX_ELEMENTS:  # an empty tensor has strides too
        raise Unsupported(f"{type_} has more than {MAX_ELEMENTS} elements; use smaller inputs")


def output_types(op: Op, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
    """The checked types of the outputs of `op`."""
    require(all(DATA_DEPENDENT not in t.shape for t in inputs), f"{op.name} reads a tensor of unknown shape")
    inferred = op.infer(*inputs)
    types = (inferred,) if isinstance(inferred, TensorType) else tuple(inferred)
    for type_ in types:
        check_type(type_)
    return types


def verify(graph: Graph) -> None:
    """Raise unless each value is defined once, before its use, and has the type that its operator infers."""
    check_count(len(graph.nodes), MAX_NODES, "operations once it is expanded")
    for value in graph.inputs:
        check_type(value.type)
    defined = set(graph.inputs)
    for node in graph.nodes:
        for value in node.inputs:
            if value.data is None:
                require(value in defined, f"{node.op.name} reads a tensor that nothing before it computes")
            else:
                require(TensorType.of(value.data) == value.type, f"a constant of {node.op.name} is not {value.type}")
                check_type(value.type)
        types = output_types(node.op, [value.type for value in node.inputs])
        require(types == tuple(v.type for v in node.outputs), f"{node.op.name} has outputs of the wrong type")
        require(defined.isdisjoint(node.outputs), f"{node.op.name} writes a tensor that is already defined")
        defined.update(node.outputs)
    require(all(v in defined or v.data is not None for v in graph.outputs), "nothing computes one of the outputs")
