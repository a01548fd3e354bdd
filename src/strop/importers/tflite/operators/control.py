"""IF, WHILE, composites and variables.

A subgraph whose shapes and conditions are known while compiling is inlined, and so runs on every backend.
"""

from collections.abc import Sequence
from contextlib import suppress

from strop.errors import require
from strop.importers.tflite.binding import OperatorSequence
from strop.importers.tflite.call import Call, ValuesNeeded, lowers
from strop.importers.tflite.document import Subgraph
from strop.ir.graph import Value
from strop.ir.types import BOOL, DATA_DEPENDENT, TensorType
from strop.ops.control import Invoke, RandomWhile, While

MAX_UNROLLED = 4000
"""Operators in all the iterations of a loop that is lowered in place."""


def _unknown_shapes(call: Call) -> tuple[TensorType, ...]:
    return tuple(TensorType(t.dtype, (DATA_DEPENDENT,) * max(len(t.shape), 1)) for t in call.operator.outputs)


def _check_operands(call: Call, subgraph: Subgraph, arguments: Sequence[Value]) -> None:
    ours = [x.dtype for x in arguments], [t.dtype for t in call.operator.outputs]
    theirs = [t.dtype for t in subgraph.inputs], [t.dtype for t in subgraph.outputs]
    require(ours == theirs, "its inputs and outputs are not those of its subgraph")


def _invoked(call: Call, subgraph: Subgraph, arguments: Sequence[Value]) -> Sequence[Value]:
    _check_operands(call, subgraph, arguments)
    with suppress(ValuesNeeded):
        return call.inline(subgraph, arguments)
    return call.b.add_many(Invoke(OperatorSequence.of(subgraph), _unknown_shapes(call)), *arguments)


@lowers("IF")
def branch(call: Call) -> Sequence[Value]:
    require(call.input().dtype == BOOL and call.input().type.size == 1, "its condition must be one bool")
    then, otherwise = call.operator.subgraphs
    return _invoked(call, then if call.known(0)[0].item() else otherwise, call.inputs[1:])


@lowers("STABLEHLO_CASE")
def case(call: Call) -> Sequence[Value]:
    """An index that is out of range chooses the last branch."""
    index, branches = call.integer(0), call.operator.subgraphs
    require(branches, "it has no branch")
    return _invoked(call, branches[index if 0 <= index < len(branches) else -1], call.inputs[1:])


@lowers("STABLEHLO_COMPOSITE")
def composite(call: Call) -> Sequence[Value]:
    return _invoked(call, call.operator.subgraphs[0], call.inputs)


@lowers("WHILE")
def loop(call: Call) -> Sequence[Value]:
    (condition, body), carried = call.operator.subgraphs, call.inputs
    _check_operands(call, body, carried)
    closed = [t.dtype for t in body.outputs] == [t.dtype for t in body.inputs] == [t.dtype for t in condition.inputs]
    require(closed and condition.outputs, "its condition and its body must take what its body gives")
    size = sum(len(inner.operators) + 1 for subgraph in (condition, body) for inner in subgraph.reachable())
    nested = any(operator.kind == "WHILE" for inner in body.reachable() for operator in inner.operators)
    with suppress(ValuesNeeded):
        for _ in range(1 if nested else MAX_UNROLLED // size):
            going = call.inline(condition, carried)[0]
            require(going.type.size == 1, "its condition must be one value")
            if going.data is None:
                break
            if not going.data.item():
                return carried
            carried = call.inline(body, carried)
    test = OperatorSequence(condition.operators, condition.inputs, condition.outputs[:1])
    draws = any("seed" in o.options for part in (condition, body) for s in part.reachable() for o in s.operators)
    op = (RandomWhile if draws else While)(test, OperatorSequence.of(body), _unknown_shapes(call))
    return call.b.add_many(op, *call.inputs)


@lowers("READ_VARIABLE", "ASSIGN_VARIABLE")
def access(call: Call) -> Value:
    return call.input()  # see variables.without_resources
