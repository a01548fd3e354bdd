"""Runs graphs and models by their operators' NumPy meaning."""

from collections.abc import Callable, Sequence

import numpy as np

from strop.ir.graph import Graph, Node, Value
from strop.ir.model import Model
from strop.ir.op import Op
from strop.ir.types import Array, TensorType


def apply(op: Op, inputs: Sequence[Array]) -> list[Array]:
    """The outputs of one operator."""
    with np.errstate(all="ignore"):
        result = op.evaluate(*inputs)
    return [np.asarray(array) for array in (result if isinstance(result, list | tuple) else [result])]


def evaluate(graph: Graph, inputs: Sequence[Array], after: Callable[[Node], None] | None = None) -> list[Array]:
    """The outputs of a graph, which may be views of its inputs or constants. `after` is called as each node ends."""
    arrays: dict[Value, Array] = dict(zip(graph.inputs, inputs, strict=True))
    last_user: dict[Value, Node | None] = {value: node for node in graph.nodes for value in node.inputs}
    last_user.update(dict.fromkeys(graph.outputs))

    def fetch(values: Sequence[Value]) -> list[Array]:
        return [arrays[value] if value.data is None else value.data for value in values]

    for node in graph.nodes:
        arrays.update(zip(node.outputs, apply(node.op, fetch(node.inputs)), strict=True))
        for value in node.inputs:
            if last_user[value] is node:
                arrays.pop(value, None)
        if after:
            after(node)
    return fetch(graph.outputs)


def evaluate_model(model: Model, inputs: Sequence[Array]) -> list[Array]:
    """The outputs of a model, such as the body of a loop, bound afresh to these inputs."""
    arrays = list(inputs)
    rest: Model | None = model
    while rest is not None:
        region = rest.bind([TensorType.of(array) for array in arrays], {i: arrays[i] for i in rest.static_inputs})
        arrays, rest = evaluate(region.graph, arrays), region.rest
    return arrays
