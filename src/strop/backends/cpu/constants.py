"""Constants in the form that kernels read, shared among the programs that use the same weights."""

from collections.abc import Hashable
from weakref import WeakValueDictionary

import numpy as np

from strop.artifact.alignment import ALIGNMENT, aligned_empty
from strop.backends.cpu.codegen.packing import pack
from strop.backends.cpu.codegen.phase import Packed
from strop.ir.graph import Value
from strop.ir.types import Array

_LARGE = 1 << 20


class Constant:
    """`source` is held so that its address, which is the key to this, cannot pass to another array."""

    def __init__(self, source: Array, array: Array) -> None:
        self.source, self.array = source, array


_alive: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()


def constant_for(argument: Value | Packed) -> Constant:
    value, packing = (argument.weights, argument.packing) if isinstance(argument, Packed) else (argument, None)
    data = value.data
    assert data is not None
    key = (data.ctypes.data, data.shape, data.strides, data.dtype, packing)
    if (found := _alive.get(key)) is None:
        array = pack(data, packing) if packing else data
        usable = array.flags.c_contiguous and array.flags.aligned
        if not (usable and (array.ctypes.data % ALIGNMENT == 0 or (not packing and array.nbytes >= _LARGE))):
            aligned = aligned_empty(array.nbytes).view(array.dtype).reshape(array.shape)
            np.copyto(aligned, array)
            array = aligned
        found = _alive[key] = Constant(data, array)
    return found
