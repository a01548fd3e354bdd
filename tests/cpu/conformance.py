"""Holds CpuAcc's kernels to CpuRef, with random schedules and with an unreadable page beside every buffer."""

import ctypes
import mmap
from dataclasses import replace

import numpy as np

from strop.backends.cpu.backend import CpuAcc
from strop.backends.cpu.codegen.phase import Packed
from strop.backends.cpu.constants import constant_for
from strop.backends.cpu.kernel_cache import compile_kernels
from strop.ops.interpreter import evaluate
from strop.plan.backend import NoCache, Options
from strop.runtime.cpu.library import Library
from tests.cpu.cases import build
from tests.support.contract import assert_meets_contract

_PHASE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


def backend_for(target, threads=1, fast_math=False):
    """The thread count is not limited to this machine's."""
    backend = CpuAcc(Options(1, f"cpu:{target}", fast_math=fast_math))
    backend.machine = replace(backend.machine, threads=threads)
    return backend


def random_schedule(space, rng):
    for _ in range(100):
        changes = {name: values[rng.integers(len(values))] for name, values in space.options.items()}
        if schedule := space.vary(space.default, changes):
            return schedule
    return space.default


def guarded(size, at_end):
    """Bytes, all 0xFF (NaN, as floats), that end or begin at a page whose use kills the process."""
    page = mmap.PAGESIZE
    inner = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    memory.fill(0xFF)
    for start in (0, inner + page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    start = page + (inner - size if at_end else 0)
    return memory[start : start + size]


def run_guarded(graph, inputs, backend, phases, fusion, at_end):
    """Runs each part of each phase in turn, the last part first."""
    buffers = {}

    def buffer(tensor, data=None):
        if tensor not in buffers:
            if isinstance(tensor, Packed) or tensor.data is not None:
                data = constant_for(tensor).array
            buffers[tensor] = guarded(tensor.type.nbytes if data is None else data.nbytes, at_end)
            if data is not None:
                buffers[tensor][:] = data.ravel().view(np.uint8)
        return buffers[tensor]

    for value, array in zip(graph.inputs, inputs, strict=True):
        buffer(value, array)
    library = Library([phase.code for phase in phases])
    for phase in phases:
        table = np.array([0, *(buffer(argument).ctypes.data for argument in phase.arguments)], np.int64)
        slots = np.arange(1, len(table), dtype=np.int64)
        for part in reversed(range(phase.parts)):
            scratch = guarded(phase.scratch_bytes, at_end)
            _PHASE(library.address(phase.code))(table.ctypes.data, slots.ctypes.data, part, scratch.ctypes.data)
    return [buffer(fusion.stored(value)).view(value.dtype).reshape(value.shape).copy() for value in graph.outputs]


def check(case, target, seed):
    """Returns the families that it ran."""
    graph, inputs = build(case, seed)
    rng = np.random.default_rng(seed)
    backend = backend_for(target, int(rng.choice([1, 2, 3, 8])))
    fusion, kernels = backend.kernels(graph)
    schedules = [random_schedule(k.space(), rng) if seed % 4 else k.space().default for k in kernels]
    phases = [p for each in compile_kernels(list(zip(kernels, schedules, strict=True)), NoCache()) for p in each]
    expected = evaluate(graph, inputs)
    for at_end in (True, False):
        try:
            assert_meets_contract(run_guarded(graph, inputs, backend, phases, fusion, at_end), expected)
        except AssertionError as error:
            raise AssertionError(f"{case}, seed {seed}, {backend.machine}\n{graph}\n{schedules}\n{error}") from None
    return {kernel.name for kernel in kernels}
