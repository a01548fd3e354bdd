"""A compiled kernel, cached by all that went into it, so that a later load writes no IR."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import llvmlite

from strop.artifact.schedule import Schedule
from strop.backends.cpu.codegen.jit import start_compiling
from strop.backends.cpu.codegen.packing import Packing
from strop.backends.cpu.codegen.phase import Packed, Phase
from strop.backends.cpu.kernels.base import CpuFamily
from strop.ir.graph import Value
from strop.plan.backend import CodeCache
from strop.plan.reuse import Identity, Reference, reference, referent

_Stored: TypeAlias = tuple[Reference, Packing | None]


@dataclass(frozen=True)
class CompiledPhase:
    code: bytes
    parts: int
    scratch_bytes: int
    arguments: list[Value | Packed]


def compile_kernels(chosen: Sequence[tuple[CpuFamily, Schedule]], cache: CodeCache) -> list[list[CompiledPhase]]:
    """Given a second thread, LLVM compiles each kernel while the next is being written."""
    blobs: dict[str, bytes] = {}
    compiling: dict[str, Callable[[], bytes]] = {}
    wanted = []

    def collect() -> None:
        while compiling:
            key, result = compiling.popitem()
            blobs[key] = result()
            cache.put(key, blobs[key])

    for kernel, schedule in chosen:
        uses = [value for node in kernel.nodes for value in node.inputs]
        identity = Identity("backends/cpu", kernel.groups, {v for v in kernel.only_packed if uses.count(v) == 1})
        key = identity.key((llvmlite.__version__, kernel.name, kernel.machine, schedule))
        wanted.append((key, identity.values))
        if key in blobs or key in compiling:
            continue
        if (blob := cache.get(key)) is not None:
            blobs[key] = blob
        else:
            phases = list(kernel.emit(schedule))
            collect()
            compiling[key] = _started(phases, identity.values, aside=kernel.machine.threads > 1 and len(chosen) > 1)
    collect()
    return [_restored(blobs[key], values) for key, values in wanted]


def _started(phases: Sequence[Phase], values: list[Value], aside: bool) -> Callable[[], bytes]:
    """The result waits for the code, and gives the kernel as the cache holds it."""

    def stored(argument: Value | Packed) -> _Stored:
        value, packing = (argument.weights, argument.packing) if isinstance(argument, Packed) else (argument, None)
        return reference(value, values), packing

    details = [(phase.parts, phase.scratch_bytes, [*map(stored, phase.arguments)]) for phase in phases]
    codes = [start_compiling(phase.source(), phase.target, aside) for phase in phases]
    return lambda: pickle.dumps([(code.result(), *rest) for code, rest in zip(codes, details, strict=True)])


def _restored(blob: bytes, values: list[Value]) -> list[CompiledPhase]:
    def argument(source: Reference, packing: Packing | None) -> Value | Packed:
        value = referent(source, values)
        return Packed(value, packing) if packing else value

    return [
        CompiledPhase(code, parts, scratch, [argument(*stored) for stored in arguments])
        for code, parts, scratch, arguments in pickle.loads(blob)
    ]
