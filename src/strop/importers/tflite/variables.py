"""State that is kept between runs: the variable tensors of recurrent operators, and resource variables."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from strop.errors import require
from strop.importers.tflite.binding import TFLiteOperations
from strop.importers.tflite.document import Operator, Subgraph, Tensor
from strop.ir.types import I8, Array, TensorType
from strop.ir.verify import check_type
from strop.ops.interpreter import evaluate_model

_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


def without_resources(main: Subgraph) -> tuple[Subgraph, list[Subgraph]]:
    """`main` with a plain variable tensor for each resource, and the subgraphs that it runs just once.

    Every variable is among the new subgraph's tensors. The subgraphs that it runs take and give them all, last.
    """
    reachable = main.reachable()
    operators = [operator for subgraph in reachable for operator in subgraph.operators]
    handles = {
        output: (operator.options["container"], operator.options["shared_name"])
        for operator in operators
        if operator.kind == "VAR_HANDLE"
        for output in operator.outputs
    }
    resources: dict[tuple[str, str], Tensor] = {}
    for operator in operators:
        if operator.kind in _ACCESSES:
            tensors = (*operator.inputs, *operator.outputs)
            require(len(tensors) == 2 and all(tensors), f"{operator.kind} takes a handle and a value")
            if (handle := tensors[0]) in handles and handle and (value := tensors[1]):
                resources.setdefault(
                    handles[handle], replace(value, name=handles[handle][1], data=None, is_variable=True)
                )
    variables = [*resources.values(), *(t for subgraph in reachable[1:] for t in subgraph.tensors if t.is_variable)]
    initializers: list[Subgraph] = []

    def rewritten(operator: Operator) -> list[Operator]:
        if operator.kind in ("STABLEHLO_SCATTER", "STABLEHLO_REDUCE_WINDOW", "STABLEHLO_SORT"):
            return [operator]  # its subgraph only names a function
        inner, handle = tuple(map(threaded, operator.subgraphs)), next(iter(operator.inputs), None)
        if operator.kind == "CALL_ONCE":
            require(not operator.subgraphs[0].inputs and not operator.subgraphs[0].outputs, "CALL_ONCE has operands")
            initializers.extend(inner)
        if operator.kind in ("CALL_ONCE", "VAR_HANDLE"):
            return []
        if operator.kind in _ACCESSES and handle and handle in handles:
            variable = (resources[handles[handle]],)
            inputs, outputs = (variable, operator.outputs) if operator.outputs else (operator.inputs[1:], variable)
            return [replace(operator, inputs=inputs, outputs=outputs)]
        if not inner:
            return [operator]
        inputs, outputs = (*operator.inputs, *variables), (*operator.outputs, *variables)
        return [replace(operator, inputs=inputs, outputs=outputs, subgraphs=inner)]

    @functools.cache
    def threaded(subgraph: Subgraph) -> Subgraph:
        body = [new for operator in subgraph.operators for new in rewritten(operator)]
        return Subgraph(subgraph.tensors + variables, subgraph.inputs + variables, subgraph.outputs + variables, body)

    return threaded(main), initializers


def initial_state(variables: Sequence[Tensor], initializers: Sequence[Subgraph]) -> tuple[Array, ...]:
    """Zeros, but for what the initialising subgraphs assign."""
    state = {tensor: _zeros(tensor) for tensor in variables}
    for subgraph in initializers:
        assigned = evaluate_model(TFLiteOperations.of(subgraph), [state[tensor] for tensor in subgraph.inputs])
        state.update(zip(subgraph.outputs, (np.array(array, order="C") for array in assigned), strict=True))
    return tuple(state.values())


def _zeros(tensor: Tensor) -> Array:
    check_type(TensorType(tensor.dtype, tensor.shape))
    if tensor.quantization and tensor.dtype == I8:
        return np.full(tensor.shape, np.array(tensor.quantization.zero_point).astype(I8))
    return np.zeros(tensor.shape, tensor.dtype)
