"""Writes to a tensor at a position that a loop computes."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from strop.importers.offsets import Offsets, element_of, run_from
from strop.importers.regions import Undecided
from strop.importers.tflite.call import Call
from strop.importers.tflite.document import Operator, Subgraph
from strop.ir.equating import assume_shapes_equal
from strop.ir.graph import Value
from strop.ir.types import I64
from strop.ops.arithmetic import Add, Less, Mul, Select
from strop.ops.builder import Builder
from strop.ops.scatter import ScatterNd
from strop.ops.sequence import Iota


def written_at(b: Builder, x: Value, update: Value, axis: int, start: Value) -> Value:
    """`x` with `update` in it, from `start` along `axis`. The two are of one size on every other axis."""
    outer, size, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    firsts = b.add(Mul(), b.cast(b.add(Iota(outer)), I64), size)
    rows = b.add(Add(), b.reshape(firsts, (outer, 1)), run_from(b, b.cast(start, I64), update.shape[axis]))
    parts = (
        b.reshape(x, (outer * size, inner)),
        b.reshape(rows, (*rows.shape, 1)),
        b.reshape(update, (*rows.shape, inner)),
    )
    return b.reshape(b.add(ScatterNd(), *parts), x.shape)


@dataclass(eq=False)
class RowWrite(Operator):
    """How TensorFlow's converter sets an item of a list: it joins the rows before it, the item, and the rows after it.

    The inputs are the list, the item, and the start and the size of each of the two slices.
    """


def with_row_writes(body: Subgraph) -> Subgraph:
    """The body with one RowWrite for each such concatenation and its slices, whose shapes change from pass to pass."""
    slices = {o.outputs[0]: o for o in body.operators if o.kind == "SLICE" and len(o.inputs) == 3 and o.outputs}
    reads = Counter([*(tensor for operator in body.operators for tensor in operator.inputs), *body.outputs])
    replaced: dict[Operator, list[Operator]] = {}
    for operator in body.operators:
        if operator.kind != "CONCATENATION" or len(operator.inputs) != 3 or operator.options["axis"] != 0:
            continue
        head, item, tail = operator.inputs
        if not (head in slices and tail in slices and reads[head] == reads[tail] == 1):
            continue
        (source, *first), (other, *second) = slices[head].inputs, slices[tail].inputs
        scalings = {tensor.quantization for tensor in (source, item, *operator.outputs) if tensor}
        is_plain = len(scalings) == 1 and operator.options.get("fused_activation_function", "NONE") == "NONE"
        moves = any(tensor and tensor.data is None for tensor in (*first, *second))
        if source and source is other and not source.is_variable and is_plain and moves:
            write = RowWrite(operator.kind, (source, item, *first, *second), operator.outputs, name=operator.name)
            replaced |= {slices[head]: [], slices[tail]: [], operator: [write]}
    return replace(body, operators=[new for old in body.operators for new in replaced.get(old, [old])])


def write_rows(call: Call) -> Value:
    b, x, item, offsets = call.b, call.input(0), call.input(1), Offsets(call.b)
    head_start, head_size, tail_start, tail_size = (call.integers(i, x.rank, offsets) for i in range(2, 6))
    if not (x.rank and item.rank and assume_shapes_equal(item.shape[1:], x.shape[1:])):
        raise Undecided
    from_first = all(start == 0 for start in (*head_start, *tail_start[1:]))
    whole = all(
        size in (-1, full)
        for sizes in (head_size, tail_size)
        for size, full in zip(sizes[1:], x.shape[1:], strict=True)
    )
    if not (from_first and whole and tail_size[0] == -1 and tail_start[0] - head_size[0] == item.shape[0]):
        raise Undecided
    start = element_of(b, call.input(3), 0)
    return written_at(b, x, item, 0, b.add(Select(), b.add(Less(), start, 0), x.shape[0], start))  # none from the end
