"""Lets the graphs for several input shapes share converted weights.

The constant store holds packed weights once, but each program also keeps its graph, for CpuRef, profiles and tuning.
"""

import hashlib
import itertools
from collections.abc import Sequence
from weakref import WeakKeyDictionary, WeakValueDictionary

from strop.ir.graph import Value
from strop.ir.op import Op
from strop.ir.types import Array

_LARGE_BYTES = 1 << 16
_alive: WeakValueDictionary[tuple[Op, tuple[bytes, ...]], Array] = WeakValueDictionary()
_names: WeakKeyDictionary[Value, bytes] = WeakKeyDictionary()
_fresh = itertools.count()


def share(op: Op, inputs: Sequence[Value], output: Value) -> None:
    """Give a large constant the array that the same computation gave before, if a program still holds that."""
    if output.data is not None and output.data.nbytes >= _LARGE_BYTES:
        operands = tuple(map(_name, inputs))
        _names[output] = hashlib.blake2b(repr((op, operands)).encode()).digest()
        output.data = _alive.setdefault((op, operands), output.data)


def _name(value: Value) -> bytes:
    """Equal only for equal constants. A small one is named by its content, a large one by how it came about."""
    assert value.data is not None
    if value.data.nbytes < _LARGE_BYTES:
        return hashlib.blake2b(str(value.type).encode() + value.data.tobytes()).digest()
    return _names.setdefault(value, b"%d" % next(_fresh))
