"""Finds the carried values of a Loop that need not be carried: those that stay the same, and those that only grow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from strop.importers.onnx.body import Body, Operation


@dataclass(frozen=True)
class SlimBody:
    """A Loop's `body`, with outputs only for the carried values in `states`, which lists their positions.

    Each value in `grown` has a scan output instead, after the loop's own, for what its operation appends in a pass.
    The others are the same in every pass.
    """

    body: Body
    states: Sequence[int]
    grown: Mapping[int, Operation]


def slimmed(body: Body, may_grow: bool = True) -> SlimBody:
    carried = body.inputs[2:]
    makers = {name: operation for operation in body.operations for name in operation.outputs}

    def source(name: str) -> str:
        while name in makers and makers[name].operator == "Identity":
            name = makers[name].inputs[0]
        return name

    results, rows = [*map(source, body.outputs[1 : 1 + len(carried)])], body.outputs[1 + len(carried) :]
    changing = [i for i, name in enumerate(carried) if results[i] != name]
    grown = {i: makers[results[i]] for i in changing if may_grow and _appends(makers.get(results[i]), carried[i])}
    while True:
        states = [i for i in changing if i not in grown]
        outputs = (body.outputs[0], *(results[i] for i in states), *rows, *(each.inputs[1] for each in grown.values()))
        operations, read = _needed_for(body.operations, outputs)
        if not any(carried[i] in read for i in grown):
            return SlimBody(replace(body, outputs=outputs, operations=operations), states, grown)
        grown = {i: operation for i, operation in grown.items() if carried[i] not in read}


def _appends(operation: Operation | None, name: str) -> bool:
    if operation is None or operation.operator not in ("SequenceInsert", "Concat"):
        return False
    return len(operation.inputs) == 2 and operation.inputs[0] == name


def _needed_for(operations: Sequence[Operation], outputs: Sequence[str]) -> tuple[list[Operation], set[str]]:
    """The operations that lead to `outputs`, and all the names that are read on the way."""
    kept, read = [], set(outputs)
    for operation in reversed(operations):
        if not read.isdisjoint(operation.outputs):
            kept.append(operation)
            read.update(operation.reads)
    return kept[::-1], read
