"""Cache keys for generated kernels. A key covers all that went into a kernel, so that a later compile can reuse it."""

import functools
import hashlib
import pickle
from collections.abc import Callable, Collection, Iterable
from dataclasses import fields
from pathlib import Path
from typing import TypeAlias, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from strop.artifact.constants import content_digest
from strop.ir.expr import Table
from strop.ir.graph import Value
from strop.ir.types import Array
from strop.kernel.fusion import Group
from strop.ops.builder import constant
from strop.plan.backend import CodeCache

T = TypeVar("T")
Reference: TypeAlias = int | Array
"""A value as the cache holds it: by its number, or in full if it is a table that the generator derived."""


@functools.cache
def _generator_digest(generator: str) -> bytes:
    """Covers the source of the code generator, so that no edit or upgrade meets stale code."""
    root = Path(__file__).parents[1]
    paths = sorted(
        path for part in ("ir", "ops", "kernel", "plan", "artifact", generator) for path in (root / part).rglob("*.py")
    )
    return hashlib.sha256(b"".join([np.__version__.encode(), *map(Path.read_bytes, paths)])).digest()


_digests: WeakKeyDictionary[Value | Table, bytes] = WeakKeyDictionary()


def digest_of(owner: Value | Table, data: Array) -> bytes:
    """The digest of a constant's content, which is worked out once."""
    if owner not in _digests:
        _digests[owner] = content_digest(data)
    return _digests[owner]


class Identity:
    """What goes into a kernel's cache key.

    Some groups, as the generator in the folder `generator` sees them. It ignores what `opaque` constants hold.

    `values` are in an order that depends only on what the identity covers.
    """

    def __init__(self, generator: str, groups: Iterable[Group], opaque: Collection[Value] = ()) -> None:
        numbers: dict[Value, int] = {}
        facts: list[object] = []
        for group in groups:
            facts.append((group.anchor and group.nodes.index(group.anchor), len(group.nodes)))
            for node in group.nodes:
                tables = [t for f in fields(node.op) if isinstance(t := getattr(node.op, f.name), Table)]
                facts += [type(node.op).__module__, node.op, [digest_of(table, table.values) for table in tables]]
                for value in (*node.inputs, *node.outputs):
                    facts += [numbers.setdefault(v, len(numbers)) for v in (value, group.storage.get(value, value))]
        for value in numbers:
            facts += [str(value.type), value.data is not None and (value in opaque or digest_of(value, value.data))]
        self.values = list(numbers)
        self._facts = _generator_digest(generator) + repr(facts).encode()

    def key(self, circumstances: object) -> str:
        """For a result that depends on nothing but this identity and the `repr` of `circumstances`."""
        return hashlib.sha256(self._facts + repr(circumstances).encode()).hexdigest()

    def recall(self, cache: CodeCache, circumstances: object, make: Callable[[], T]) -> T:
        """What `make` gives, or gave before under the same key."""
        key = self.key(circumstances)
        if (blob := cache.get(key)) is None:
            blob = pickle.dumps(make())
            cache.put(key, blob)
        return cast(T, pickle.loads(blob))


def reference(value: Value, known: list[Value]) -> Reference:
    return known.index(value) if value.data is None or value in known else value.data


def referent(stored: Reference, known: list[Value]) -> Value:
    return known[stored] if isinstance(stored, int) else constant(stored)
