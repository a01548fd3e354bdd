"""A partition as the driver runs it: runs of kernels, and loops and branches whose bodies are routines again."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from strop.artifact.constants import Constant, stored_constant
from strop.backends.cpu.assembler import Assembler, Place
from strop.backends.cpu.codegen.phase import Argument, Packed
from strop.backends.cpu.control import assemble_control, assemble_scatter, row_writes
from strop.backends.cpu.kernel_cache import CompiledPhase
from strop.backends.cpu.kernels.base import CpuFamily
from strop.ir.graph import Graph, Node, Value, subgraph
from strop.ir.size import larger, smaller
from strop.kernel.fusion import Fusion
from strop.ops.control import Control, Repeat, Scan
from strop.plan.reuse import digest_of
from strop.runtime.cpus import usable_cpus

SelectKernels: TypeAlias = Callable[[Graph], tuple[Fusion, list[CpuFamily]]]

_WORTH_A_THREAD, _MOST_PACKERS = 256 << 10, 4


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


def packed_side_by_side(arguments: Iterable[Argument]) -> list[Constant]:
    """The large constants among these, for the caller to hold. Hashing and NumPy both leave the GIL free."""
    large = [each for each in arguments if isinstance(each, Packed) and each.weights.type.nbytes >= _WORTH_A_THREAD]
    if len(large) < 2 or (threads := min(usable_cpus(), _MOST_PACKERS)) == 1:
        return []
    with suppress(RuntimeError), ThreadPoolExecutor(threads) as pool:  # if no thread can start, the caller packs
        return list(pool.map(constant_for, dict.fromkeys(large)))
    return []


class Routine:
    """The kernels of one graph, in order.

    `items` are kernels, and the nodes that the driver runs itself, with their bodies.
    """

    def __init__(self, graph: Graph, select: SelectKernels, states: int = 0) -> None:
        """The first `states` inputs are those of a loop, and may be written to."""
        self.graph, self._states = graph, graph.inputs[:states]
        self.items: list[CpuFamily | tuple[Node, list[Routine]]] = []
        self._storage: dict[Value, Value] = {}
        users, outputs = graph.users(), set(graph.outputs)
        writes = row_writes(graph.nodes, self._states)
        for is_driven, run in itertools.groupby(graph.nodes, lambda n: isinstance(n.op, Control) or n in writes):
            nodes = list(run)
            if is_driven:
                for node in nodes:
                    carried = node.op.states if isinstance(node.op, Scan | Repeat) else 0
                    self.items.append((node, [Routine(body, select, carried) for body in node.op.bodies]))
                continue
            inside, made = set(nodes), (value for node in nodes for value in node.outputs)
            fusion, kernels = select(
                subgraph(nodes, (v for v in made if v in outputs or not inside.issuperset(users[v])))
            )
            self._storage |= {view: self.stored(home) for view, home in fusion.storage.items()}
            self.items += kernels

    def stored(self, value: Value) -> Value:
        """The tensor whose memory holds `value`, which may be a reshaped view."""
        return self._storage.get(value, value)

    def kernels(self, repeats: int = 1) -> Iterator[tuple[CpuFamily, int]]:
        """Each kernel, with how often a run calls it, as far as that is known."""
        for item in self.items:
            if isinstance(item, tuple):
                node, bodies = item
                passes = node.inputs[node.op.states].shape[0] if isinstance(node.op, Scan) else 1
                for body in bodies:
                    yield from body.kernels(repeats * passes)
            else:
                yield item, repeats

    def assemble_body(
        self, a: Assembler, compiled: Mapping[CpuFamily, Compiled], inputs: Sequence[Place]
    ) -> list[Place]:
        return self.assemble(a, dict(zip(self.graph.inputs, inputs, strict=True)), compiled)

    def _may_overwrite(self, scatter: tuple[Node, list["Routine"]]) -> bool:
        """Whether what it writes into is a state that nothing else reads from here on."""
        (target, *operands), later = scatter[0].inputs, self.items[self.items.index(scatter) + 1 :]
        nodes = (node for each in later for node in ([each[0]] if isinstance(each, tuple) else each.nodes))
        read = (*operands, *(value for node in nodes for value in node.inputs), *self.graph.outputs)
        return self.stored(target) in self._states and self.stored(target) not in map(self.stored, read)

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
                node, bodies = item
                inputs = [*map(place, node.inputs)]
                if bodies:
                    writers = [partial(body.assemble_body, a, compiled) for body in bodies]
                    assemble_control(a, node, writers, inputs, [*map(place, node.outputs)])
                    continue
                if self._may_overwrite(item):
                    places[node.output] = inputs[0]
                assemble_scatter(a, node, inputs, place(node.output))
                continue
            kernel = compiled[item]
            for phase in kernel.phases:
                worth = kernel.worth * larger(smaller(phase.only_if, 1), 0)
                a.call(phase.code, [*map(operand, phase.arguments)], phase.scratch_bytes, worth, kernel.step)
        return [*map(place, self.graph.outputs)]
