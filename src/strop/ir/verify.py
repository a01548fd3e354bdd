"""Checks everything about a graph that generated code relies on."""

from collections.abc import Sequence

from strop.errors import Unsupported, require
from strop.ir.graph import Graph
from strop.ir.op import Op
from strop.ir.types import DATA_DEPENDENT, TensorType

MAX_RANK = 16
MAX_ELEMENTS = 2**31 - 1  # kernels index with 32-bit integers
MAX_NODES = 500_000


def check_type(type_: TensorType) -> None:
    """Refuse a tensor that is malformed or past the limits."""
    if len(type_.shape) > MAX_RANK:
        raise Unsupported(f"a tensor has rank {len(type_.shape)}; the limit is {MAX_RANK}")
    require(all(size >= DATA_DEPENDENT for size in type_.shape), f"{type_} has a negative dimension")
    if max((abs(type_.size), *type_.shape)) > MAX_ELEMENTS:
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
    if len(graph.nodes) > MAX_NODES:
        raise Unsupported(f"the model expands to {len(graph.nodes)} operations; the limit is {MAX_NODES}")
    defined = set(graph.inputs)
    for node in graph.nodes:
        for value in node.inputs:
            if value.data is None:
                require(value in defined, f"{node.op.name} reads a tensor that nothing before it computes")
            else:
                require(TensorType.of(value.data) == value.type, f"a constant of {node.op.name} is not {value.type}")
        types = output_types(node.op, [value.type for value in node.inputs])
        require(types == tuple(v.type for v in node.outputs), f"{node.op.name} has outputs of the wrong type")
        require(defined.isdisjoint(node.outputs), f"{node.op.name} writes a tensor that is already defined")
        defined.update(node.outputs)
    require(all(v in defined or v.data is not None for v in graph.outputs), "nothing computes one of the outputs")
