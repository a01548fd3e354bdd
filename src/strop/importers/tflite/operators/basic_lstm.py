"""LSTM's basic kernel: one time step, with all weights in one matrix and no peepholes or projection."""

from collections.abc import Sequence

from strop.errors import require
from strop.importers.tflite import tables
from strop.importers.tflite.call import Call, Scaling
from strop.importers.tflite.operators.movement import joined
from strop.importers.tflite.operators.recurrent import keep, matrix
from strop.importers.tflite.products import add_bias, signed_weights
from strop.importers.tflite.quantized import rescaled_with_ties_up, saturated, stored
from strop.ir.graph import Value
from strop.ir.types import I16, I32, U8
from strop.ops.arithmetic import Add, Lookup, Mul
from strop.ops.builder import Builder
from strop.ops.fixed_point import ShiftRight, ShiftRounding
from strop.ops.functions import Sigmoid, Tanh
from strop.ops.recipes.linear import dense
from strop.ops.recipes.parts import slice_along

GATE_SCALE = 2.0**-12
"""Of the int16 values that go into a gate's activation."""
_CELL_SCALE = 2.0**-11
_HIDDEN = Scaling(1 / 128, 128, U8)


def basic_lstm(call: Call) -> Sequence[Value]:
    """Gives the hidden state and the cell state, then the kernel's scratch tensors: its joined input and its gates."""
    b, options, weights, cell = call.b, call.options, matrix(call, 2), matrix(call, 4)
    plain = options["fused_activation_function"] == "TANH" and not options["cell_clip"] and not options["proj_clip"]
    require(plain, "the basic kernel takes TANH, and no clipping")
    require(weights.shape[0] == 4 * cell.shape[1], f"the weights {weights.type} do not fit the state {cell.type}")
    x = joined(b, [matrix(call, 0), matrix(call, 1)], 1)
    if call.quantized:
        require(x.dtype == U8 and call.scaling(4) == (_CELL_SCALE, 0, I16), "it takes uint8, and a cell in Q4.11")
        totals = dense(b, x, signed_weights(b, weights, call.tensor(2)), _HIDDEN.zero_point)
        totals, ratio = add_bias(b, totals, call.input(3)), call.scaling(3).scale / GATE_SCALE
        hidden, cell = integer_step(b, totals, ratio, cell)
        gates = _gate_inputs(b, totals, ratio)
    else:
        gates = add_bias(b, dense(b, x, weights), call.input(3))
        admitted, candidate, kept, shown = _quarters(b, gates)
        new = b.add(Mul(), b.add(Sigmoid(), admitted), b.add(Tanh(), candidate))
        cell = b.add(Add(), new, b.add(Mul(), b.add(Sigmoid(), kept), cell))
        hidden = b.add(Mul(), b.add(Sigmoid(), shown), b.add(Tanh(), cell))
    keep(call, 1, hidden)
    keep(call, 4, cell)
    return hidden, cell, x, gates


def integer_step(b: Builder, totals: Value, ratio: float, cell: Value) -> tuple[Value, Value]:
    """The next uint8 hidden state and int16 cell state. `totals * ratio` are the gates' inputs, in GATE_SCALE."""
    sigmoid, tanh = Lookup(tables.gate_sigmoid()), Lookup(tables.gate_tanh(3))
    admitted, candidate, kept, shown = _quarters(b, _gate_inputs(b, totals, ratio))

    def product(left: Value, right: Value) -> Value:
        """With a fraction in Q0.15, ties up."""
        exact = b.add(Mul(), b.cast(left, I32), b.cast(right, I32))
        return b.add(ShiftRight(), b.add(Add(), exact, 2**14), 15)

    new = b.add(ShiftRounding(4), product(b.add(sigmoid, admitted), b.add(tanh, candidate)))
    cell = saturated(b, b.add(Add(), new, product(b.add(sigmoid, kept), cell)), I16)
    squashed = b.add(tanh, saturated(b, b.add(Mul(), b.cast(cell, I32), 2), I16))
    return stored(b, b.add(ShiftRounding(8), product(b.add(sigmoid, shown), squashed)), _HIDDEN), cell


def _gate_inputs(b: Builder, totals: Value, ratio: float) -> Value:
    return saturated(b, rescaled_with_ties_up(b, totals, ratio), I16)


def _quarters(b: Builder, gates: Value) -> list[Value]:
    """The input gate, the candidate, the forget gate and the output gate."""
    units = gates.shape[1] // 4
    return [slice_along(b, gates, 1, slice(i * units, (i + 1) * units)) for i in range(4)]
