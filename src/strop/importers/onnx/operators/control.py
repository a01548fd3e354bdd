"""If, Loop and Scan. What can be decided when shapes are bound is lowered in place, and so runs on every backend."""

from collections.abc import Sequence

from strop.errors import require
from strop.importers.onnx.body import Body, Item
from strop.importers.onnx.registry import lowers
from strop.importers.onnx.site import Site, Undecided, tensors_in
from strop.importers.onnx.subprograms import Call, Loop, Subprogram
from strop.ir.graph import Value
from strop.ir.types import BOOL, DATA_DEPENDENT, I64
from strop.ops.base import normalized_axis
from strop.ops.builder import constant
from strop.ops.recipes.parts import slice_along
from strop.ops.recipes.recurrence import scan, stacked

MAX_UNROLLED = 2000
"""Operations in all the iterations of a loop that is lowered in place."""


def inlined(b: Site, body: Body, arguments: Sequence[Item]) -> list[Item]:
    """Lower a graph in place, unless a shape inside it depends on what it computes: then it is bound at each run."""
    try:
        return b.call(body, arguments)
    except Undecided as undecided:
        outside = tensors_in([*arguments, *(b.scope[name] for name in body.captured)])
        if set(outside).issuperset([*undecided.values, *undecided.shapes]):
            raise
    require(len(arguments) == len(body.inputs), "it has the wrong number of inputs")
    program, inputs = Subprogram.of(body, b.scope, dict(zip(body.inputs, arguments, strict=True)))
    return list(b.add_many(Call(program), *inputs))


@lowers("If", raw=True)
def branch(b: Site, condition: Value, *, then_branch: Body, else_branch: Body) -> list[Item]:
    return inlined(b, then_branch if b.number(condition) else else_branch, [])


@lowers("Loop", raw=True)
def loop(b: Site, count: Value | None = None, condition: Value | None = None, *carried: Item, body: Body) -> list[Item]:
    """As on ONNX Runtime, the body's condition ends the loop even if the loop is given no first condition."""
    require(len(body.inputs) == 2 + len(carried) <= 1 + len(body.outputs), "its body does not fit its inputs")
    try:
        if (results := _unrolled(b, count, condition, carried, body)) is not None:
            return results
    except Undecided:
        pass
    program, captured = Subprogram.of(body, b.scope, {})
    limit = b.reshape(count, ()) if count else constant(2**63 - 1, I64)
    first = b.reshape(condition, ()) if condition else constant(True)
    op = Loop(program, len(carried))
    return list(b.add_many(op, limit, first, *Subprogram.tensors(carried), *captured))


def _unrolled(
    b: Site, count: Value | None, condition: Value | None, carried: Sequence[Item], body: Body
) -> list[Item] | None:
    # A sequence cannot be carried at run time, so its loop is unrolled whatever that takes.
    forced = not all(isinstance(item, Value) for item in carried)
    most = (100 if forced else 1) * MAX_UNROLLED // (len(body.operations) + 1)
    limit, going = b.number(count) if count else 2**63 - 1, condition or constant(True, BOOL)
    if count and condition is None and limit > most and not forced:
        return None
    rows: list[Sequence[Item]] = []
    while len(rows) < limit and b.number(going):
        if len(rows) > most:
            return None
        flag, *results = b.call(body, [constant(len(rows), I64), going, *carried])
        (going,) = tensors_in([flag])
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    columns = [tensors_in(column) for column in zip(*rows, strict=True)]
    unknown = any(DATA_DEPENDENT in value.shape for column in columns for value in column)
    if unknown or (not rows and len(body.outputs) > 1 + len(carried)):
        return None
    return [*carried, *(stacked(b, column) for column in columns)]


@lowers("Scan", raw=True)
def scan_over(
    b: Site,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    directions: Sequence[int] = (),
) -> list[Value]:
    def step(states: Sequence[Value], rows: Sequence[Value]) -> Sequence[Value]:
        return tensors_in(b.call(body, [*states, *rows]))

    def run(values: Sequence[Value]) -> list[Value]:
        count = len(values) - num_scan_inputs
        sequences = []
        for i, x in enumerate(values[count:]):
            axis = normalized_axis(scan_input_axes[i], x.rank) if scan_input_axes else 0
            x = b.transpose(x, (axis, *(a for a in range(x.rank) if a != axis)))
            sequences.append(_directed(b, x, scan_input_directions or directions, i))
        results = scan(b, step, values[:count], sequences)
        for i, y in enumerate(results[count:]):
            axis = normalized_axis(scan_output_axes[i], y.rank) if scan_output_axes else 0
            order = (*range(1, axis + 1), 0, *range(axis + 1, y.rank))
            results[count + i] = b.transpose(_directed(b, y, scan_output_directions, i), order)
        return results

    if b.opset >= 9:
        return run(inputs)
    b.choose("the number of sequence lengths", int(inputs[0] is not None), {0: None})
    return scan(b, lambda _, batch_entry: run(batch_entry), [], inputs[1:])  # opset 8 has a batch axis


def _directed(b: Site, x: Value, directions: Sequence[int], position: int) -> Value:
    return slice_along(b, x, 0, slice(None, None, -1)) if directions and directions[position] else x
