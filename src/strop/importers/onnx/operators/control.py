"""If and Scan, and the calling of a body."""

from collections import ChainMap
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from strop.errors import Error
from strop.importers.onnx.body import Body
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.regions import declared_outputs, subprogram_of
from strop.importers.onnx.registry import lowers
from strop.importers.onnx.splicing import splice_of
from strop.importers.regions import Item, Undecided, tensors_in
from strop.ir.graph import Value
from strop.ir.types import BOOL
from strop.ops.base import normalized_axis
from strop.ops.recipes.bodies import branched
from strop.ops.recipes.parts import slice_along
from strop.ops.recipes.recurrence import scan
from strop.ops.subprograms import CallSubprogram


def inlined(b: NodeBuilder, body: Body, arguments: Sequence[Item]) -> list[Item]:
    """Lower a graph in place, unless a shape inside it depends on what it computes: then it is bound as it runs."""
    try:
        return b.call(body, arguments)
    except Undecided as undecided:
        if undecided.is_about(tensors_in([*arguments, *(b.scope[name] for name in body.captured)])):
            raise
    if b.operation.operator == "If" and not isinstance(b.scope, ChainMap):  # it is not inside another graph
        raise splice_of(body, b.operation)
    model, inputs = subprogram_of(b, body, dict(zip(body.inputs, arguments, strict=True)))
    return list(b.add_many(CallSubprogram((model,), declared_outputs(body)), *inputs))


def plain_tensors(b: NodeBuilder, items: Sequence[Item]) -> list[Value]:
    """What a compiled loop or branch can pass on: neither a sequence nor a tensor of a narrow type."""
    if not all(isinstance(item, Value) and item not in b.narrow for item in items):
        raise Undecided
    return tensors_in(items)


@lowers("If", raw=True)
def branch(b: NodeBuilder, condition: Value, *, then_branch: Body, else_branch: Body) -> Sequence[Item]:
    """Unless both branches can be lowered, to results of the same shapes, the region ends at the condition."""
    if b.numbers_in(condition) is None and condition.type.size == 1 and condition.dtype == BOOL:
        with suppress(Undecided, Error):
            then, otherwise = (partial(_branch_results, b, body) for body in (then_branch, else_branch))
            if results := branched(b, condition, then, otherwise):
                return results
    return inlined(b, then_branch if b.number(condition) else else_branch, [])


def _branch_results(b: NodeBuilder, body: Body) -> list[Value]:
    return plain_tensors(b, b.call_apart(body))


@lowers("Scan", raw=True)
def scan_over(
    b: NodeBuilder,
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


def _directed(b: NodeBuilder, x: Value, directions: Sequence[int], position: int) -> Value:
    return slice_along(b, x, 0, slice(None, None, -1)) if directions and directions[position] else x
