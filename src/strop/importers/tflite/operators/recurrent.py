"""SVDF and plain RNN layers, and the helpers for sequences and states that they share with LSTM."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.operators.movement import joined
from strop.importers.tflite.products import add_bias, float_product, signed_weights, weight_scales
from strop.importers.tflite.quantized import activate, fused_activation, requantized, single
from strop.ir.equating import assume_equal
from strop.ir.graph import Value
from strop.ir.types import F32, I32
from strop.ops.arithmetic import Add, Mul
from strop.ops.recipes.linear import dense
from strop.ops.recipes.parts import slice_along
from strop.ops.recipes.recurrence import scan
from strop.ops.recipes.statistics import reduce


def matrix(call: Call, position: int) -> Value:
    weights = call.input(position)
    require(weights.rank == 2 and weights.type.size, f"input {position} must be a matrix, not {weights.type}")
    return weights


def float_dense(call: Call, *positions: int) -> Callable[[Value], Value]:
    """The product of float rows with the weights at these inputs, whose outputs lie side by side."""
    weights = joined(call.b, [matrix(call, p) for p in positions], 0)
    sizes = [call.input(p).shape[0] for p in positions]
    scales = [np.broadcast_to(weight_scales(call.tensor(p), n), n) for p, n in zip(positions, sizes, strict=True)]
    product, asymmetric = functools.partial(dense, call.b), call.options["asymmetric_quantize_inputs"]
    return lambda x: float_product(call.b, product, x, weights, np.concatenate(scales), asymmetric)


def float_weights(call: Call, position: int) -> Value:
    weights = call.input(position)
    if weights.dtype.kind == "f":
        return weights
    return call.b.add(Mul(), call.b.cast(weights, F32), call.scaling(position).scale)


def time_first(call: Call, x: Value) -> Value:
    """[time, batch, features], from the operator's own order. A matrix is one step."""
    require(x.rank in (2, 3), f"it takes a tensor of rank 2 or 3, not {x.type}")
    if x.rank == 2:
        return call.b.reshape(x, (1, *x.shape))
    return x if call.options.get("time_major", True) else call.b.transpose(x, (1, 0, 2))


def in_input_order(call: Call, sequence: Value) -> Value:
    return call.b.reshape(sequence, sequence.shape[1:]) if call.input().rank == 2 else time_first(call, sequence)


def state(call: Call, position: int, batch: int, size: int) -> Value:
    value = call.input(position)
    require(
        assume_equal(value.type.size, batch * size),
        f"its state {value.type} does not fit a batch of {batch} with {size} units",
    )
    return call.b.reshape(value, (batch, size))


def keep(call: Call, position: int, value: Value) -> None:
    """The next value of a state."""
    if call.tensor(position).is_variable:
        require(value.dtype == call.input(position).dtype, f"its state must be {value.dtype}")
        call.updates[call.tensor(position)] = call.b.reshape(value, call.input(position).shape)


@lowers("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(call: Call) -> Value:
    b, x, units = call.b, time_first(call, call.input()), matrix(call, 1).shape[0]
    steps, batch, features = x.shape
    driven = add_bias(b, float_dense(call, 1)(b.reshape(x, (steps * batch, features))), call.optional(3))
    recurrence = float_dense(call, 2)

    def step(states: Sequence[Value], rows: Sequence[Value]) -> list[Value]:
        return [activate(b, b.add(Add(), rows[0], recurrence(states[0])), fused_activation(call))] * 2

    last, outputs = scan(b, step, [state(call, 4, batch, units)], [b.reshape(driven, (steps, batch, units))])
    keep(call, 4, last)
    return in_input_order(call, outputs)


@lowers("SVDF")
def svdf(call: Call) -> Value:
    """Each filter's response joins a short memory, which is weighted over time; `rank` filters make one unit."""
    b, x, rank = call.b, matrix(call, 0), call.options["rank"]
    batch, (filters, memory) = x.shape[0], matrix(call, 2).shape
    require(rank > 0 and filters % rank == 0, f"{filters} filters do not make units of rank {rank}")
    if call.quantized:
        source, kept = call.scaling(), call.scaling(4)
        total = dense(b, x, signed_weights(b, matrix(call, 1), call.tensor(1)), source.zero_point)
        ratio = single(single(source.scale * call.scaling(1).scale) / kept.scale)
        response, weights = requantized(b, total, ratio, kept._replace(zero_point=0)), b.cast(call.input(2), I32)
    else:
        response, weights = float_dense(call, 1)(x), float_weights(call, 2)
    past = b.reshape(state(call, 4, batch, filters * memory), (batch, filters, memory))
    recent = joined(b, [slice_along(b, past, 2, slice(1, None)), b.reshape(response, (batch, filters, 1))], 2)
    keep(call, 4, recent)
    terms = b.reshape(b.add(Mul(), b.cast(recent, weights.dtype), weights), (batch, filters // rank, rank * memory))
    total = add_bias(b, b.reshape(reduce(b, "add", terms, [2]), terms.shape[:2]), call.optional(3))
    if not call.quantized:
        return activate(b, total, fused_activation(call))
    return requantized(b, total, single(single(kept.scale * call.scaling(2).scale) / call.result.scale), call.result)
