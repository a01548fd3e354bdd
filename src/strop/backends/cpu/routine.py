"""A partition as the driver runs it: runs of kernels, and loops whose bodies are routines again."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from strop.artifact.constants import Constant, stored_constant
from strop.artifact.native import Status
from strop.backends.cpu.assembler import Assembler, Place
from strop.backends.cpu.codegen.phase import Argument, Packed
from strop.backends.cpu.kernel_cache import CompiledPhase
from strop.backends.cpu.kernels.base import CpuFamily
from strop.errors import MAX_ITERATIONS
from strop.ir.graph import Graph, Node, Value, subgraph
from strop.ir.size import larger, smaller
from strop.kernel.fusion import Fusion
from strop.ops.scan import Repeat, Scan
from strop.plan.reuse import digest_of

SelectKernels: TypeAlias = Callable[[Graph], tuple[Fusion, list[CpuFamily]]]


@dataclass(frozen=True)
class Compiled:
    """A kernel's code, the threads that it is worth, and the number of its step."""

    phases: Sequence[CompiledPhase]
    worth: int
    step: int


def constant_for(argument: Value | Packed) -> Constant:
    value, packing = (argument.weights, argument.packing) if isinstance(argument, Packed) else (argument, None)
    data = value.data
    assert data is not None
    if packing is None:
        return stored_constant(digest_of(value, data), lambda: data)
    return stored_constant(
        hashlib.sha256(digest_of(value, data) + repr(packing).encode()).digest(), lambda: packing.pack(data)
    )


class Routine:
    """`items` are kernels, and loops with their bodies. `storage` maps a reshaped view to the tensor that holds it."""

    def __init__(self, graph: Graph, select: SelectKernels) -> None:
        self.graph = graph
        self.items: list[CpuFamily | tuple[Node, Routine]] = []
        self._storage: dict[Value, Value] = {}
        users, outputs = graph.users(), set(graph.outputs)
        for is_loop, run in itertools.groupby(graph.nodes, lambda node: isinstance(node.op, Scan | Repeat)):
            nodes = list(run)
            if is_loop:
                self.items += [(node, Routine(node.op.bodies[0], select)) for node in nodes]
                continue
            inside, made = set(nodes), (value for node in nodes for value in node.outputs)
            fusion, kernels = select(
                subgraph(nodes, (v for v in made if v in outputs or not inside.issuperset(users[v])))
            )
            self._storage |= {view: self.stored(home) for view, home in fusion.storage.items()}
            self.items += kernels

    def stored(self, value: Value) -> Value:
        return self._storage.get(value, value)

    def kernels(self, repeats: int = 1) -> Iterator[tuple[CpuFamily, int]]:
        """Each kernel, with how often a run calls it, as far as that is known."""
        for item in self.items:
            if isinstance(item, tuple):
                node, body = item
                yield from body.kernels(
                    repeats * (node.inputs[node.op.states].shape[0] if isinstance(node.op, Scan) else 1)
                )
            else:
                yield item, repeats

    def assemble(self, a: Assembler, places: dict[Value, Place], compiled: Mapping[CpuFamily, Compiled]) -> list[Place]:
        """`places` has the inputs, and any output that has a place already. Returns those of the outputs."""

        def place(tensor: Value | Packed) -> Place:
            if isinstance(tensor, Packed) or tensor.data is not None:
                return a.constant(constant_for(tensor))
            if (home := self.stored(tensor)).data is not None:
                return place(home)
            if home not in places:
                places[home] = a.allocate(home.type.nbytes)
            return places[home]

        def operand(argument: Argument) -> Place | int:
            return place(argument) if isinstance(argument, Value | Packed) else argument

        for item in self.items:
            if isinstance(item, tuple):
                node, body = item
                _loop(a, node, body, [*map(place, node.inputs)], [*map(place, node.outputs)], compiled)
                continue
            kernel = compiled[item]
            for phase in kernel.phases:
                worth = kernel.worth * larger(smaller(phase.only_if, 1), 0)
                a.call(phase.code, [*map(operand, phase.arguments)], phase.scratch_bytes, worth, kernel.step)
        return [*map(place, self.graph.outputs)]


def _loop(
    a: Assembler,
    node: Node,
    body: Routine,
    inputs: list[Place],
    outputs: list[Place],
    compiled: Mapping[CpuFamily, Compiled],
) -> None:
    """The states live where the loop's outputs do, and are replaced at the end of each pass."""
    op, graph = node.op, body.graph
    assert isinstance(op, Scan | Repeat)
    states, sequences = outputs[: op.states], op.sequences if isinstance(op, Scan) else 0
    sizes = [value.type.nbytes for value in graph.outputs]
    for state, first, size in zip(states, inputs, sizes, strict=False):
        a.copy(state, first, size)
    a.touch([*inputs, *outputs])
    loop = a.loop(node.inputs[op.states].shape[0]) if isinstance(op, Scan) else a.loop(MAX_ITERATIONS, states[0])
    with loop as number:
        row_sizes = [value.type.nbytes for value in graph.inputs[op.states : op.states + sequences]]
        rows = [a.view(sequence, number, size) for sequence, size in zip(inputs[op.states :], row_sizes, strict=False)]
        given = [*states, *rows, *inputs[op.states + sequences :]]
        results = body.assemble(a, dict(zip(graph.inputs, given, strict=True)), compiled)
        for output, result, size in zip(outputs[op.states :], results[op.states :], sizes[op.states :], strict=True):
            a.copy(a.view(output, number, size), result, size)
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
