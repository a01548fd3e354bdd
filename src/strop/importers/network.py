"""`strop.Network`: a model that is built in Python from TFLite's operators."""

import math
import operator as builtin
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from strop.errors import Error, InvalidModel, Unsupported, require
from strop.importers.regions import Undecided
from strop.importers.tflite.binding import Scope
from strop.importers.tflite.call import LOWERINGS
from strop.importers.tflite.document import Document, Operator, Subgraph, Tensor
from strop.importers.tflite.model import TFLiteModel
from strop.importers.tflite.options import checked_options, close_match
from strop.ir.graph import Value
from strop.ir.types import DATA_DEPENDENT, F32, I32, DType, Quantization, Shape, TensorType
from strop.ir.verify import check_type
from strop.ops.builder import Builder

Numbers: TypeAlias = float | Sequence[float] | npt.NDArray[Any]

_RESCALING = """
ADD SUB MUL DIV SQUARED_DIFFERENCE PRELU CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL SUM
REDUCE_PROD SOFTMAX LOG_SOFTMAX LOGISTIC TANH EXP LOG SQRT RSQRT SQUARE SIN COS L2_NORMALIZATION SVDF
UNIDIRECTIONAL_SEQUENCE_LSTM LSTM
"""
_NEWEST = 2
"""The version of each custom operator that has more than one."""
_FILES_ONLY = {
    "IF",
    "WHILE",
    "READ_VARIABLE",
    "ASSIGN_VARIABLE",
    "STABLEHLO_COMPOSITE",
    "STABLEHLO_CASE",
    "STABLEHLO_SCATTER",
    "STABLEHLO_SORT",
    "STABLEHLO_REDUCE_WINDOW",
}
_DATA_INPUT = {
    "CONV_3D_TRANSPOSE": 2,
    "SCATTER_ND": 1,
    "SPLIT": 1,
    "SELECT": 1,
    "SELECT_V2": 1,
    "FILL": 1,
    "EMBEDDING_LOOKUP": 1,
    "TRANSPOSE_CONV": 2,
}
_OUTPUT_TYPES = {"ARG_MAX": I32, "ARG_MIN": I32, "SHAPE": I32, "DEQUANTIZE": F32, "MULTINOMIAL": I32}


class Network:
    """A model under construction. A Session takes it as it stands when the session is made.

    Each method checks what it is given at once, and changes nothing if it refuses.
    """

    def __init__(self) -> None:
        self._graph = Subgraph()
        self._scope = Scope(Builder(), {})
        self._owned: set[Tensor] = set()
        self._output_names: list[str] = []

    def input(
        self,
        name: str,
        shape: Sequence[int],
        dtype: npt.DTypeLike = "float32",
        *,
        scale: float | None = None,
        zero_point: int = 0,
        free_axes: Iterable[int] = (),
    ) -> Tensor:
        """An input. The sizes of `free_axes` are examples: each run may bring others."""
        require(all(name != tensor.name for tensor in self._graph.inputs), f"there is already an input {name!r}")
        tensor, free = _tensor(name, shape, dtype, scale, zero_point), set(free_axes)
        require(free <= set(range(len(tensor.shape))), f"free_axes must be axes of {list(tensor.shape)}, from 0")
        tensor.signature = tuple(-1 if axis in free else size for axis, size in enumerate(tensor.shape))
        self._graph.inputs.append(self._placeholder(tensor))
        return tensor

    def constant(
        self,
        data: npt.ArrayLike,
        *,
        scale: Numbers | None = None,
        zero_point: Numbers = 0,
        axis: int = 0,
        name: str = "",
    ) -> Tensor:
        """A copy of `data`. Several scales are one for each index along `axis`."""
        return self._own(self._constant(data, name, scale, zero_point, axis))

    def variable(
        self,
        shape: Sequence[int],
        dtype: npt.DTypeLike = "float32",
        *,
        scale: float | None = None,
        zero_point: int = 0,
        name: str = "",
    ) -> Tensor:
        """The state of a recurrent operator. It starts at zero, and is kept from run to run."""
        tensor = _tensor(name or f"variable_{len(self._owned)}", shape, dtype, scale, zero_point)
        tensor.is_variable = True
        return self._placeholder(tensor)

    def add(
        self,
        operator: str,
        *inputs: Tensor | npt.ArrayLike | None,
        name: str = "",
        dtype: npt.DTypeLike | None = None,
        scale: float | None = None,
        zero_point: int = 0,
        shape: Sequence[int] | None = None,
        intermediates: Sequence[tuple[float, int]] = (),
        **options: Any,
    ) -> Any:
        """Apply a TFLite operator. Returns its output, or a tuple if it has several.

        `dtype`, `scale` and `zero_point` describe the output, and default to the input's where that makes sense.
        `shape` is needed only if an input's values decide it. Options go by their names in TFLite's schema.
        """
        if operator in _FILES_ONLY or operator not in LOWERINGS:
            known = LOWERINGS.keys() - _FILES_ONLY
            raise Unsupported(f"a network has no operator {operator!r}{close_match(operator, known)}")
        name = name or f"{operator}_{len(self._graph.operators)}"
        operands = self._operands(name, inputs)
        source = next(filter(None, operands[_DATA_INPUT.get(operator, 0) :]), None)
        if source is None:
            raise InvalidModel(f"layer {name!r} ({operator}) lacks inputs")
        type_ = _OUTPUT_TYPES.get(operator, source.dtype) if dtype is None else dtype
        output = _tensor(name, () if shape is None else shape, type_, scale, zero_point)
        if scale is None and output.dtype == source.dtype and source.quantization:
            require(operator not in _RESCALING.split(), f"layer {name!r} ({operator}) needs its output's scale=")
            output.quantization = source.quantization
        settings, custom = checked_options(operator, options)
        count = settings.get("num_splits") or settings.get("num") or 1
        require(0 < count < 2**16, f"layer {name!r} ({operator}) cannot have {count} outputs")
        inner = tuple(_tensor("", (0,), "int8", *pair) for pair in intermediates)
        draft = Operator(operator, operands, (output,) * count, settings, custom, inner, name, _NEWEST)
        values = self._lowered(draft, shape is not None)
        agrees = dtype is None or values[0].dtype == output.dtype
        require(agrees, f"layer {name!r} ({operator}) gives {values[0].dtype}, not {output.dtype}; add a CAST")
        outputs = self._outputs(draft, values)
        self._append(replace(draft, outputs=outputs))
        return outputs[0] if len(outputs) == 1 else outputs

    def stand_in(
        self,
        operator: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[tuple[Sequence[int], npt.DTypeLike]],
        *,
        options: bytes = b"",
        name: str = "",
    ) -> tuple[Tensor, ...]:
        """An operator that only a plug-in backend can run, with the shape and the type of each output."""
        require(operator not in LOWERINGS, f"Strop has its own {operator}; use add")
        name = name or f"{operator}_{len(self._graph.operators)}"
        operands = self._operands(name, inputs)
        results = [_tensor(_numbered(name, i), shape, dtype) for i, (shape, dtype) in enumerate(outputs)]
        self._append(Operator(operator, operands, tuple(map(self._placeholder, results)), {}, options, (), name))
        return tuple(results)

    def output(self, tensor: Tensor, name: str = "") -> None:
        """Make `tensor` the next output."""
        require(isinstance(tensor, Tensor) and tensor in self._owned, "an output must be a tensor of this network")
        self._graph.outputs.append(tensor)
        self._output_names.append(name or tensor.name)

    def _as_model(self) -> TFLiteModel:
        graph = self._graph
        require(graph.outputs, "the network has no output; name one with network.output(tensor)")
        operators = [replace(operator) for operator in graph.operators]  # each with a random stream of its own
        copy = Subgraph([*graph.tensors], [*graph.inputs], [*graph.outputs], operators)
        model = TFLiteModel(Document([copy]), stand_ins=True)
        model.outputs = tuple(replace(o, name=n) for o, n in zip(model.outputs, self._output_names, strict=True))
        return model

    def _own(self, tensor: Tensor) -> Tensor:
        if tensor not in self._owned:
            self._owned.add(tensor)
            self._graph.tensors.append(tensor)
        return tensor

    def _placeholder(self, tensor: Tensor) -> Tensor:
        self._scope.values[tensor] = Value(TensorType(tensor.dtype, tensor.shape))
        return self._own(tensor)

    def _append(self, operator: Operator) -> None:
        for tensor in filter(None, (*operator.inputs, *operator.outputs)):
            self._own(tensor)
        self._graph.operators.append(operator)

    def _constant(
        self, data: Any, name: str, scale: Numbers | None = None, zero_point: Numbers = 0, axis: int = 0
    ) -> Tensor:
        """Python's floats become float32, and its integers int32."""
        try:
            array = np.array(data, order="C")
            if not isinstance(data, np.ndarray | np.generic) and array.dtype.kind in "if":
                array = np.array(data, F32 if array.dtype.kind == "f" and array.size else I32)
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidModel(f"a constant must be an array of numbers ({error})") from None
        tensor = _tensor(name or f"constant_{len(self._owned)}", array.shape, array.dtype, scale, zero_point, axis)
        tensor.data = array.astype(tensor.dtype, copy=False)
        return tensor

    def _operands(self, layer: str, inputs: Iterable[Any]) -> tuple[Tensor | None, ...]:
        operands = []
        for position, given in enumerate(inputs):
            foreign = isinstance(given, Tensor) and given not in self._owned
            require(not foreign, f"input {position} of layer {layer!r} belongs to another network")
            known = given is None or isinstance(given, Tensor)
            operands.append(given if known else self._constant(given, f"{layer}/{position}"))
        return tuple(operands)

    def _lowered(self, draft: Operator, shape_given: bool) -> Sequence[Value]:
        try:
            return self._scope.results(draft)
        except Undecided as need:
            if not shape_given:
                undecided = {*need.values, *need.shapes}
                decider = next(t.name for t in draft.inputs if t and self._scope.values.get(t) in undecided)
                raise Error(f"the values of {decider!r} decide the shape of {draft.name!r}; give shape=") from None
        for tensor in draft.outputs:
            tensor.signature = (-1,) * len(tensor.shape)
        return [Value(TensorType(tensor.dtype, tensor.shape)) for tensor in draft.outputs]

    def _outputs(self, draft: Operator, values: Sequence[Value]) -> tuple[Tensor, ...]:
        wanted, outputs = draft.outputs[0], []
        free = any(-1 in tensor.signature for tensor in filter(None, (wanted, *draft.inputs)))
        for position, value in enumerate(values):
            quantization = wanted.quantization if value.dtype == wanted.dtype else None
            shape = tuple(map(abs, value.shape))
            outputs.append(Tensor(_numbered(draft.name, position), value.dtype, shape, quantization))
            outputs[-1].signature = (-1,) * value.rank if free else value.shape
            unknown = DATA_DEPENDENT in value.shape
            self._scope.values[outputs[-1]] = Value(TensorType(value.dtype, shape)) if unknown else value
        return tuple(outputs)


def _numbered(name: str, position: int) -> str:
    return f"{name}:{position}" if position else name


def _tensor(
    name: str, shape: Sequence[int], dtype: Any, scale: Numbers | None = None, zero_point: Numbers = 0, axis: int = 0
) -> Tensor:
    try:
        sizes, type_ = tuple(map(builtin.index, shape)), np.dtype(np.dtype(dtype).name)
    except (TypeError, ValueError):
        raise InvalidModel(
            f"{name!r} needs a shape of integers and a NumPy type, not {shape!r} and {dtype!r}"
        ) from None
    require(type_.kind in "biufc", f"{name!r} must hold numbers, not {type_}")
    require(min(sizes, default=0) >= 0, f"{name!r} has a negative size; give an example size, and free_axes=")
    check_type(TensorType(type_, sizes))
    return Tensor(name, type_, sizes, _quantization(name, sizes, type_, scale, zero_point, axis))


def _quantization(
    name: str, shape: Shape, dtype: DType, scale: Numbers | None, zero_point: Numbers, axis: int
) -> Quantization | None:
    if scale is None:
        require(not np.any(zero_point), f"{name!r} has a zero point but no scale")
        return None
    require(dtype.kind in "iu", f"{name!r} is {dtype}; only integers have a scale")
    try:
        scales = np.ravel(np.asarray(scale, F32))
        zero_points = np.broadcast_to(np.asarray(zero_point).astype(np.int64, casting="same_kind"), scales.shape)
    except (TypeError, ValueError):
        raise InvalidModel(f"{name!r} needs numbers as scales, and one integer zero point or one for each") from None
    require(scales.size and ((scales > 0) & (scales < math.inf)).all(), f"the scales of {name!r} must be positive")
    limits = np.iinfo(dtype)
    inside = limits.min <= int(zero_points.min()) and int(zero_points.max()) <= limits.max
    require(inside, f"the zero point of {name!r} does not fit {dtype}")
    fits = scales.size == 1 or (-len(shape) <= axis < len(shape) and shape[axis] == scales.size)
    require(fits, f"the {scales.size} scales of {name!r} do not fit axis {axis} of {list(shape)}")
    along = axis % len(shape) if scales.size > 1 else None
    return Quantization(tuple(scales.tolist()), tuple(zero_points.tolist()), along)
