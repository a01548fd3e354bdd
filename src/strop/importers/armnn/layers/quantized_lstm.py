"""QLstm and QuantizedLstm: one time step of an LSTM with 8-bit inputs and a 16-bit cell state."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from strop.errors import require
from strop.importers.armnn.context import LayerContext, Operand, lowers
from strop.importers.armnn.schema import bias_name
from strop.importers.tflite.call import Scaling
from strop.importers.tflite.operators.basic_lstm import GATE_SCALE, integer_step
from strop.importers.tflite.operators.movement import joined
from strop.importers.tflite.quantized import centred, dequantized, every_value, looked_up, range_of, round_away, single
from strop.importers.tflite.tables import exactly
from strop.ir.graph import Value
from strop.ir.types import F32, I8, I16, I32, U8, Array
from strop.ops.arithmetic import Add, Clamp, Div, Equal, Mul, Select, Sub
from strop.ops.builder import constant
from strop.ops.fixed_point import RoundTo
from strop.ops.functions import Sqrt
from strop.ops.recipes.linear import dense
from strop.ops.recipes.recurrence import scan


def _parameter(layer: LayerContext, name: str, *shape: int) -> Operand:
    require(name in layer.constants, f"it lacks its {name}")
    found = layer.constants[name]
    require(found.value.shape == shape, f"its {name} is {found.value.type}, where {list(shape)} would fit")
    return found


def _sizes(layer: LayerContext, *dtypes: object) -> tuple[int, int, int, int]:
    """The batch, and the widths of the three inputs."""
    inputs = [x.value for x in layer.operands[: len(layer.operands) - len(layer.constants)]]
    fits = tuple(x.dtype for x in inputs) == dtypes and all(x.rank == 2 and x.type.size for x in inputs)
    require(fits and len({x.shape[0] for x in inputs}) == 1, f"it takes matrices of {', '.join(map(str, dtypes))}")
    return inputs[0].shape[0], inputs[0].shape[1], inputs[1].shape[1], inputs[2].shape[1]


@lowers("QuantizedLstm")
def quantized_lstm(layer: LayerContext) -> Sequence[Value]:
    """Android's QUANTIZED_16BIT_LSTM, which is TFLite's basic LSTM. The cell state comes before the hidden one."""
    b, (_, features, units, width) = layer.b, _sizes(layer, U8, I16, U8)
    require(width == units, "its two states differ in size")
    rows, biases, scalings = [], [], set()
    for gate in ("Input", "Cell", "Forget", "Output"):
        sides = [
            _parameter(layer, f"{side}To{gate}Weights", units, n)
            for side, n in (("Input", features), ("Recurrent", units))
        ]
        scalings |= {layer.scaling(q, weights.dtype) for weights, q in sides}
        rows.append(joined(b, [weights for weights, _ in sides], 1))
        biases.append(_parameter(layer, bias_name(gate), units).value)
    require(len(scalings) == 1, "its weights must share one scale and offset")
    scale, zero_point, _ = scalings.pop()
    source = layer.scaling(layer.operand().quantization, U8)
    x, weights = joined(b, [layer.stored(0), layer.stored(2)], 1), centred(b, joined(b, rows, 0), zero_point, I16)
    totals = b.add(Add(), dense(b, x, weights, source.zero_point), joined(b, biases, 0))
    hidden, cell = integer_step(b, totals, single(source.scale * scale) / GATE_SCALE, layer.stored(1))
    return cell, hidden


@lowers("QLstm")
def qlstm(layer: LayerContext) -> Sequence[Value]:
    """Gives the hidden state, the cell state and the output."""
    require(len(layer.outputs) == 3, "it has three outputs")
    return _QLstm(layer).step()


class _QLstm:
    """QLstm as Arm NN's reference backend computes it.

    That works in float32, and stores every result as integers: even a sum is rounded again after each term, so the
    terms are added here one by one, in its order. Every value below is a float32 that some stored integer stands for.
    """

    def __init__(self, layer: LayerContext) -> None:
        self.layer, self.b = layer, layer.b
        self.batch, self.features, self.width, self.units = _sizes(layer, I8, I8, I16)
        self.next_hidden, self.cell, self.output = (layer.scaling(o.quantization, o.dtype) for o in layer.outputs)
        self.activations = Scaling(self.cell.scale, 0, I16)

    def step(self) -> list[Value]:
        b, layer, cell = self.b, self.layer, self.layer.real(2)
        forget, candidate = self._gate("Forget", cell), self._gate("Cell", cell)
        if layer["CifgEnabled"]:
            admitted = self._rounded(b.add(Sub(), 1, forget), self.activations)
        else:
            admitted = self._gate("Input", cell)
        cell = self._rounded(b.add(Mul(), forget, cell), self.cell)
        cell = self._rounded(b.add(Add(), cell, b.add(Mul(), candidate, admitted)), self.cell)
        cell = self._clipped(cell, layer["CellClip"], self.cell)
        shown = b.add(Mul(), self._gate("Output", cell), self._activated(_tanh, cell, self.cell))
        require(layer["HiddenStateScale"] > 0, "its HiddenStateScale must be positive")
        output = self._projected(
            self._rounded(shown, Scaling(layer["HiddenStateScale"], layer["HiddenStateZeroPoint"], I8))
        )
        return [self._stored(*pair) for pair in ((output, self.next_hidden), (cell, self.cell), (output, self.output))]

    def _gate(self, gate: str, cell: Value) -> Value:
        b, layer = self.b, self.layer
        require(layer[f"{gate}IntermediateScale"] > 0, f"its {gate}IntermediateScale must be positive")
        scaling = Scaling(layer[f"{gate}IntermediateScale"], 0, I16)
        sides = (("Input", self.features), ("Recurrent", self.width))
        weights = joined(b, [self._real(f"{side}To{gate}Weights", self.units, n) for side, n in sides], 1)
        zeros = constant(np.zeros((self.batch, self.units), F32))
        total = self._accumulated(zeros, joined(b, [layer.real(0), layer.real(1)], 1), weights, scaling)
        if layer["PeepholeEnabled"] and gate != "Cell":
            seen = b.add(Mul(), self._real(f"CellTo{gate}Weights", self.units), cell)
            total = self._rounded(b.add(Add(), total, seen), scaling)
        if layer["LayerNormEnabled"]:  # without it, Arm NN's reference ignores the gate's bias
            total, scaling = self._normalized(total, gate), Scaling(GATE_SCALE, 0, I16)
        return self._activated(_tanh if gate == "Cell" else _sigmoid, total, scaling)

    def _normalized(self, x: Value, gate: str) -> Value:
        b, layer, gains = self.b, self.layer, _parameter(self.layer, f"{gate}LayerNormWeights", self.units)
        gain_scale = layer.scaling(gains.quantization, I16).scale
        scaling = Scaling(single(layer.scaling(layer.operand().quantization, I8).scale * gain_scale) * 1024, 0, I16)
        columns, zeros = b.reshape(b.transpose(x, (1, 0)), (-1, self.batch, 1)), np.zeros((self.batch, 1), F32)
        sums = scan(
            b,
            lambda totals, terms: [b.add(Add(), *pair) for pair in zip(totals, terms, strict=True)],
            [constant(zeros), constant(zeros)],
            [columns, b.add(Mul(), columns, columns)],
        )
        mean, mean_square = (b.add(Div(), total, self.units) for total in sums)
        variance = b.add(Sub(), mean_square, b.add(Mul(), mean, mean))
        spread = b.add(Sqrt(), b.add(Select(), b.add(Equal(), variance, 0), 1e-8, variance))
        x = self._rounded(b.add(Mul(), b.add(Sub(), x, mean), b.add(Div(), 1, spread)), scaling)
        x = self._rounded(b.add(Mul(), layer.dequantized(gains), x), scaling)
        bias = dequantized(b, _parameter(layer, bias_name(gate), self.units).value, Scaling(gain_scale / 1024, 0, I32))
        return self._rounded(b.add(Add(), x, bias), Scaling(GATE_SCALE, 0, I16))

    def _projected(self, hidden: Value) -> Value:
        if not self.layer["ProjectionEnabled"]:
            require(self.width == self.units, "without a projection, its two states must have one size")
            return self._rounded(hidden, self.output)
        wide, total = self.output._replace(dtype=I16), constant(np.zeros((self.batch, self.width), F32))
        if "ProjectionBias" in self.layer.constants:
            total = self._rounded(self.b.add(Add(), total, self._real("ProjectionBias", self.width)), wide)
        total = self._accumulated(total, hidden, self._real("ProjectionWeights", self.width, self.units), wide)
        return self._clipped(self._rounded(total, self.output), self.layer["ProjectionClip"], self.output)

    def _accumulated(self, start: Value, x: Value, weights: Value, scaling: Scaling) -> Value:
        """`start` plus the product of rows with weights [outputs, inputs], rounded after each term."""
        b = self.b

        def add_term(totals: Sequence[Value], factors: Sequence[Value]) -> list[Value]:
            return [self._rounded(b.add(Add(), totals[0], b.add(Mul(), *factors)), scaling)]

        columns = b.reshape(b.transpose(x, (1, 0)), (-1, self.batch, 1))
        return scan(b, add_term, [start], [b.transpose(weights, (1, 0)), columns])[0]

    def _activated(self, function: Callable[[Array], Array], x: Value, scaling: Scaling) -> Value:
        """By a table, so that every backend gives the same."""
        table = _table(function, scaling, self.activations.scale)
        return dequantized(self.b, looked_up(self.b, self._stored(x, scaling), table, I16), self.activations)

    def _clipped(self, x: Value, limit: float, scaling: Scaling) -> Value:
        return self._rounded(self.b.add(Clamp(-limit, limit), x), scaling) if limit > 0 else x

    def _real(self, name: str, *shape: int) -> Value:
        return self.layer.dequantized(_parameter(self.layer, name, *shape))

    def _stored(self, x: Value, scaling: Scaling) -> Value:
        rounding = RoundTo(scaling.zero_point, *range_of(scaling.dtype), scaling.dtype)
        return self.b.add(rounding, self.b.add(Div(), x, scaling.scale))

    def _rounded(self, x: Value, scaling: Scaling) -> Value:
        return dequantized(self.b, self._stored(x, scaling), scaling)


@functools.lru_cache(16)
def _table(function: Callable[[Array], Array], source: Scaling, scale: float) -> Array:
    with np.errstate(all="ignore"):
        real = (every_value(I16) - source.zero_point).astype(F32) * np.float32(source.scale)
        return round_away(function(real) / np.float32(scale))


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + exactly(np.exp)(-x)))


def _tanh(x: Array) -> Array:
    """By the float32 steps of the C library's tanhf, whose last bit can decide a rounding."""
    size = np.minimum(abs(x), 22)
    grown = exactly(np.expm1)(np.where(size >= 1, 2 * size, -2 * size))
    return np.asarray(np.copysign(np.where(size >= 1, 1 - 2 / (grown + 2), -grown / (grown + 2)), x))
