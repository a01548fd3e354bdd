"""Parts of an artifact that are decoded only when they are needed, such as the graph behind a profile."""

import io
import pickle
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

import numpy as np

from strop.artifact.constants import Constant, constant_of
from strop.ir.types import Array

T = TypeVar("T")
PICKLE_PROTOCOL = 4
_INLINE_BYTES = 1024


class Unpickler(pickle.Unpickler):
    """Reads a pickle that names its large arrays. `find` gives the one of a name."""

    def __init__(self, data: bytes, find: Callable[[Any], Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._find = find

    def persistent_load(self, name: Any) -> Any:
        return self._find(name)


class Deferred(Generic[T]):
    """A value that is stored as a pickle of its own. Its large arrays go to the constant store.

    Without `keeps_weights` they are dropped, and come back as zeros. `for_storing` leaves out what cannot be stored.
    """

    def __init__(self, value: T, keeps_weights: bool = True, for_storing: Callable[[T], T] = lambda x: x) -> None:
        self._value: list[T] = [value]
        self._keeps_weights, self._for_storing = keeps_weights, for_storing
        self._encoded: tuple[bytes, list[Constant]] | None = None

    def get(self) -> T:
        if not self._value:
            assert self._encoded is not None
            data, constants = self._encoded

            def array(name: Any) -> Array:
                return (
                    constants[name].array if isinstance(name, int) else np.broadcast_to(np.zeros((), name[0]), name[1])
                )

            self._value = [cast(T, Unpickler(data, array).load())]
        return self._value[0]

    def __getstate__(self) -> tuple[bytes, list[Constant]]:
        if self._encoded is None:
            stream, constants, keeps_weights = io.BytesIO(), list[Constant](), self._keeps_weights

            class Pickler(pickle.Pickler):
                def persistent_id(self, thing: Any) -> Any:
                    if not isinstance(thing, np.ndarray) or thing.nbytes <= _INLINE_BYTES or thing.dtype.hasobject:
                        return None
                    if not keeps_weights:
                        return f"V{thing.itemsize}" if thing.dtype.isbuiltin == 2 else thing.dtype.str, thing.shape
                    constants.append(constant_of(thing))
                    return len(constants) - 1

            Pickler(stream, PICKLE_PROTOCOL).dump(self._for_storing(self._value[0]))
            self._encoded = stream.getvalue(), constants
        return self._encoded

    def __setstate__(self, encoded: tuple[bytes, list[Constant]]) -> None:
        self._value, self._encoded = [], encoded
