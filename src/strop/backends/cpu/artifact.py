"""A compiled kernel, cached by all that went into it, so that a later load writes no IR."""

from dataclasses import dataclass
from typing import TypeAlias

import llvmlite

from strop.backends.cpu.jit import Code, compile_function
from strop.backends.cpu.kernels.base import Kernel
from strop.backends.cpu.packing import Packing
from strop.backends.cpu.phase import Packed
from strop.ir.graph import Value
from strop.kernel.space import Schedule
from strop.plan.backend import CodeCache
from strop.plan.reuse import Identity, Reference, reference, referent

_Stored: TypeAlias = tuple[Reference, Packing | None]


@dataclass(frozen=True)
class CompiledPhase:
    code: Code
    parts: int
    scratch_bytes: int
    arguments: list[Value | Packed]


def compile_kernel(kernel: Kernel, schedule: Schedule, cache: CodeCache) -> list[CompiledPhase]:
    uses = [value for node in kernel.nodes for value in node.inputs]
    identity = Identity("backends/cpu", kernel.groups, {v for v in kernel.only_packed if uses.count(v) == 1})
    circumstances = (llvmlite.__version__, kernel.family, kernel.machine, schedule)
    phases = identity.recall(cache, circumstances, lambda: _build(kernel, schedule, identity.values))

    def restored(source: Reference, packing: Packing | None) -> Value | Packed:
        value = referent(source, identity.values)
        return Packed(value, packing) if packing else value

    return [
        CompiledPhase(code, parts, scratch, [restored(*argument) for argument in arguments])
        for code, parts, scratch, arguments in phases
    ]


def _build(kernel: Kernel, schedule: Schedule, values: list[Value]) -> list[tuple[Code, int, int, list[_Stored]]]:
    def stored(argument: Value | Packed) -> _Stored:
        value, packing = (argument.weights, argument.packing) if isinstance(argument, Packed) else (argument, None)
        return reference(value, values), packing

    return [
        (compile_function(p.source(), p.target), p.parts, p.scratch_bytes, [*map(stored, p.arguments)])
        for p in kernel.emit(schedule)
    ]
