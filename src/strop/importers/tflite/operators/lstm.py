"""LSTM layers, with coupled gates, peepholes, layer normalisation, projection and clipping."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from strop.errors import Unsupported, require
from strop.importers.tflite import tables
from strop.importers.tflite.call import Call, Scaling, lowers
from strop.importers.tflite.operators.basic_lstm import basic_lstm
from strop.importers.tflite.operators.movement import joined
from strop.importers.tflite.operators.recurrent import (
    float_dense,
    float_weights,
    in_input_order,
    keep,
    matrix,
    state,
    time_first,
)
from strop.importers.tflite.products import add_bias
from strop.importers.tflite.quantized import (
    activate,
    fused_activation,
    range_of,
    requantized,
    rescaled_with_ties_up,
    saturated,
    single,
)
from strop.ir.graph import Value
from strop.ir.primitives import Rounding
from strop.ir.types import I8, I16, I32, I64
from strop.ops.arithmetic import Add, Clamp, Div, Less, Lookup, Mul, Requantize, Select, Sub
from strop.ops.fixed_point import FixedRsqrt, ShiftRounding
from strop.ops.functions import Rsqrt, Sigmoid
from strop.ops.recipes.linear import dense
from strop.ops.recipes.parts import slice_along
from strop.ops.recipes.recurrence import scan
from strop.ops.recipes.statistics import mean, reduce

INPUT, FORGET, CANDIDATE, OUTPUT = range(4)

# The positions of the operator's inputs. The first four kinds have one input for each gate.
_WEIGHTS, _RECURRENT, _BIASES, _NORMS = 1, 5, 12, 20
_PEEPHOLES = {INPUT: 9, FORGET: 10, OUTPUT: 11}
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL = 16, 17, 18, 19


@lowers("LSTM")
def single_step(call: Call) -> Value | Sequence[Value]:
    return basic_lstm(call) if call.options["kernel_type"] else lstm(call)


@lowers("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(call: Call) -> Value:
    if call.options.get("diagonal_recurrent_tensors"):
        raise Unsupported("diagonal recurrent weights are not supported")
    b, x = call.b, time_first(call, call.input())
    steps, batch, features = x.shape
    cell = (_IntegerCell if call.quantized else _FloatCell)(call)
    driven = cell.driven(b.reshape(x, (steps * batch, features)))
    states = [
        state(call, _HIDDEN, batch, matrix(call, _RECURRENT + OUTPUT).shape[1]),
        state(call, _CELL, batch, cell.units),
    ]
    hidden, memory, outputs = scan(b, cell.step, states, [b.reshape(driven, (steps, batch, driven.shape[1]))])
    keep(call, _HIDDEN, hidden)
    keep(call, _CELL, memory)
    return in_input_order(call, outputs)


@lowers("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(call: Call) -> Sequence[Value]:
    """Each direction has 17 weights, and after all of them come its two states."""
    if any(call.optional(position) for position in range(39, len(call.values))):
        raise Unsupported("an auxiliary input is not supported")
    b, x = call.b, call.input()
    require(x.rank == 3 and len(call.values) >= 39, "it takes a sequence, two sets of weights and four states")
    backwards = [slice(None)] * (not call.options["time_major"]) + [slice(None, None, -1)]

    def direction(sequence: Value, weights: int, states: int) -> Value:
        positions = [*range(weights, weights + 17), states, states + 1]
        operator = replace(call.operator, inputs=tuple(call.operator.inputs[p] for p in (0, *positions)))
        return lstm(replace(call, operator=operator, values=[sequence, *(call.values[p] for p in positions)]))

    both = [direction(x, 1, 35), b.slice(direction(b.slice(x, backwards), 18, 37), backwards)]
    return [joined(b, both, 2)] if call.options["merge_outputs"] else both


class _Cell(ABC):
    """One time step of an LSTM, apart from its number format.

    The gates' weights are stacked into one matrix product. The input's product is computed for all steps at once.
    """

    def __init__(self, call: Call) -> None:
        self.call, self.b = call, call.b
        self.gates = [gate for gate in range(4) if gate != INPUT or call.optional(_WEIGHTS + INPUT)]
        self.units = matrix(call, _WEIGHTS + OUTPUT).shape[0]
        self.normalized = call.optional(_NORMS + OUTPUT) is not None
        sizes = {matrix(call, first + gate).shape[0] for first in (_WEIGHTS, _RECURRENT) for gate in self.gates}
        require(sizes == {self.units}, "its gates differ in size")

    def step(self, states: Sequence[Value], rows: Sequence[Value]) -> list[Value]:
        hidden, memory = states
        totals = self.with_recurrence(rows[0], hidden)

        def gate(which: int, memory: Value) -> Value:
            start = self.gates.index(which) * self.units
            total = slice_along(self.b, totals, 1, slice(start, start + self.units))
            if which in _PEEPHOLES and self.call.optional(_PEEPHOLES[which]):
                total = self.with_peephole(total, which, memory)
            return self.activated(self.normalize(total, which) if self.normalized else total, which)

        admitted = gate(INPUT, memory) if INPUT in self.gates else None
        memory = self.updated(memory, admitted, gate(FORGET, memory), gate(CANDIDATE, memory))
        hidden = self.emitted(memory, gate(OUTPUT, memory))
        return [hidden, memory, hidden]

    def biased(self, totals: Value) -> Value:
        """Layer normalisation adds the biases itself, later."""
        biases = [self.b.reshape(self.call.input(_BIASES + gate), (-1,)) for gate in self.gates]
        return totals if self.normalized else add_bias(self.b, totals, joined(self.b, biases, 0))

    @abstractmethod
    def driven(self, x: Value) -> Value: ...

    @abstractmethod
    def with_recurrence(self, totals: Value, hidden: Value) -> Value: ...

    @abstractmethod
    def with_peephole(self, total: Value, gate: int, memory: Value) -> Value: ...

    @abstractmethod
    def normalize(self, total: Value, gate: int) -> Value: ...

    @abstractmethod
    def activated(self, total: Value, gate: int) -> Value: ...

    @abstractmethod
    def updated(self, memory: Value, admitted: Value | None, kept: Value, candidate: Value) -> Value: ...

    @abstractmethod
    def emitted(self, memory: Value, shown: Value) -> Value: ...


class _FloatCell(_Cell):
    """An LSTM step in floats, with float or dynamic-range weights."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._recurrence = float_dense(call, *(_RECURRENT + gate for gate in self.gates))

    def driven(self, x: Value) -> Value:
        return self.biased(float_dense(self.call, *(_WEIGHTS + gate for gate in self.gates))(x))

    def with_recurrence(self, totals: Value, hidden: Value) -> Value:
        return self.b.add(Add(), totals, self._recurrence(hidden))

    def with_peephole(self, total: Value, gate: int, memory: Value) -> Value:
        return self.b.add(Add(), total, self.b.add(Mul(), memory, float_weights(self.call, _PEEPHOLES[gate])))

    def normalize(self, total: Value, gate: int) -> Value:
        b = self.b
        centred = b.add(Sub(), total, mean(b, total, [1]))
        gain = b.add(Rsqrt(), b.add(Add(), mean(b, b.add(Mul(), centred, centred), [1]), 1e-8))
        scaled = b.add(Mul(), b.add(Mul(), centred, gain), self.call.input(_NORMS + gate))
        return add_bias(b, scaled, self.call.input(_BIASES + gate))

    def activated(self, total: Value, gate: int) -> Value:
        return (
            activate(self.b, total, fused_activation(self.call)) if gate == CANDIDATE else self.b.add(Sigmoid(), total)
        )

    def updated(self, memory: Value, admitted: Value | None, kept: Value, candidate: Value) -> Value:
        b = self.b
        total = b.add(Add(), b.add(Mul(), memory, kept), b.add(Mul(), admitted or b.add(Sub(), 1, kept), candidate))
        return self._clipped(total, "cell_clip")

    def emitted(self, memory: Value, shown: Value) -> Value:
        hidden = self.b.add(Mul(), shown, activate(self.b, memory, fused_activation(self.call)))
        if self.call.optional(_PROJECTION) is None:
            return hidden
        projected = add_bias(self.b, float_dense(self.call, _PROJECTION)(hidden), self.call.optional(_PROJECTION_BIAS))
        return self._clipped(projected, "proj_clip")

    def _clipped(self, x: Value, option: str) -> Value:
        limit = self.call.options[option]
        return self.b.add(Clamp(-limit, limit), x) if limit > 0 else x


class _IntegerCell(_Cell):
    """An LSTM step in integers: 8 bits for inputs, weights and the hidden state, and 16 for gates and the cell."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        inner = call.operator.intermediates
        if len(inner) != 5 or (call.input().dtype, call.input(_HIDDEN).dtype, call.input(_CELL).dtype) != (I8, I8, I16):
            raise Unsupported("a quantised LSTM needs int8 inputs, an int16 cell state and five intermediate tensors")
        self.gate_scales = {g: Scaling.of(inner[g]).scale if self.normalized else 2**-12 for g in self.gates}
        self.weights = {
            first: joined(self.b, [call.input(first + g) for g in self.gates], 0) for first in (_WEIGHTS, _RECURRENT)
        }
        scale, zero_point, _ = Scaling.of(inner[4])
        # Ahead of a projection LiteRT negates this zero point, which shows where values saturate.
        self.unprojected = Scaling(scale, -zero_point if call.optional(_PROJECTION) else zero_point, I8)
        self.cell_exponent = round(math.log2(call.scaling(_CELL).scale))
        require(-15 <= self.cell_exponent <= -9, "the scale of its cell state must be from 2**-15 to 2**-9")

    def _gate_terms(self, x: Value, source: int, first: int, biased: bool, result: Scaling) -> Value:
        call, scaling = self.call, self.call.scaling(source)
        totals = dense(self.b, x, self.weights[first], scaling.zero_point)
        ratios = [
            single(single(call.scaling(first + g).scale * scaling.scale) / self.gate_scales[g]) for g in self.gates
        ]
        return requantized(self.b, self.biased(totals) if biased else totals, np.repeat(ratios, self.units), result)

    def driven(self, x: Value) -> Value:
        return self._gate_terms(x, 0, _WEIGHTS, True, Scaling(1, 0, I16))

    def with_recurrence(self, totals: Value, hidden: Value) -> Value:
        return self._saturating_sum(totals, self._gate_terms(hidden, _HIDDEN, _RECURRENT, False, Scaling(1, 0, I32)))

    def _saturating_sum(self, a: Value, c: Value) -> Value:
        return saturated(self.b, self.b.add(Add(), self.b.cast(a, I32), self.b.cast(c, I32)), I16)

    def _product(self, a: Value, c: Value) -> Value:
        return self.b.add(Mul(), self.b.cast(a, I32), self.b.cast(c, I32))

    def with_peephole(self, total: Value, gate: int, memory: Value) -> Value:
        ratio = single(2**self.cell_exponent * self.call.scaling(_PEEPHOLES[gate]).scale / self.gate_scales[gate])
        seen = self._product(memory, self.call.input(_PEEPHOLES[gate]))
        return self._saturating_sum(total, rescaled_with_ties_up(self.b, seen, ratio))

    def normalize(self, total: Value, gate: int) -> Value:
        b, wide, scale = self.b, self.b.cast(total, I64), self.call.scaling(_NORMS + gate).scale
        centre = b.add(Div(), b.add(Mul(), reduce(b, "add", wide, [1]), 1024), self.units)
        squares = b.add(Mul(), reduce(b, "add", b.add(Mul(), wide, wide), [1]), 2**20 // self.units)
        variance = b.cast(b.add(Div(), b.add(Sub(), squares, b.add(Mul(), centre, centre)), 2**20), I32)
        variance = b.add(Select(), b.add(Less(), variance, 1), min(max(int(10000 * scale), 1), 2**31 - 1), variance)
        centred = b.add(Sub(), b.add(Mul(), b.cast(total, I32), 1024), b.cast(centre, I32))
        gain = (b.add(FixedRsqrt(shift), variance) for shift in (False, True))
        unit = b.add(Requantize(Rounding.TWICE, 0, *range_of(I32), I32), centred, *gain)
        weighted = b.cast(self._product(unit, self.call.input(_NORMS + gate)), I64)
        biased = b.cast(b.add(ShiftRounding(10), add_bias(b, weighted, self.call.input(_BIASES + gate))), I32)
        return requantized(b, biased, scale * 2**12, Scaling(1, 0, I16))

    def activated(self, total: Value, gate: int) -> Value:
        return self.b.add(Lookup(tables.gate_tanh(3) if gate == CANDIDATE else tables.gate_sigmoid()), total)

    def updated(self, memory: Value, admitted: Value | None, kept: Value, candidate: Value) -> Value:
        b = self.b
        old = b.add(ShiftRounding(15), self._product(memory, kept))
        new = b.add(
            ShiftRounding(30 + self.cell_exponent), self._product(admitted or b.add(Sub(), 32767, kept), candidate)
        )
        return self._clipped(self._saturating_sum(old, new), "cell_clip", self.call.scaling(_CELL))

    def emitted(self, memory: Value, shown: Value) -> Value:
        b, call, unprojected = self.b, self.call, self.unprojected
        product = self._product(shown, b.add(Lookup(tables.gate_tanh(15 + self.cell_exponent)), memory))
        hidden = requantized(b, product, single(2**-30 / unprojected.scale), unprojected)
        if call.optional(_PROJECTION) is None:
            return hidden
        total = add_bias(
            b, dense(b, hidden, matrix(call, _PROJECTION), unprojected.zero_point), call.optional(_PROJECTION_BIAS)
        )
        ratio = single(single(call.scaling(_PROJECTION).scale * unprojected.scale) / call.scaling(_HIDDEN).scale)
        return self._clipped(requantized(b, total, ratio, call.scaling(_HIDDEN)), "proj_clip", call.result)

    def _clipped(self, x: Value, option: str, scaling: Scaling) -> Value:
        limit = self.call.options[option]
        steps = int(min(single(limit / scaling.scale), range_of(x.dtype)[1])) if limit > 0 else 0
        return self.b.add(Clamp(-steps, steps), x) if steps else x
