"""The most that this processor can do: dot products between registers, and reads from each level of memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from strop.backends.cpu.codegen.dot import DOTS, Instruction
from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.jit import compile_function
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.codegen.vector import Vec
from strop.ir.types import I32, I64
from strop.remote.runner import HERE, Runner
from strop.runtime.cpu.probe import passes_per_second

_STREAMS = 4
_PAGE = 4096


def products_per_second(machine: Machine, dot: str, runner: Runner = HERE) -> float:
    """Multiply-accumulates on all of the machine's threads, by the entry `dot` of `DOTS`."""
    phase, products = dot_loop(machine, DOTS[dot])
    return products * _passes_per_second(phase, _PAGE, runner)


def bytes_per_second(machine: Machine, size: int, runner: Runner = HERE) -> float:
    """Reads on all of the machine's threads, which go over `size` bytes between them again and again."""
    share = max(size // machine.threads // _PAGE, 1) * _PAGE
    return share * _passes_per_second(_read_loop(machine, share), share, runner)


def dot_loop(machine: Machine, instruction: Instruction) -> tuple[Phase, int]:
    """A loop that fills the registers with sums and touches no memory, and the products in one pass of it.

    A sum takes its activations from the bits of the next, so that no product can be moved out of the loop.
    """
    phase, lanes = Phase(machine), machine.target.lanes
    width = min(lanes * instruction.depth, 4 * lanes // instruction.activations.itemsize)
    weights = Pointer(phase, "%scratch", instruction.weights).load(width)
    memory = Pointer(phase, "%scratch", instruction.sums) + lanes
    spare = min(16, machine.target.registers - 4) if instruction is DOTS["paired"] else 4  # for products that wait
    sums = [(memory + i * lanes).load(lanes) for i in range(machine.target.registers - spare)]
    with _passes(phase, sums):
        for i in range(len(sums)):
            activations = sums[(i + 1) % len(sums)].bitcast(instruction.activations).lanes(0, width)
            sums[i] = instruction.apply(sums[i], activations, weights)
    for i, total in enumerate(sums):
        (memory + i * lanes).store(total)
    return phase, len(sums) * lanes * instruction.depth


def _read_loop(machine: Machine, size: int) -> Phase:
    """Several streams at once keep more of the prefetchers busy than one does."""
    phase, lanes = Phase(machine), machine.target.lanes
    memory, stream = Pointer(phase, "%scratch", I32), size // 4 // _STREAMS
    sums = [phase.constant(0, I32, lanes)] * _STREAMS
    with _passes(phase, sums), phase.loop(stream // 64, sums) as block:
        for i in range(_STREAMS):
            for offset in range(0, 64, lanes):
                sums[i] += (memory + (block * 64 + i * stream + offset)).load(lanes)
    for i, total in enumerate(sums):
        (memory + i * lanes).store(total)
    return phase


@contextmanager
def _passes(phase: Phase, carried: list[Vec]) -> Iterator[None]:
    """Repeat as often as the argument `part` says."""
    state = [Vec(phase, "%part", I64).cast(phase.target.word), *carried]
    with phase.repeat(state) as condition:
        carried[:] = state[1:]
        yield
        state[:] = [state[0] - 1, *carried]
        condition.append(state[0].binary("ne", 0))


def _passes_per_second(phase: Phase, scratch_bytes: int, runner: Runner) -> float:
    code = compile_function(phase.source(), phase.target)
    return runner.call(passes_per_second, code, phase.machine.threads, scratch_bytes)
