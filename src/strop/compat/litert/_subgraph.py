"""One subgraph of an interpreter: its tensors' memory, and the session that runs it."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from strop.api.session import Session
from strop.compat._errors import RuntimeRefusal, ValueRefusal, refusing_with
from strop.importers.tflite.document import Document, Subgraph, Tensor
from strop.importers.tflite.model import TFLiteModel
from strop.ir.model import Model
from strop.ir.types import DATA_DEPENDENT, Array, Shape
from strop.ops.builder import Builder, constant
from strop.ops.recipes.packing import unpacked

Loader: TypeAlias = Callable[[Model, Sequence[Shape]], Session]
Variables: TypeAlias = dict[Tensor | str, Array]
"""Values kept between runs. A resource goes by its name, since all subgraphs share it."""


class Runner:
    """Holds the shapes and memory of one subgraph's tensors, and runs it through a session."""

    def __init__(self, subgraph: Subgraph, load: Loader, variables: Variables, keep_all: bool) -> None:
        self.subgraph, self._load, self._variables, self._keep_all = subgraph, load, variables, keep_all
        self.shapes = {tensor: tensor.shape for tensor in subgraph.tensors}
        self.indices = {tensor: index for index, tensor in enumerate(subgraph.tensors)}
        self.allocated = False
        self._session: Session | None = None
        self._memory: dict[Tensor, Array] = {}
        self._viewed: set[Tensor] = set()

    def tensor(self, index: int) -> Tensor:
        tensors = self.subgraph.tensors
        if not 0 <= operator.index(index) < len(tensors):
            raise ValueRefusal(f"Invalid tensor index {index} exceeds max tensor index {len(tensors)}")
        return tensors[index]

    def details(self, tensor: Tensor) -> dict[str, Any]:
        q = tensor.quantization
        scales, zero_points = (q.scales, q.zero_points) if q else ((), ())
        return {
            "name": tensor.name,
            "index": self.indices[tensor],
            "shape": np.array(self.shapes[tensor], np.int32),
            "shape_signature": np.array(tensor.signature or self.shapes[tensor], np.int32),
            "dtype": tensor.dtype.type,
            "quantization": (scales[0], zero_points[0]) if len(scales) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, np.float32),
                "zero_points": np.array(zero_points, np.int32),
                "quantized_dimension": (q and q.axis) or 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def resize(self, tensor: Tensor, sizes: Sequence[int], strict: bool) -> None:
        shape, declared = tuple(int(size) for size in sizes), tensor.signature or tensor.shape
        if tensor not in self.subgraph.inputs or min(shape, default=0) < 0:
            raise ValueRefusal(f"Cannot resize {tensor.name!r} to {list(shape)}: it takes an input, and sizes from 0")
        fits = len(shape) == len(declared) and all(a in (b, -1) for a, b in zip(declared, shape, strict=True))
        if strict and not fits:
            raise RuntimeRefusal(
                f"Attempting to resize {tensor.name!r} from {list(declared)} to {list(shape)}. "
                "ResizeInputTensorStrict only allows mutating unknown dimensions identified by -1."
            )
        if shape != self.shapes[tensor]:
            self.shapes[tensor], self.allocated = shape, False

    @refusing_with(RuntimeRefusal)
    def allocate(self) -> None:
        if self.allocated:
            return
        shapes = [self.shapes[tensor] for tensor in self.subgraph.inputs]
        if self._session is None:
            self._model = self._any_shape_model()
            self._keys = [t if t in self.shapes else t.name for t in self._model.variables]
            self._session = self._load(self._model, shapes)
            self._first_shapes = shapes
        else:
            self._free_resized_axes(shapes)
        route = self._session.engine.bind(shapes, exact=False)
        if route and route.region.data.is_last:
            for tensor, value in zip(
                self._model.output_tensors, route.region.program.output_types(route.sizes), strict=False
            ):
                self.shapes[tensor] = self.shapes[tensor] if DATA_DEPENDENT in value.shape else value.shape
        for tensor in (*self.subgraph.inputs, *self._model.output_tensors):
            if tensor not in self._memory or self._memory[tensor].shape != self.shapes[tensor]:
                self._memory[tensor] = np.zeros(self.shapes[tensor], tensor.dtype)
        self.reset_variables()
        self.allocated = True

    def _free_resized_axes(self, shapes: Sequence[Shape]) -> None:
        """The next program leaves open the axes that have had two sizes, and is for just these sizes of the others."""
        if shapes == self._first_shapes and all(info.shape is None for info in self._model.inputs):
            return
        infos = []
        for info, first, shape in zip(self._model.inputs, self._first_shapes, shapes, strict=True):
            known = info.shape if info.shape is not None else first
            sizes = (size if size == new else "?" for size, new in zip(known, shape, strict=False))
            infos.append(replace(info, shape=tuple(sizes) if len(known) == len(shape) else ("?",) * len(shape)))
        self._model.inputs = tuple(infos)

    def _any_shape_model(self) -> TFLiteModel:
        """LiteRT resizes any input to any shape."""
        made = [t for op in self.subgraph.operators for t in op.outputs if self._keep_all and not t.stored_as]
        model = TFLiteModel(Document([replace(self.subgraph, outputs=[*dict.fromkeys(self.subgraph.outputs + made)])]))
        model.inputs = tuple(replace(info, shape=None) for info in model.inputs)
        return model

    def reset_variables(self) -> None:
        """As in LiteRT, resources keep their values."""
        for tensor in self.subgraph.tensors:
            self._variables.pop(tensor, None)

    def _state(self) -> list[Array]:
        return [self._variables.get(key, first) for key, first in zip(self._keys, self._model.state, strict=True)]

    def write(self, tensor: Tensor, value: Any) -> None:
        array = np.asarray(value)
        if array.dtype != tensor.dtype or array.shape != self.shapes[tensor]:
            raise ValueRefusal(f"Cannot set tensor: {self._mismatch(tensor, array)}")
        if not self.allocated:
            raise ValueRefusal("Cannot set tensor: Tensor is unallocated. Try calling allocate_tensors() first")
        if tensor in self.subgraph.inputs:
            self._memory[tensor][...] = array
        elif tensor.is_variable:
            self._variables[tensor] = array.copy()
        else:
            raise ValueRefusal(f"Cannot set tensor: {tensor.name!r} is neither an input nor a variable")

    def _mismatch(self, tensor: Tensor, array: Array) -> str:
        wanted, place = self.shapes[tensor], f"input {self.subgraph.tensors.index(tensor)}"
        if array.dtype != tensor.dtype:
            got, expected = str(array.dtype).upper(), str(tensor.dtype).upper()
            return f"Got value of type {got} but expected type {expected} for {place}, name: {tensor.name} "
        if array.ndim != len(wanted):
            return f"Dimension mismatch. Got {array.ndim} but expected {len(wanted)} for {place}."
        axis = next(axis for axis, size in enumerate(wanted) if size != array.shape[axis])
        return (
            f"Dimension mismatch. Got {array.shape[axis]} but expected {wanted[axis]} for dimension {axis} of {place}."
        )

    def read(self, tensor: Tensor) -> Array:
        if tensor.packing and tensor.data is not None:
            return np.asarray(unpacked(Builder(), constant(tensor.data), tensor.packing.bits).data)
        if tensor.data is not None and tensor not in self.subgraph.inputs and not tensor.is_variable:
            return np.broadcast_to(tensor.data, tensor.data.shape)  # read-only
        if not self.allocated:
            raise ValueRefusal("Tensor data is null. Run allocate_tensors() first")
        if tensor in self._keys:
            return np.broadcast_to(self._state()[self._keys.index(tensor)], tensor.shape)
        if tensor not in self._memory:
            raise ValueRefusal(f"Tensor data is null. To keep {tensor.name!r}, set experimental_preserve_all_tensors")
        return self._memory[tensor]

    def view(self, tensor: Tensor) -> Array:
        """Memory that later runs write to."""
        self._viewed.add(tensor)
        return self.read(tensor)

    def invoke(self) -> None:
        if not self.allocated or self._session is None:
            raise RuntimeRefusal("Invoke called on model that is not ready. Run allocate_tensors() first")
        engine, memory = self._session.engine, self._memory
        if self._keys:
            engine.state = self._state()
        with refusing_with(RuntimeRefusal):
            results = engine.run([memory[tensor] for tensor in self.subgraph.inputs])
        self._variables.update(zip(self._keys, engine.state, strict=True))
        for tensor, array in zip(self._model.output_tensors, results, strict=True):
            if tensor in self._viewed and array.shape == memory[tensor].shape:
                memory[tensor][...] = array
            else:
                memory[tensor], self.shapes[tensor] = array, array.shape
