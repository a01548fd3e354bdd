"""IF, WHILE, composites and variables."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from strop.errors import Error, InvalidModel, require
from strop.importers.regions import Undecided
from strop.importers.tflite.binding import TFLiteOperations
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.document import Subgraph, Tensor
from strop.importers.tflite.row_writes import with_row_writes
from strop.ir.graph import Node, Value
from strop.ir.types import BOOL, I64, TensorInfo
from strop.ops.arithmetic import And, Less
from strop.ops.builder import constant
from strop.ops.control import Repeat
from strop.ops.movement import Reshape
from strop.ops.recipes.bodies import FEW_PASSES, branched, keep_their_types, loop_body
from strop.ops.subprograms import NO_LIMIT, CallSubprogram, RepeatSubprogram

MAX_UNROLLED = 4000
"""Operators in all the passes of a loop that is unrolled because its shapes change."""


def _declared(call: Call) -> tuple[TensorInfo, ...]:
    return tuple(tensor.info for tensor in call.operator.outputs)


def _check_operands(call: Call, subgraph: Subgraph, arguments: Sequence[Value]) -> None:
    ours = [x.dtype for x in arguments], [t.dtype for t in call.operator.outputs]
    theirs = [t.dtype for t in subgraph.inputs], [t.dtype for t in subgraph.outputs]
    require(ours == theirs, "its inputs and outputs are not those of its subgraph")


def _invoked(call: Call, subgraph: Subgraph, arguments: Sequence[Value]) -> Sequence[Value]:
    _check_operands(call, subgraph, arguments)
    try:
        return call.inline(subgraph, arguments)
    except Undecided as undecided:
        if undecided.is_about(arguments):
            raise
    return call.b.add_many(CallSubprogram((TFLiteOperations.of(subgraph),), _declared(call)), *arguments)


@lowers("IF")
def branch(call: Call) -> Sequence[Value]:
    require(call.input().dtype == BOOL and call.input().type.size == 1, "its condition must be one bool")
    then, otherwise = call.operator.subgraphs
    if call.b.numbers_in(call.input()) is None:
        with suppress(Undecided, Error):  # then the region ends at the condition, as it does if the shapes differ
            both = (partial(call.inline, subgraph, call.inputs[1:]) for subgraph in (then, otherwise))
            if results := branched(call.b, call.input(), *both):
                return results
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
    nested = any(operator.kind == "WHILE" for inner in body.reachable() for operator in inner.operators)
    if (results := _unrolled(call, 0 if nested else FEW_PASSES)) is not None:
        return results
    try:
        with suppress(InvalidModel):  # if the loop makes a pass, that will say so
            return _compiled(call)
    except Undecided as undecided:
        if undecided.is_about(x for i, x in enumerate(carried) if i not in _changing(body)):
            raise
    size = sum(len(inner.operators) + 1 for subgraph in (condition, body) for inner in subgraph.reachable())
    if not nested and (results := _unrolled(call, MAX_UNROLLED // size)) is not None:
        return results
    number, going = Tensor("pass", I64, ()), Tensor("going", BOOL, ())
    step = TFLiteOperations.between(body.operators, [number, going, *body.inputs], [going, *body.outputs])
    test = TFLiteOperations.between(condition.operators, condition.inputs, condition.outputs[:1])
    op = RepeatSubprogram((step, test), _declared(call), len(carried))
    return call.b.add_many(op, constant(NO_LIMIT, I64), constant(True), *carried)


def _changing(body: Subgraph) -> list[int]:
    """The positions of the tensors that a pass does not just pass on. A variable is one tensor before and after."""
    written = {tensor for operator in body.operators for tensor in operator.writes}
    return [
        i
        for i, (old, new) in enumerate(zip(body.inputs, body.outputs, strict=True))
        if old is not new or new in written
    ]


def _going(call: Call, carried: Sequence[Value]) -> Value:
    going = call.inline(call.operator.subgraphs[0], carried)[0]
    require(going.type.size == 1, "its condition must be one value")
    return call.b.cast(call.b.reshape(going, ()), BOOL)


def _unrolled(call: Call, most: int) -> Sequence[Value] | None:
    """None unless the loop is known to end within `most` passes."""
    carried = call.inputs
    with suppress(Undecided):
        for number in range(most + 1):
            if (going := _going(call, carried).data) is not None and not going.item():
                return carried
            if going is None or number == most:
                break
            carried = call.inline(call.operator.subgraphs[1], carried)
    return None


def _compiled(call: Call) -> Sequence[Value]:
    """Raises Undecided if a shape in the body is not the same in every pass. A tensor that it passes on is no state."""
    b, body, carried = call.b, call.operator.subgraphs[1], call.inputs
    changing = _changing(body)
    before = {i: Value(carried[i].type) for i in changing}
    arguments = [before.get(i, x) for i, x in enumerate(carried)]
    going, counters = _going(call, carried), {before[i] for i in changing if _counts_up(body, i, carried[i])}
    for counter, bound in _upper_bounds(_going(call, arguments)):
        if counter in counters and (numbers := b.numbers_in(bound)):
            b.counters[counter] = numbers[0]
    with b.looping() as first:
        results = call.inline(with_row_writes(body), arguments)
        if not keep_their_types(carried, results):
            raise Undecided
        again = _going(call, results)
    graph, others = loop_body(b, first, [Value(again.type), *before.values()], [again, *(results[i] for i in changing)])
    last = b.add_many(Repeat((graph,), 1 + len(changing)), going, *(carried[i] for i in changing), *others)[1:]
    return [last[changing.index(i)] if i in before else x for i, x in enumerate(carried)]


def _counts_up(body: Subgraph, position: int, first: Value) -> bool:
    """Whether a carried integer starts at zero or above, and each pass adds a constant that is not negative."""
    adder = next((o for o in body.operators if o.kind == "ADD" and body.outputs[position] in o.outputs), None)
    if adder is None or first.data is None or first.dtype.kind != "i" or first.dtype.itemsize < 4:
        return False
    steps = [tensor.data for tensor in adder.inputs if tensor and tensor is not body.inputs[position]]
    return len(steps) == 1 and all(x is not None and x.size == 1 and x.item() >= 0 for x in (first.data, *steps))


def _upper_bounds(condition: Value) -> Iterator[tuple[Value, Value]]:
    """Pairs (a, b) for which a < b whenever the condition holds."""
    match condition.producer:
        case Node(And() | Reshape(), parts):
            for part in parts:
                yield from _upper_bounds(part)
        case Node(Less(), (a, b)):
            yield a, b


@lowers("READ_VARIABLE", "ASSIGN_VARIABLE")
def access(call: Call) -> Value:
    return call.input()  # see variables.without_resources
