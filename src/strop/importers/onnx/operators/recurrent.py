"""RNN, GRU and LSTM."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from strop.errors import require
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators import matrices
from strop.importers.onnx.operators.activations import (
    affine,
    elu,
    hard_sigmoid,
    leaky_relu,
    scaled_tanh,
    softsign,
    thresholded_relu,
)
from strop.importers.onnx.operators.indexing import positions
from strop.importers.onnx.operators.microsoft import dynamic_product
from strop.importers.onnx.operators.shapes import expand_to, split_by
from strop.importers.onnx.registry import lowers
from strop.ir.graph import Value
from strop.ir.types import I64
from strop.ops.arithmetic import Add, Clamp, Less, Mul, Select, Sub
from strop.ops.builder import constant
from strop.ops.elementary import Softplus
from strop.ops.functions import Sigmoid, Tanh
from strop.ops.recipes.parts import slice_along
from strop.ops.recipes.recurrence import scan, stacked

Function = Callable[[Value], Value]

_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (lambda b, x: b.add(Clamp(0, math.inf), x), ()),
    "tanh": (lambda b, x: b.add(Tanh(), x), ()),
    "sigmoid": (lambda b, x: b.add(Sigmoid(), x), ()),
    "softplus": (lambda b, x: b.add(Softplus(), x), ()),
    "softsign": (softsign, ()),
    "elu": (elu, (1.0,)),
    "leakyrelu": (leaky_relu, (0.01,)),
    "thresholdedrelu": (thresholded_relu, (1.0,)),
    "hardsigmoid": (hard_sigmoid, (0.2, 0.5)),
    "affine": (affine, (1.0, 0.0)),
    "scaledtanh": (scaled_tanh, (1.0, 1.0)),
}
"""Each function, with the defaults of its alpha and beta, if it takes them."""


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. Each method takes the input's share of the gates, and gives the next states."""

    b: NodeBuilder
    weights: Value
    recur: Function
    """The hidden state's share of the gates, without its bias."""
    bias: Value
    peepholes: Value | None
    functions: Sequence[Function]
    clip: float
    variant: bool
    """GRU's linear_before_reset, or LSTM's input_forget."""

    def _gates(self, x: Value, count: int) -> list[Value]:
        return split_by(self.b, x, x.rank - 1, [x.shape[-1] // count] * count)

    def _activated(self, function: int, *terms: Value) -> Value:
        total = terms[0] if len(terms) == 1 else self.b.add(Add(), *terms)
        return self.functions[function](self.b.add(Clamp(-self.clip, self.clip), total))

    def _recurrent(self, hidden: Value) -> Value:
        return self.b.add(Add(), self.recur(hidden), self.bias)

    def plain(self, x: Value, hidden: Value) -> list[Value]:
        return [self._activated(0, x, self._recurrent(hidden))]

    def gated(self, x: Value, hidden: Value) -> list[Value]:
        b, fresh, old = self.b, self._gates(x, 3), self._gates(self._recurrent(hidden), 3)
        update, reset = self._activated(0, fresh[0], old[0]), self._activated(0, fresh[1], old[1])
        if self.variant:
            recalled = b.add(Mul(), reset, old[2])
        else:
            last = b.slice(self.weights, [slice(2 * hidden.shape[-1], None)])
            recalled = matrices.affine(b, b.add(Mul(), reset, hidden), last, True, self._gates(self.bias, 3)[2])
        candidate = b.add(Mul(), b.add(Sub(), 1, update), self._activated(1, fresh[2], recalled))
        return [b.add(Add(), candidate, b.add(Mul(), update, hidden))]

    def long_short(self, x: Value, hidden: Value, memory: Value) -> list[Value]:
        b = self.b
        gates = self._gates(b.add(Add(), self._recurrent(hidden), x), 4)

        def gate(which: int, seen: Value) -> Value:
            peeped = [b.add(Mul(), self._gates(self.peepholes, 3)[which], seen)] if self.peepholes else []
            return self._activated(0, gates[which], *peeped)

        admit = gate(0, memory)
        keep = b.add(Sub(), 1, admit) if self.variant else gate(2, memory)
        memory = b.add(Add(), b.add(Mul(), keep, memory), b.add(Mul(), admit, self._activated(1, gates[3])))
        return [b.add(Mul(), gate(1, memory), self.functions[2](memory)), memory]


_KINDS: dict[str, tuple[Callable[..., list[Value]], int, tuple[str, ...]]] = {
    "RNN": (_Cell.plain, 1, ("Tanh",)),
    "GRU": (_Cell.gated, 3, ("Sigmoid", "Tanh")),
    "LSTM": (_Cell.long_short, 4, ("Sigmoid", "Tanh", "Tanh")),
}
"""Each kind's step, number of gates and usual activations."""
_KINDS["com.microsoft.DynamicQuantizeLSTM"] = _KINDS["LSTM"]


def _functions(b: NodeBuilder, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Function]:
    """An alpha or a beta goes to the next function that takes one."""
    supplies, functions = (("alpha", iter(alphas)), ("beta", iter(betas))), []
    for name in names:
        function, defaults = b.choose("an activation", name.lower(), _ACTIVATIONS)
        settings = {key: next(supply, default) for (key, supply), default in zip(supplies, defaults, strict=False)}
        functions.append(partial(function, b, **settings))
    return list(functions)


@lowers(*_KINDS)
def recurrent(
    b: NodeBuilder,
    x: Value,
    input_weights: Value,
    hidden_weights: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    first_hidden: Value | None = None,
    first_memory: Value | None = None,
    peepholes: Value | None = None,
    *quantization: Value,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float = math.inf,
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> list[Value]:
    step, gates, usual = _KINDS[b.operation.operator]
    strides = b.choose("direction", direction, {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]})
    functions = _functions(b, activations or usual * len(strides), activation_alpha, activation_beta)
    size = hidden_weights.shape[1 if quantization else 2]
    fits = x.rank == 3 and hidden_size in (0, size) and hidden_weights.type.size == len(strides) * gates * size**2
    require(fits, f"the weights {hidden_weights.type} do not fit {x.type} and a hidden size of {hidden_size}")

    def time_first(value: Value) -> Value:
        return b.transpose(value, (1, 0, 2)) if layout else value

    x = time_first(x)
    zeros = expand_to(b, constant(0, x.dtype), (len(strides), x.shape[1], size))
    firsts = [time_first(state) if state else zeros for state in (first_hidden, first_memory)][: 1 + (gates == 4)]
    active = lengths and b.add(Less(), positions(b, x.shape, 0), b.reshape(b.cast(lengths, I64), (-1, 1)))
    results = []
    for index, stride in enumerate(strides):
        mine = partial(_entry, b, index)
        products = [
            _product(b, mine(weights), *map(mine, quantization[2 * i : 2 * i + 2]))
            for i, weights in enumerate((input_weights, hidden_weights))
        ]
        both = mine(biases) if biases else constant([0] * 2 * gates * size, x.dtype)
        input_bias, bias = split_by(b, both, 0, [gates * size] * 2)
        own, variant = functions[index * len(usual) :], bool(linear_before_reset or input_forget)
        cell = _Cell(b, mine(hidden_weights), products[1], bias, peepholes and mine(peepholes), own, clip, variant)
        sequences = [b.add(Add(), products[0](x), input_bias), *([active] if active else [])]
        results.append(_run(b, partial(step, cell), [mine(state) for state in firsts], sequences, stride))
    *states, outputs = (stacked(b, column) for column in zip(*results, strict=True))
    return [b.transpose(outputs, (2, 1, 0, 3) if layout else (1, 0, 2, 3)), *map(time_first, states)]


def _entry(b: NodeBuilder, index: int, x: Value) -> Value:
    return b.reshape(b.slice(x, [slice(index, index + 1)]), x.shape[1:])


def _product(b: NodeBuilder, weights: Value, scale: Value | None = None, zero_point: Value | None = None) -> Function:
    if scale:
        return lambda x: dynamic_product(b, x, weights, scale, zero_point)
    return lambda x: matrices.affine(b, x, weights, True, None)


def _run(
    b: NodeBuilder, cell: Callable[..., list[Value]], firsts: list[Value], sequences: list[Value], stride: int
) -> list[Value]:
    """The last states and every hidden one. Beyond its length, a batch entry keeps its states and gives zeros."""

    def step(states: Sequence[Value], rows: Sequence[Value]) -> list[Value]:
        following = cell(rows[0], *states)
        if len(rows) == 1:
            return [*following, following[0]]
        kept = (b.add(Select(), rows[1], new, old) for new, old in zip(following, states, strict=True))
        return [*kept, b.add(Select(), rows[1], following[0], 0)]

    in_order = partial(slice_along, b, axis=0, part=slice(None, None, stride))
    *states, outputs = scan(b, step, firsts, [in_order(x) for x in sequences])
    return [*states, in_order(outputs)]
