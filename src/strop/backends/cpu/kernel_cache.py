"""Compiles kernels, and caches their code, so that a later compile writes no IR."""

import functools
import pickle
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import llvmlite

from strop.artifact.native import DriverCode
from strop.artifact.schedule import Schedule
from strop.backends.cpu.codegen.jit import compile_function, start_compiling
from strop.backends.cpu.codegen.phase import Argument, Layout, Packed, Phase
from strop.backends.cpu.driver import driver_sources
from strop.backends.cpu.kernels.base import CpuFamily
from strop.backends.cpu.target import Target
from strop.ir.graph import Value
from strop.ir.size import current_assumptions
from strop.plan.backend import CodeCache
from strop.plan.deadline import NEVER, Deadline
from strop.plan.reuse import Identity, Reference, reference, referent

_Stored: TypeAlias = tuple[Reference, Layout | None] | int
_WORTH_WORKERS = 4
_compiling: set[int] = set()
"""Fewer kernels than this are compiled before a worker has started."""


@dataclass(frozen=True)
class CompiledPhase:
    """A phase's machine code, and how to call it. The members but for `code` are those of `Phase`."""

    code: bytes
    only_if: int
    scratch_bytes: int
    arguments: list[Argument]


@functools.cache
def driver_code(target: Target) -> DriverCode:
    return DriverCode(*(compile_function(source, target) for source in driver_sources(target)))


def compile_kernels(
    chosen: Sequence[tuple[CpuFamily, Schedule]], cache: CodeCache, deadline: Deadline = NEVER
) -> list[list[CompiledPhase]]:
    """Workers compile each kernel while the next is being written."""
    assumed = current_assumptions()
    known = (list(assumed.hints), assumed.equal, list(assumed.margins)) if assumed and assumed.hints else None
    blobs: dict[str, bytes] = {}
    missing: dict[str, tuple[CpuFamily, Schedule, list[Value]]] = {}
    wanted = []
    for kernel, schedule in chosen:
        uses = [value for node in kernel.nodes for value in node.inputs]
        opaque = {value for value in kernel.only_packed if uses.count(value) == 1} | kernel.opaque
        identity = Identity("backends/cpu", kernel.groups, opaque)
        key = identity.key((llvmlite.__version__, kernel.name, kernel.machine, schedule, kernel.packing_facts, known))
        wanted.append((key, identity.values))
        if key not in blobs and key not in missing:
            if (blob := cache.get(key)) is None:
                missing[key] = kernel, schedule, identity.values
            else:
                blobs[key] = blob
    blobs |= _compiled(missing, cache, deadline)
    loaded = {key: pickle.loads(blob) for key, blob in blobs.items()}
    return [
        [
            CompiledPhase(code, only_if, scratch_bytes, [_restored(each, values) for each in arguments])
            for code, only_if, scratch_bytes, arguments in loaded[key]
        ]
        for key, values in wanted
    ]


def _compiled(
    kernels: Mapping[str, tuple[CpuFamily, Schedule, list[Value]]], cache: CodeCache, deadline: Deadline
) -> dict[str, bytes]:
    """LLVM takes one kernel at a time in a process, so threads that compile at once also use the workers."""
    started, blobs = {}, {}
    _compiling.add(thread := threading.get_ident())
    try:
        for key, (kernel, schedule, values) in kernels.items():
            deadline.check()
            phases = kernel.emit(schedule)
            started[key] = _started(phases, values, aside=len(kernels) >= _WORTH_WORKERS or len(_compiling) > 1)
        for key, result in started.items():
            deadline.check()
            blobs[key] = result()
            cache.put(key, blobs[key])
    finally:
        _compiling.discard(thread)
    return blobs


def _started(phases: Sequence[Phase], values: list[Value], aside: bool) -> Callable[[], bytes]:
    """The result waits for the code, and gives the kernel as the cache holds it."""

    def stored(argument: Argument) -> _Stored:
        if isinstance(argument, Packed):
            return reference(argument.weights, values), argument.packing
        return (reference(argument, values), None) if isinstance(argument, Value) else argument

    details = [(phase.only_if, phase.scratch_bytes, [*map(stored, phase.arguments)]) for phase in phases]
    codes = [start_compiling(phase.source(), phase.target, aside) for phase in phases]
    return lambda: pickle.dumps([(code(), *rest) for code, rest in zip(codes, details, strict=True)])


def _restored(stored: _Stored, values: list[Value]) -> Argument:
    if not isinstance(stored, tuple):
        return stored
    value = referent(stored[0], values)
    return Packed(value, stored[1]) if stored[1] else value
