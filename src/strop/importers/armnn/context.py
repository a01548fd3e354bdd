"""`LayerContext`, the argument of every lowering, and the table of lowerings.

Arm NN's reference backend computes a quantised layer on dequantised values, and so do most lowerings. Convolutions,
dense layers and the other costly ones use TFLite's integer arithmetic instead, which is within one step of that.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from strop.errors import InvalidModel, Unsupported, require
from strop.importers.armnn.document import ArmLayer, Info
from strop.importers.tflite.call import LOWERINGS as TFLITE
from strop.importers.tflite.call import Call, Scaling
from strop.importers.tflite.document import Operator, Tensor
from strop.importers.tflite.options import checked_options
from strop.importers.tflite.quantized import centred, range_of
from strop.ir.graph import Value
from strop.ir.types import F32, I8, I16, I32, U8, DType, Quantization
from strop.ops.arithmetic import Div, Mul
from strop.ops.builder import Builder, constant
from strop.ops.fixed_point import RoundTo

T = TypeVar("T")


class Operand(NamedTuple):
    """A layer's input, with its scale and zero point if it is quantised."""

    value: Value
    quantization: Quantization | None = None

    @property
    def is_byte(self) -> bool:
        """Whether it is quantised to 8 bits."""
        return self.value.dtype in (I8, U8) and self.quantization is not None


class LayerContext:
    """One layer that is being lowered: its descriptor's fields by name, its operands, and the graph's builder.

    `operands` are the layer's connected inputs, and then its constants.
    """

    def __init__(self, b: Builder, layer: ArmLayer, connected: Sequence[Operand]) -> None:
        self.b, self.kind, self.settings, self.outputs = b, layer.kind, layer.settings, layer.outputs
        self.name = layer.name
        self.constants = {name: Operand(constant(c.data), c.quantization) for name, c in layer.constants.items()}
        self.operands = [*connected, *self.constants.values()]

    def __getitem__(self, setting: str) -> Any:
        return self.settings[setting]

    def choice(self, setting: str, table: Mapping[str, T]) -> T:
        if self[setting] not in table:
            raise Unsupported(f"its {setting} {self[setting]} is not supported")
        return table[self[setting]]

    @property
    def output(self) -> Info:
        require(self.outputs, "it has no output")
        return self.outputs[0]

    def operand(self, position: int = 0) -> Operand:
        require(position < len(self.operands), f"input {position} is missing")
        return self.operands[position]

    def stored(self, position: int = 0) -> Value:
        return self.operand(position).value

    def real(self, position: int = 0) -> Value:
        return self.dequantized(self.operand(position))

    def dequantized(self, operand: Operand) -> Value:
        """As float32."""
        x, q = operand
        if q is None:
            return self.b.cast(x, F32)
        scales = np.array(q.scales, F32)
        if scales.size > 1:
            axis = 0 if x.rank == 1 else q.axis or 0
            require(x.shape[axis : axis + 1] == scales.shape, f"{scales.size} scales do not fit {x.type}")
            scales = scales.reshape(-1, *(1,) * (x.rank - axis - 1))
        levels = self.b.cast(centred(self.b, x, q.zero_point), F32)
        return self.b.add(Mul(), levels, constant(scales if scales.size > 1 else scales[0]))

    def numbers(self, position: int = 0) -> Value:
        """Plain integers as they are, and anything else as float32."""
        x, q = self.operand(position)
        return x if x.dtype.kind in "iu" and x.dtype.itemsize >= 4 else self.dequantized(Operand(x, q))

    def result(self, real: Value) -> Value:
        """Real values, in the output's type."""
        _, dtype, q = self.output
        if dtype not in (I8, U8, I16) or q is None:
            return self.b.cast(real, dtype)
        scaling = self.scaling(q, dtype)
        steps = self.b.add(Div(), self.b.cast(real, F32), scaling.scale)
        return self.b.add(RoundTo(scaling.zero_point, *range_of(dtype), dtype), steps)

    @staticmethod
    def scaling(quantization: Quantization | None, dtype: DType) -> Scaling:
        return Scaling.of(Tensor("", dtype, (), quantization))

    def keeps_scale(self, position: int = 0) -> bool:
        """Whether an input's stored values mean the same in the output."""
        x, q = self.operand(position)
        return x.dtype == self.output.dtype and (x.dtype not in (I8, U8, I16) or q == self.output.quantization)

    def in_output_type(self, position: int = 0) -> Value:
        return self.stored(position) if self.keeps_scale(position) else self.result(self.real(position))

    def on_bytes(self, count: int = 1) -> bool:
        """Whether the first inputs and the output are all quantised to 8 bits."""
        output = self.output.dtype in (I8, U8) and self.output.quantization is not None
        return output and all(self.operand(position).is_byte for position in range(count))

    def channels_last(self, x: Value) -> Value:
        first = self.choice("DataLayout", {"NHWC": False, "NDHWC": False, "NCHW": True, "NCDHW": True})
        require(x.rank >= 3, f"it takes a tensor with a batch, channels and space, not {x.type}")
        return self.b.transpose(x, (0, *range(2, x.rank), 1)) if first else x

    def in_own_layout(self, x: Value) -> Value:
        return self.b.transpose(x, (0, -1, *range(1, x.rank - 1))) if self["DataLayout"].startswith("NC") else x

    def call(self, kind: str, *given: Operand | Value | Sequence[Any] | None, **options: Any) -> Call:
        """A TFLite operator. If its first input is quantised, so is its output, as the layer's. A list is integers."""
        operands = [
            x if x is None or isinstance(x, Operand) else Operand(x if isinstance(x, Value) else _integers(x))
            for x in given
        ]
        inputs = tuple(x and Tensor(self.name, x.value.dtype, x.value.shape, x.quantization) for x in operands)
        first = inputs[0]
        assert first is not None
        dtype, q = (self.output.dtype, self.output.quantization) if first.quantization else (first.dtype, None)
        operator = Operator(kind, inputs, (Tensor(self.name, dtype, (), q),), *checked_options(kind, options))
        return Call(self.b, operator, [x and x.value for x in operands], {}, lambda subgraph, values: [])

    def tflite(self, kind: str, *given: Operand | Value | Sequence[Any], **options: Any) -> Value:
        result = TFLITE[kind](self.call(kind, *given, **options))
        assert isinstance(result, Value)
        return result


def _integers(numbers: Sequence[Any]) -> Value:
    array = np.array(numbers, np.int64)
    if (array != array.astype(I32)).any():
        raise InvalidModel(f"{array.max()} is too large a size")
    return constant(array, I32)


Lowering: TypeAlias = Callable[[LayerContext], Value | Sequence[Value]]
LOWERINGS: dict[str, Lowering] = {}


def lowers(*kinds: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(kinds, lowering))
        return lowering

    return register
