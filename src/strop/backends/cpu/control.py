"""The driver's instructions for loops and branches, and for the scatters with which their bodies write rows."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from strop.artifact.native import Opcode, Status
from strop.backends.cpu.assembler import Assembler, Place
from strop.errors import MAX_ITERATIONS
from strop.ir.graph import Node, Value
from strop.ir.size import typical
from strop.ir.types import I64
from strop.ops.control import Branch, Repeat, Scan
from strop.ops.movement import Reshape
from strop.ops.scatter import ScatterNd

BodyWriter: TypeAlias = Callable[[Sequence[Place]], list[Place]]
"""Writes a body, given the places of its inputs. Gives the places of its outputs."""

_FEW_ROWS = 16
_BYTES_WORTH_A_ROW = 256
"""A kernel copies about so many in the time that the driver takes to place one row."""


def assemble_control(
    a: Assembler, node: Node, bodies: Sequence[BodyWriter], inputs: list[Place], outputs: list[Place]
) -> None:
    if isinstance(node.op, Branch):
        _branch(a, node, bodies, inputs, outputs)
    else:
        _loop(a, node, bodies[0], inputs, outputs)


def _branch(a: Assembler, node: Node, bodies: Sequence[BodyWriter], inputs: list[Place], outputs: list[Place]) -> None:
    flag = a.flag(inputs[0])
    for body, skipped_if_less in zip(bodies, [(flag, a.size(1)), (a.size(0), flag)], strict=True):
        with a.unless_less(*skipped_if_less):
            for output, result, value in zip(outputs, body(inputs[1:]), node.outputs, strict=True):
                a.copy(output, result, value.type.nbytes)


def _loop(a: Assembler, node: Node, body: BodyWriter, inputs: list[Place], outputs: list[Place]) -> None:
    """The states live where the loop's outputs do, and are replaced at the end of each pass."""
    op = node.op
    assert isinstance(op, Scan | Repeat)
    graph, states, sequences = op.graphs[0], outputs[: op.states], op.sequences if isinstance(op, Scan) else 0
    sizes = [value.type.nbytes for value in graph.outputs]
    for state, first, size in zip(states, inputs, sizes, strict=False):
        a.copy(state, first, size)
    a.touch([*inputs, *outputs])
    capacity = node.inputs[op.states].shape[0] if isinstance(op, Scan) else op.capacity
    with a.loop(capacity) if isinstance(op, Scan) else a.loop(MAX_ITERATIONS, states[0]) as number:
        row_sizes = [value.type.nbytes for value in graph.inputs[op.states : op.states + sequences]]
        rows = [a.view(sequence, number, size) for sequence, size in zip(inputs[op.states :], row_sizes, strict=False)]
        results = body([*states, *rows, *inputs[op.states + sequences :]])
        with a.unless_less(a.size(capacity - 1), number):
            for i in range(op.states, len(outputs)):
                a.copy(a.view(outputs[i], number, sizes[i]), results[i], sizes[i])
        changed = [i for i, state in enumerate(states) if results[i] is not state]
        for i in changed:
            if results[i] in states:  # it is about to be replaced itself
                results[i], old = a.allocate(sizes[i]), results[i]
                a.copy(results[i], old, sizes[i])
        for i in changed:
            a.copy(states[i], results[i], sizes[i])
    if isinstance(op, Repeat):
        with a.unless_less(a.flag(states[0]), a.size(1)):
            a.fail(Status.ENDLESS_LOOP)


def row_writes(nodes: Sequence[Node], states: Sequence[Value]) -> set[Node]:
    """The scatters of a few rows into a loop's states. The driver copies those rows, where a kernel would copy all."""
    views, found = set(states), set()
    for node in nodes:
        match node:
            case Node(Reshape(), (x,)) if x in views:
                views.add(node.output)
            case Node(ScatterNd(None), (x, indices, _)) if x in views and indices.dtype == I64:
                rows = typical(math.prod(indices.shape[:-1]))
                found.update([node] if rows <= max(_FEW_ROWS, typical(x.type.nbytes) // _BYTES_WORTH_A_ROW) else [])
    return found


def assemble_scatter(a: Assembler, node: Node, inputs: Sequence[Place], output: Place) -> None:
    (x, indices, _), (source, coordinates, updates) = node.inputs, inputs
    depth, zero = indices.shape[-1], a.size(0)
    row_bytes = math.prod(x.shape[depth:]) * x.dtype.itemsize
    if output is not source:
        a.copy(output, source, x.type.nbytes)
    a.touch([*inputs, output])
    row, margin, room = a.register(), a.register(), a.register()
    with a.loop(math.prod(indices.shape[:-1])) as number:
        a.compute(Opcode.ADD, row, zero, zero)
        a.compute(Opcode.ADD, margin, zero, zero)  # it falls below zero if a coordinate is out of range
        own = a.view(coordinates, number, depth * I64.itemsize)
        for axis, size in enumerate(x.shape[:depth]):
            at = a.load(a.view(own, a.size(axis), I64.itemsize), I64.itemsize)
            with a.unless_less(a.size(-1), at):
                a.compute(Opcode.ADD, at, at, a.size(size))
            a.compute(Opcode.MULTIPLY, room, at, a.size(-1))
            a.compute(Opcode.ADD, room, room, a.size(size - 1))
            a.compute(Opcode.MIN, margin, margin, at)
            a.compute(Opcode.MIN, margin, margin, room)
            a.compute(Opcode.MULTIPLY, row, row, a.size(size))
            a.compute(Opcode.ADD, row, row, at)
        with a.unless_less(margin, zero):
            a.copy(a.view(output, row, row_bytes), a.view(updates, number, row_bytes), row_bytes)
        with a.unless_less(a.size(-1), margin):
            a.fail(Status.INDEX_OUT_OF_RANGE)
