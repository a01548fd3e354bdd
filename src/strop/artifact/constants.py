"""The constant store: weights as kernels read them, held once however many programs use them."""

import hashlib
from collections.abc import Callable
from weakref import WeakValueDictionary

import numpy as np

from strop.artifact.alignment import ALIGNMENT, aligned_empty
from strop.ir.types import Array


class Constant:
    """A contiguous array that starts on a cache line. `key` names its content and its packing.

    `home` is the cache's file that holds it, if there is one.
    """

    def __init__(self, key: bytes, array: Array, home: str = "") -> None:
        self.key, self.array, self.home = key, array, home


_store: WeakValueDictionary[bytes, Constant] = WeakValueDictionary()


def content_digest(array: Array) -> bytes:
    """Equal only for equal arrays. One that is a transpose or a broadcast is read as it lies in memory."""
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    stored = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)].transpose(order)
    digest = hashlib.sha256(repr((array.dtype, array.shape, order, stored.shape)).encode())
    digest.update(np.ascontiguousarray(stored).reshape(-1).view(np.uint8).data)
    return digest.digest()


def stored_constant(key: bytes, make: Callable[[], Array], home: str = "") -> Constant:
    """The constant of this key. `make` is called only if no program holds it yet."""
    if (found := _store.get(key)) is None:
        array = make()
        if not array.flags.c_contiguous or array.ctypes.data % ALIGNMENT:
            aligned = aligned_empty(array.nbytes).view(array.dtype).reshape(array.shape)
            np.copyto(aligned, array)
            array = aligned
        found = _store[key] = Constant(key, array, home)
    return found


def constant_of(array: Array) -> Constant:
    return stored_constant(content_digest(array), lambda: array)
