"""Holds CpuAcc's kernels to CpuRef, with random schedules and with an unreadable page beside every buffer."""

import ctypes
import mmap
from dataclasses import replace

import numpy as np

from strop.artifact.signature import Signature
from strop.backends.cpu.backend import CpuAcc
from strop.backends.cpu.codegen.phase import Packed
from strop.backends.cpu.kernel_cache import compile_kernels
from strop.backends.cpu.routine import constant_for
from strop.ir.concrete import Concrete, concrete_type
from strop.ir.graph import Value
from strop.ir.size import Assumptions, evaluated
from strop.ops.interpreter import evaluate
from strop.plan.backend import NoCache, Options
from strop.runtime.cpu.library import Library
from tests.cpu.cases import build, build_open, inputs_for
from tests.support.contract import assert_meets_contract

_PHASE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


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


def run_guarded(graph, inputs, phases, fusion, at_end, parts, sizes):
    """Runs each part of each phase in turn, the last part first."""
    buffers = {}

    def buffer(tensor, data=None):
        if tensor not in buffers:
            if isinstance(tensor, Packed) or tensor.data is not None:
                data = constant_for(tensor).array
            buffers[tensor] = guarded(evaluated(tensor.type.nbytes, sizes) if data is None else data.nbytes, at_end)
            if data is not None:
                buffers[tensor][:] = data.ravel().view(np.uint8)
        return buffers[tensor]

    for value, array in zip(graph.inputs, inputs, strict=True):
        buffer(value, array)
    library = Library([phase.code for phase in phases])
    for phase in (phase for phase in phases if evaluated(phase.only_if, sizes) > 0):
        values = [
            buffer(a).ctypes.data if isinstance(a, Value | Packed) else evaluated(a, sizes) for a in phase.arguments
        ]
        table, slots = np.array([0, *values], np.int64), np.arange(1, len(values) + 1, dtype=np.int64)
        for part in reversed(range(parts)):
            scratch = guarded(evaluated(phase.scratch_bytes, sizes), at_end)
            _PHASE(library.address(phase.code))(table.ctypes.data, slots.ctypes.data, part, parts, scratch.ctypes.data)
    shapes = [concrete_type(value.type, sizes).shape for value in graph.outputs]
    return [
        buffer(fusion.stored(v)).view(v.dtype).reshape(shape).copy()
        for v, shape in zip(graph.outputs, shapes, strict=True)
    ]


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
            parts = int(rng.choice([1, 2, 3, 5, 16]))
            assert_meets_contract(run_guarded(graph, inputs, phases, fusion, at_end, parts, {}), expected)
        except AssertionError as error:
            raise AssertionError(f"{case}, seed {seed}, {backend.machine}\n{graph}\n{schedules}\n{error}") from None
    return {kernel.name for kernel in kernels}


OPEN_SIZES = (1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 23, 31, 32, 33, 47, 64, 65)


def check_open(case, target, seed, runs=8):
    """One compile with open sizes, run at sizes below, at and above the tiles."""
    rng, assumed = np.random.default_rng(seed), Assumptions({})
    backend = backend_for(target, int(rng.choice([1, 2, 3, 8])))
    with assumed.in_force():
        graph, _ = build_open(case, seed, assumed)
        assumed.final = True
        fusion, kernels = backend.kernels(graph)
        schedules = [random_schedule(k.space(), rng) if seed % 4 else k.space().default for k in kernels]
        compiled = compile_kernels(list(zip(kernels, schedules, strict=True)), NoCache())
    signature = Signature(("x",) * len(graph.inputs), tuple(value.type for value in graph.inputs), {}, assumed)
    for run in range(runs):
        sizes = {
            dim: int(rng.choice(OPEN_SIZES)) if run and rng.random() < 0.8 else n for dim, n in assumed.hints.items()
        }
        if run and max(evaluated(node.outputs[0].type.size, sizes) for node in graph.nodes) > 1e6:
            continue
        inputs = inputs_for(case, graph, rng, sizes)
        if isinstance(signature.sizes_for(inputs, {}), str):
            continue
        expected = evaluate(Concrete(sizes)(graph), inputs)
        phases = [
            p
            for k, each in zip(kernels, compiled, strict=True)
            if any(evaluated(value.type.size, sizes) for value in k.groups[-1].outputs)
            for p in each
        ]
        try:
            got = run_guarded(graph, inputs, phases, fusion, run % 2, int(rng.choice([1, 2, 3, 5, 16])), sizes)
            assert_meets_contract(got, expected)
        except AssertionError as error:
            raise AssertionError(
                f"{case}, seed {seed}, {sizes}, {backend.machine}\n{graph}\n{schedules}\n{error}"
            ) from None
