"""Outputs that a session feeds back to its inputs, such as a language model's cache of keys and values."""

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from strop.errors import Error
from strop.ir.model import Model
from strop.ir.size import is_open
from strop.ir.spelling import listed
from strop.ir.types import Array, TensorInfo, TensorType
from strop.locks import ProcessLock
from strop.runtime.engine import Engine


class _Wiring:
    """Where the state lies among one model's inputs and outputs.

    `presents` has the position of each pair's output. Those in `may_stay` need not come back as arrays.
    """

    def __init__(self, model: Model, pairs: Mapping[str, str]) -> None:
        self.input_names = [info.name for info in model.inputs]
        self.free_inputs = [info for info in model.inputs if info.name not in pairs]
        positions = {info.name: position for position, info in enumerate(model.outputs)}
        self.presents = [positions[name] for name in pairs.values()]
        are_read = model.state or any(self.input_names[position] in pairs for position in model.static_inputs)
        self.may_stay = frozenset(() if are_read else self.presents)


class Feedback:
    """The state that `Session(state=...)` keeps.

    `pairs` maps inputs to the outputs that give their next values. `inputs` and `outputs` are the model's others.

    `arrays` holds the present values, by input. It is empty before the first run.
    """

    def __init__(self, model: Model, pairs: Mapping[str, str]) -> None:
        inputs, outputs = ({info.name: info for info in side} for side in (model.inputs, model.outputs))
        if not isinstance(pairs, Mapping):
            raise Error(f"state maps inputs to outputs, as {{'past.0': 'present.0'}}, not {pairs!r}")
        for past, present in pairs.items():
            if past not in inputs or present not in outputs:
                wrong, known = (past, model.inputs) if past not in inputs else (present, model.outputs)
                raise Error(
                    f"state names {wrong!r}; it maps an input to an output, and that must be one of {listed(known)}"
                )
            if inputs[past].dtype != outputs[present].dtype or inputs[past].shape is None:
                raise Error(f"the output {present!r} cannot be the state of {past!r}: they need one type, and a rank")
        self.pairs, self.lock = dict(pairs), ProcessLock()
        self.arrays: dict[str, Array] = {}
        self._wirings: WeakKeyDictionary[Model, _Wiring] = WeakKeyDictionary()
        self.inputs = tuple(info for info in model.inputs if info.name not in pairs)
        self.outputs = tuple(info for info in model.outputs if info.name not in pairs.values())

    def _wiring(self, model: Model) -> _Wiring:
        if (wiring := self._wirings.get(model)) is None:
            wiring = self._wirings[model] = _Wiring(model, self.pairs)
        return wiring

    def free_inputs(self, model: Model) -> list[TensorInfo]:
        return self._wiring(model).free_inputs

    def _first_arrays(self, model: Model, given: Sequence[Array], compiled: Sequence[TensorType]) -> dict[str, Array]:
        """The state before any run, given the inputs that are not fed back."""
        sizes = {
            n: size
            for info, x in zip(self.free_inputs(model), given, strict=True)
            for n, size in zip(info.shape or (), x.shape, strict=False)
        }
        batch = next((array.shape[0] for array in given if array.ndim >= 2), 1)
        for info, type_ in zip(model.inputs, compiled, strict=False):  # the depth of a cache's heads may be free
            if info.name in self.pairs and len(type_.shape) == 4 and is_open(type_.shape[2]):
                sizes |= {} if is_open(type_.shape[3]) else {(info.shape or ())[3]: type_.shape[3]}
        return {info.name: _first(info, sizes, batch) for info in model.inputs if info.name in self.pairs}

    def run(self, engine: Engine, model: Model, given: Sequence[Array], wanted: Sequence[int]) -> list[Array]:
        """All the model's outputs. Only those at the positions `wanted` are sure to be arrays."""
        with self.lock.current:
            wiring, state = self._wiring(model), self.arrays
            if not state:
                state = self._first_arrays(
                    model, given, engine.regions[-1].data.signature.types if engine.regions else ()
                )
            named = dict(zip((info.name for info in wiring.free_inputs), given, strict=True)) | state
            arrays, unseen = [*map(named.__getitem__, wiring.input_names)], wiring.may_stay.difference(wanted)
            results = engine.run(arrays if unseen else [*map(np.asarray, arrays)], model, kept=unseen)
            self.arrays = dict(zip(self.pairs, map(results.__getitem__, wiring.presents), strict=True))
        return results


def _first(info: TensorInfo, sizes: Mapping[int | str, int], batch: int) -> Array:
    """Zeros. A free dimension takes the size that another input has under its name, and is otherwise empty.

    The exception is the batch: a free first axis, or a free second one in the [layers, batch, width] of an LSTM.
    """
    declared = info.shape or ()

    def size(axis: int, name: int | str) -> int:
        if isinstance(name, int) or (name != "?" and name in sizes):
            return name if isinstance(name, int) else sizes[name]
        is_batch = (
            len(declared) > 1
            if axis == 0
            else axis == 1 and len(declared) == 3 and name in ("?", "batch", "batch_size")
        )
        return batch if is_batch else 0

    return np.zeros([size(axis, name) for axis, name in enumerate(declared)], info.dtype)
