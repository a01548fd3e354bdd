"""Loop. Its body is compiled once if its shapes stay the same. Otherwise it is unrolled, or else bound as it runs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from strop.errors import MAX_ITERATIONS, InvalidModel, require
from strop.importers.onnx.body import Body, Operation
from strop.importers.onnx.loop_bodies import SlimBody, slimmed
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators.control import plain_tensors
from strop.importers.onnx.operators.sequences import concat_rows, extended
from strop.importers.onnx.operators.shapes import concat
from strop.importers.onnx.regions import as_tensor, declared_outputs, subprogram_of
from strop.importers.onnx.registry import lowers
from strop.importers.regions import Item, Stacked, Undecided, require_shapes, tensors_in
from strop.ir.graph import Value
from strop.ir.size import is_open, larger, smaller, surely
from strop.ir.types import BOOL, I64, TensorType
from strop.ops.arithmetic import Add, And, Less
from strop.ops.builder import constant
from strop.ops.control import Repeat, Scan
from strop.ops.recipes.bodies import FEW_PASSES, keep_their_types, loop_body
from strop.ops.recipes.parts import part_of
from strop.ops.recipes.recurrence import stacked
from strop.ops.sequence import Iota
from strop.ops.subprograms import NO_LIMIT, RepeatSubprogram

MAX_UNROLLED = 2000
"""Operations in all the passes of a loop that is unrolled because its shapes change."""
_BUFFER_BYTES, _BUFFER_ROWS = 64 << 20, 8192
"""The room for the scan outputs of a loop that may end early. One that outgrows it runs again, at its known length."""


@dataclass(frozen=True)
class _Loop:
    """`count` is the most passes to make, and `going` says whether to start. Both are scalars."""

    count: Value
    going: Value
    carried: Sequence[Item]
    body: Body


@lowers("Loop", raw=True)
def loop(
    b: NodeBuilder, count: Value | None = None, condition: Value | None = None, *carried: Item, body: Body
) -> list[Item]:
    """As on ONNX Runtime, the body's condition ends the loop even if the loop is given no first condition."""
    require(len(body.inputs) == 2 + len(carried) <= 1 + len(body.outputs), "its body does not fit its inputs")
    going = b.reshape(condition, ()) if condition else constant(True, BOOL)
    whole = _Loop(b.reshape(count, ()) if count else constant(NO_LIMIT, I64), going, carried, body)
    if (results := _unrolled(b, whole, FEW_PASSES)) is not None:
        return results
    try:
        with suppress(InvalidModel):  # if the loop makes a pass, that will say so
            return _compiled(b, whole)
    except Undecided as undecided:
        if undecided.progress or undecided.is_about(tensors_in([*carried, *(b.scope[n] for n in body.captured)])):
            raise
        b.await_all(count)  # its value may bound a slice, or let the loop be unrolled
    # Sequences of unequal tensors cannot be carried at run time, so they are unrolled whatever that takes.
    budget = MAX_UNROLLED * (1 if all(isinstance(item, Value) for item in carried) else 100)
    results = _unrolled(b, whole, budget // (len(body.operations) + 1), specialise=budget > MAX_UNROLLED)
    return _bound_as_it_runs(b, whole) if results is None else results


def _known(b: NodeBuilder, scalar: Value) -> int | None:
    numbers = b.numbers_in(scalar)
    return None if numbers is None else numbers[0]


def _unrolled(b: NodeBuilder, loop: _Loop, most: int, specialise: bool = False) -> list[Item] | None:
    """None unless the loop is known to end within `most` passes."""
    limit, going, carried = _known(b, loop.count), loop.going, loop.carried
    if limit is None or (is_open(limit) and not specialise) or most < (limit := int(limit)) <= MAX_ITERATIONS:
        return None
    rows: list[Sequence[Item]] = []
    try:
        while len(rows) < limit and b.number(going):
            if len(rows) == most:
                return None
            flag, *results = b.call(loop.body, [constant(len(rows), I64), going, *carried])
            (going,) = tensors_in([flag])
            carried = results[: len(carried)]
            rows.append(results[len(carried) :])
        columns = [tensors_in(column) for column in zip(*rows, strict=True)]
        require_shapes(value for column in columns for value in column)
    except Undecided:
        return None
    if not rows and len(loop.body.outputs) > 1 + len(carried):
        return None
    return [*carried, *(stacked(b, column) for column in columns)]


def _compiled(b: NodeBuilder, loop: _Loop) -> list[Item]:
    """Raises Undecided if a shape in the body is not the same in every pass."""
    slim, carried = slimmed(loop.body), list(loop.carried)
    made = b.progress or _one_node(b, loop, slim)
    passes, *results = made
    count = len(slim.states)
    if len(results) > count:
        if (length := _known(b, passes)) is None:
            raise Undecided([passes], progress=made)
        if length <= results[count].shape[0]:
            results[count:] = [part_of(b, rows, 0, 0, length) for rows in results[count:]]
        else:
            results = _one_node(b, replace(loop, count=passes, going=constant(True)), slim, never_ends_early=True)[1:]
    for position, value in zip(slim.states, results, strict=False):
        carried[position] = value
    scanned = len(results) - len(slim.grown)
    for (position, operation), rows in zip(slim.grown.items(), results[scanned:], strict=True):
        carried[position] = _grown(b, carried[position], operation, rows)
    return [*carried, *results[count:scanned]]


def _one_node(b: NodeBuilder, loop: _Loop, slim: SlimBody, never_ends_early: bool = False) -> list[Value]:
    """The number of passes, the last states, and the scan outputs, which may have more or fewer rows than that."""
    states = plain_tensors(b, [loop.carried[position] for position in slim.states])
    number, before = Value(TensorType(I64, ())), {i: Value(x.type) for i, x in zip(slim.states, states, strict=True)}
    if (limit := _known(b, loop.count)) is not None:
        b.counters[number] = limit = larger(limit, 0)
    with b.looping() as first:
        arguments = [before.get(position, item) for position, item in enumerate(loop.carried)]
        flag, *results = plain_tensors(b, b.call(slim.body, [number, constant(True), *arguments]))
    if not keep_their_types([Value(TensorType(BOOL, flag.shape)), *states], [flag, *results]):
        raise Undecided
    flag, rows = b.reshape(flag, ()), results[len(states) :]
    runs_to_its_limit = never_ends_early or all(
        each.data is not None and each.data.item() for each in (loop.going, flag)
    )
    if runs_to_its_limit and limit is not None and (is_open(limit) or limit <= MAX_ITERATIONS):
        body, others = loop_body(b, first, [*before.values(), number], results)
        numbers = b.cast(b.add(Iota(limit)), I64)
        return [b.sizes(limit, I64), *b.add_many(Scan((body,), len(states), 1), *states, numbers, *others)]
    if runs_to_its_limit and limit is None and rows:
        raise Undecided
    following = b.add(Add(), number, 1)
    again = b.add(And(), flag, b.add(Less(), following, loop.count))
    body, others = loop_body(b, first, [Value(again.type), number, *before.values()], [again, following, *results])
    op = Repeat((body,), 2 + len(states), _capacity(rows, limit))
    if rows and not op.pure and op.capacity != limit:  # it could not be run again
        raise Undecided
    going = b.add(And(), loop.going, b.add(Less(), 0, loop.count))
    return list(b.add_many(op, going, constant(0, I64), *states, *others)[1:])


def _capacity(rows: Sequence[Value], limit: int | None) -> int:
    most = _BUFFER_ROWS if limit is None or surely(limit > MAX_ITERATIONS) else limit
    return smaller(most, _BUFFER_BYTES // larger(sum(row.type.nbytes for row in rows), 1)) if rows else 0


def _grown(b: NodeBuilder, first: Item, operation: Operation, rows: Value) -> Item:
    """A carried value, once `operation` has appended each of `rows` to it."""
    if not isinstance(first, Value):
        assert first is not None
        return extended(b, first, rows)
    axis = operation.attributes["axis"]
    return concat(b, first, concat_rows(b, rows, axis), axis=axis)


def _bound_as_it_runs(b: NodeBuilder, loop: _Loop) -> list[Item]:
    slim, carried = slimmed(loop.body, may_grow=False), list(loop.carried)
    names = loop.body.inputs[2:]
    same = {
        name: item
        for position, (name, item) in enumerate(zip(names, carried, strict=True))
        if position not in slim.states
    }
    model, others = subprogram_of(
        b, slim.body, same, [names[i] for i in slim.states if not isinstance(carried[i], Value)]
    )
    states = [as_tensor(b, carried[position]) for position in slim.states]
    declared = declared_outputs(loop.body)[1:]
    outputs = [replace(declared[i], dtype=x.dtype) for i, x in zip(slim.states, states, strict=True)]
    op = RepeatSubprogram((model,), (*outputs, *declared[len(carried) :]), len(states))
    results = b.add_many(op, loop.count, loop.going, *states, *others)
    for position, value in zip(slim.states, results, strict=False):
        carried[position] = value if isinstance(carried[position], Value) else Stacked(value)
    return [*carried, *results[len(states) :]]
