"""The most that this processor can do: dot products between registers, and reads from each level of memory."""

import ctypes
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from strop.artifact.alignment import aligned_empty
from strop.backends.cpu.codegen.dot import DOTS, Instruction
from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.jit import compile_function
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.codegen.vector import Vec
from strop.ir.types import I32, I64
from strop.runtime.cpu.library import Library

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_TRIAL_SECONDS, _TRIALS = 0.001, 10
_STREAMS = 4
_PAGE = 4096


def products_per_second(machine: Machine, dot: str) -> float:
    """Multiply-accumulates on all of the machine's threads, by the entry `dot` of `DOTS`."""
    phase, products = dot_loop(machine, DOTS[dot])
    return products * _passes_per_second(phase, _PAGE)


def bytes_per_second(machine: Machine, size: int) -> float:
    """Reads on all of the machine's threads, which go over `size` bytes between them again and again."""
    share = max(size // machine.threads // _PAGE, 1) * _PAGE
    return share * _passes_per_second(_read_loop(machine, share), share)


def dot_loop(machine: Machine, instruction: Instruction) -> tuple[Phase, int]:
    """A loop that fills the registers with sums and touches no memory, and the products in one pass of it.

    A sum takes its activations from the bits of the next, so that no product can be moved out of the loop.
    """
    phase, lanes = Phase(machine), machine.target.lanes
    width = min(lanes * instruction.depth, 4 * lanes // instruction.activations.itemsize)
    weights = Pointer(phase, "%scratch", instruction.weights).load(width)
    memory = Pointer(phase, "%scratch", instruction.sums) + lanes
    sums = [(memory + i * lanes).load(lanes) for i in range(machine.target.registers - 4)]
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
    state = [Vec(phase, "%part", I64), *carried]
    with phase.repeat(state) as condition:
        carried[:] = state[1:]
        yield
        state[:] = [state[0] - 1, *carried]
        condition.append(state[0].binary("ne", 0))


def _passes_per_second(phase: Phase, scratch_bytes: int) -> float:
    """The best of several trials, in each of which the threads start together, each with its own zeroed scratch."""
    code, threads = compile_function(phase.source(), phase.target), phase.machine.threads
    library = Library([code])
    function, together = _SIGNATURE(library.address(code)), threading.Barrier(threads)
    scratches = [aligned_empty(scratch_bytes) for _ in range(threads)]
    for scratch in scratches:
        scratch.fill(0)

    def span(thread: int, passes: int) -> tuple[float, float]:
        start = time.perf_counter()
        function(None, None, passes, 1, scratches[thread].ctypes.data)
        return start, time.perf_counter()

    def trials(thread: int) -> list[tuple[float, float]]:
        spans = []
        for _ in range(_TRIALS):
            together.wait()
            spans.append(span(thread, passes))
        return spans

    passes = 1
    while min(end - start for start, end in (span(0, passes), span(0, passes))) < _TRIAL_SECONDS:
        passes *= 2
    with ThreadPoolExecutor(threads) as pool:
        spans = np.array(list(pool.map(trials, range(threads))))
    return threads * passes / float((spans[:, :, 1].max(axis=0) - spans[:, :, 0].min(axis=0)).min())
