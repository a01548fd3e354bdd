"""Measures a device's peak arithmetic rate and memory bandwidth, once in each process."""

import time
from collections.abc import Sequence
from contextlib import closing
from functools import cache, partial

import numpy as np

from strop.artifact.schedule import choose_default
from strop.backends.cpu import peak as cpu
from strop.backends.cpu.backend import CpuAcc
from strop.backends.cpu.codegen.phase import Machine
from strop.backends.cpu.target import processor_name
from strop.ir.graph import Graph
from strop.ir.types import F32, I8, DType, TensorType
from strop.ops.arithmetic import Add
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv
from strop.ops.window import Window
from strop.plan.backend import Backend, Options
from strop.profiling.report.profile import Peak
from strop.remote.runner import HERE, Runner
from strop.tuning.samples import with_samples

_KIB, _MIB = 1 << 10, 1 << 20
_ROUNDS = 5
_attained: dict[str, Peak] = {}


def backend_peak(backend: Backend, threads: int) -> Peak | None:
    """CpuRef, and a processor that poses as a GPU, are held against that processor. A plug-in's device is unknown."""
    if isinstance(backend, CpuAcc):
        return _processor_peak(backend.machine)
    if backend.name == "CpuRef":
        return cpu_peak(threads)
    if backend.name == "GpuAcc":
        if not getattr(backend, "is_gpu", True):
            return cpu_peak()
        if backend.identity not in _attained:
            _attained[backend.identity] = attained_peak(backend, side=4096, sizes=(16 * _MIB, 384 * _MIB))
        return _attained[backend.identity]
    return None


def cpu_peak(threads: int | None = None, device: str | None = None) -> Peak:
    """`threads` and `device` are as for a Session."""
    return _processor_peak(CpuAcc(Options(threads, device)).machine)


@cache
def _processor_peak(machine: Machine) -> Peak:
    return measured_peak(machine, processor_name(), HERE)


def measured_peak(machine: Machine, processor: str, runner: Runner) -> Peak:
    """That of the runner's processor, which `machine` describes."""
    target, threads = machine.target, machine.threads
    float_dots = ["fma", "bf16"] if machine.fast_math and "avx512bf16" in target.features else ["fma"]
    sizes = sorted((16 * _KIB * threads, 128 * _KIB * threads, 2 * _MIB * threads, 256 * _MIB))
    probes = [partial(cpu.products_per_second, machine, dot, runner) for dot in (target.dot, *float_dots)]
    probes += [partial(cpu.bytes_per_second, machine, size, runner) for size in sizes[:-1]]
    # Another tenant of the core can spoil all the trials of one probe, so each has several turns.
    integer, *best = np.max([[probe() for probe in probes] for _ in range(_ROUNDS)], axis=0).tolist()
    return Peak(
        f"{processor}, {target.name}, threads {threads}",
        f"{', '.join(float_dots)} and {target.dot} between registers, and vector loads",
        2 * max(best[: len(float_dots)]),
        2 * integer,
        tuple(zip(sizes, [*best[len(float_dots) :], cpu.bytes_per_second(machine, sizes[-1], runner)], strict=True)),
    )


def attained_peak(backend: Backend, side: int, sizes: Sequence[int]) -> Peak:
    """What the backend's own kernels reach on square matrices of this `side`, and on sums that move `sizes` bytes."""
    return Peak(
        backend.identity.partition(";")[0],
        f"Strop's own product of {side}x{side} matrices, and its sum of two tensors",
        2 * side**3 / _best_seconds(backend, _product(side, F32)),
        2 * side**3 / _best_seconds(backend, _product(side, I8)),
        tuple((size, size / _best_seconds(backend, _sum(size // 3 // F32.itemsize))) for size in sizes),
    )


def _product(side: int, dtype: DType) -> Graph:
    builder = Builder()
    x = builder.input(TensorType(dtype, (1, 1, side, side)))
    weights = constant(np.random.default_rng(0).integers(-100, 100, (side, 1, 1, side), np.int8), dtype)
    return builder.finish([builder.add(Conv(Window.valid((1, 1))), x, weights)])


def _sum(count: int) -> Graph:
    builder = Builder()
    return builder.finish([builder.add(Add(), *(builder.input(TensorType(F32, (count,))) for _ in range(2)))])


def _best_seconds(backend: Backend, graph: Graph) -> float:
    with closing(backend.compile(graph, choose_default)) as executable:
        arrays, _ = with_samples([value.type for value in graph.inputs], executable.run)
        deadline = time.perf_counter() + 0.3
        runs: list[Sequence[tuple[int, int]]] = []
        while len(runs) < 3 or (len(runs) < 20 and time.perf_counter() < deadline):
            runs.append(executable.run_timed(arrays)[1])
    return max(min(sum(end - start for start, end in spans) for spans in runs), 1) / 1e9
