"""A compiled kernel, cached by all that went into it, so that a later load writes no IR."""

import functools
import hashlib
import pickle
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TypeAlias
from weakref import WeakKeyDictionary

import llvmlite
import numpy as np

from strop.backends.cpu.jit import Code, compile_function
from strop.backends.cpu.kernels.base import Kernel
from strop.backends.cpu.packing import Packing
from strop.backends.cpu.phase import Packed
from strop.ir.expr import Table
from strop.ir.graph import Value
from strop.ir.types import Array, TensorType
from strop.kernel.space import Schedule
from strop.plan.backend import CodeCache

_Stored: TypeAlias = tuple[int | Array, Packing | None]
"""An argument: one of the kernel's values by its number, or a table that the emitter derived."""


@dataclass(frozen=True)
class CompiledPhase:
    code: Code
    parts: int
    scratch_bytes: int
    arguments: list[Value | Packed]


@functools.cache
def _generator_digest() -> bytes:
    """Covers the source of the code generator, so that no edit or upgrade meets stale code."""
    root = Path(__file__).parents[2]
    paths = sorted(path for part in ("ir", "ops", "kernel", "backends/cpu") for path in (root / part).rglob("*.py"))
    return hashlib.sha256(
        b"".join([f"{llvmlite.__version__}{np.__version__}".encode(), *map(Path.read_bytes, paths)])
    ).digest()


_digests: WeakKeyDictionary[Value | Table, bytes] = WeakKeyDictionary()


def _digest(owner: Value | Table, data: Array) -> bytes:
    if owner not in _digests:
        _digests[owner] = hashlib.sha256(np.ascontiguousarray(data).data).digest()
    return _digests[owner]


def _identify(kernel: Kernel, schedule: Schedule) -> tuple[str, list[Value]]:
    """The cache key, and the kernel's values in an order that depends only on what the key covers."""
    numbers: dict[Value, int] = {}
    facts: list[object] = [kernel.family, kernel.machine, schedule]
    for group in kernel.groups:
        facts.append(group.anchor and group.nodes.index(group.anchor))
        for node in group.nodes:
            tables = [t for f in fields(node.op) if isinstance(t := getattr(node.op, f.name), Table)]
            facts += [type(node.op).__module__, node.op, [_digest(table, table.values) for table in tables]]
            for value in (*node.inputs, node.output):
                facts += [numbers.setdefault(v, len(numbers)) for v in (value, group.storage.get(value, value))]
    uses = [value for node in kernel.nodes for value in node.inputs]
    skipped = {value for value in kernel.only_packed if uses.count(value) == 1}
    for value in numbers:
        facts += [str(value.type), value.data is not None and (value in skipped or _digest(value, value.data))]
    return hashlib.sha256(_generator_digest() + repr(facts).encode()).hexdigest(), list(numbers)


def compile_kernel(kernel: Kernel, schedule: Schedule, cache: CodeCache) -> list[CompiledPhase]:
    key, values = _identify(kernel, schedule)
    if (blob := cache.get(key)) is None:
        blob = pickle.dumps(_build(kernel, schedule, values))
        cache.put(key, blob)

    def restored(source: int | Array, packing: Packing | None) -> Value | Packed:
        value = values[source] if isinstance(source, int) else Value(TensorType.of(source), source)
        return Packed(value, packing) if packing else value

    return [
        CompiledPhase(code, parts, scratch, [restored(*argument) for argument in arguments])
        for code, parts, scratch, arguments in pickle.loads(blob)
    ]


def _build(kernel: Kernel, schedule: Schedule, values: list[Value]) -> list[tuple[Code, int, int, list[_Stored]]]:
    numbers = {value: number for number, value in enumerate(values)}

    def stored(argument: Value | Packed) -> _Stored:
        value, packing = (argument.weights, argument.packing) if isinstance(argument, Packed) else (argument, None)
        return (numbers[value] if value in numbers or value.data is None else value.data), packing

    return [
        (compile_function(p.source(), p.target), p.parts, p.scratch_bytes, [*map(stored, p.arguments)])
        for p in kernel.emit(schedule)
    ]
