"""Sums of products of quantised tensors, kept in integers, and the way back from floats to quantised values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from strop.importers.onnx.node_builder import NodeBuilder, Quantized
from strop.ir.expr import limits
from strop.ir.graph import Node, Value
from strop.ir.size import larger
from strop.ir.types import F32, I8, I16, I32, I64, U8, DType
from strop.ops.affine import RoundToInteger
from strop.ops.arithmetic import Add, Clamp, Div, Mul, Sub
from strop.ops.base import normalized_axis
from strop.ops.builder import constant
from strop.ops.movement import Concat, Reshape, Transpose
from strop.ops.recipes.dynamic_quantization import centred_sums
from strop.ops.recipes.statistics import reduce

Contraction = Callable[[Value, Value, int], Value]
"""A convolution or dense layer of an input, weights and the input's zero point. Output channels come last."""

_HOISTED_THROUGH = 8
"""How many operators quantising may move ahead of."""


def centred(b: NodeBuilder, stored: Value, zero_point: Value | None) -> Value:
    """Bytes less their zero point: int8 if they are known to fit, otherwise int16."""
    if zero_point is not None and (zero_point.data is None or zero_point.data.any()):
        stored = b.add(Sub(), b.cast(stored, I16), b.cast(zero_point, I16))
    fits = stored.data is not None and stored.data.min(initial=0) >= -128 and stored.data.max(initial=0) <= 127
    return b.cast(stored, I8) if fits else stored


def integer_sums(b: NodeBuilder, contract: Contraction, x: Value, zero_point: Value | None, weights: Value) -> Value:
    """The int32 sums of `x` less its zero point, times centred weights."""
    if zero_point is None or (zero_point.data is not None and zero_point.type.size == 1):
        return contract(x, weights, b.number(zero_point) if zero_point else 0)
    if weights.data is None or zero_point.type.size > 1:
        return contract(centred(b, x, zero_point), weights, 0)
    return centred_sums(b, lambda stored: contract(stored, weights, 0), x, b.reshape(zero_point, ()))


def averaged(b: NodeBuilder, x: Value, total: Callable[[Value], Value], count: Value) -> Value:
    """`total(x) / count`. Dequantised bytes are summed as integers, which every backend does alike."""
    source = b.quantized.get(x)
    if not source or not source.is_uniform or _greatest(b, count) >= 2**23:
        return b.add(Div(), total(x), b.cast(count, x.dtype))
    sums = total(b.cast(centred(b, source.stored, source.zero_point), I32))
    return b.dequantize(Quantized(sums, b.add(Div(), b.reshape(source.scale, ()), b.cast(count, x.dtype))))


def _greatest(b: NodeBuilder, counts: Value) -> int:
    """Counts that only a run can tell are those of a window, and so small."""
    greatest: int = max(b.numbers_in(counts) or [1])
    return greatest


def mean(b: NodeBuilder, x: Value, axes: Sequence[int]) -> Value:
    """The mean of no elements is zero, as on ONNX Runtime."""
    count = larger(math.prod(x.shape[axis] for axis in {normalized_axis(axis, x.rank) for axis in axes}), 1)
    return averaged(b, x, lambda values: reduce(b, "add", values, axes), b.sizes(count, I64))


def quantized_operands(b: NodeBuilder, x: Value, weights: Value, axis: int) -> tuple[Quantized, Quantized] | None:
    """The bytes behind two floats, if `x` has one scale and `weights` at most one for each index along `axis`."""
    first, second = b.quantized.get(x), b.quantized.get(weights)
    if not first or not second or not {first.stored.dtype, second.stored.dtype} <= {I8, U8}:
        return None
    per_channel = tuple(size if i == axis else 1 for i, size in enumerate(weights.shape))
    if first.scale.type.size != 1 or (second.scale.type.size != 1 and second.scale.shape != per_channel):
        return None
    return first, second


def scaled_sums(b: NodeBuilder, sums: Value, x_scale: Value, weight_scale: Value, bias: Value | None) -> Value:
    """Integer sums as real values, plus a real bias, which joins the integers if it is a whole number of steps."""
    scale = b.add(Mul(), b.reshape(b.widened(weight_scale), (-1,)), b.reshape(b.widened(x_scale), ()))
    if bias and (steps := _in_steps(b, bias, scale)):
        sums, bias = b.add(Add(), sums, steps), None
    real = b.dequantize(Quantized(sums, scale))
    return b.add(Add(), real, bias) if bias else real


def _in_steps(b: NodeBuilder, bias: Value, scale: Value) -> Value | None:
    if bias.data is None or scale.data is None:
        return None
    source = b.quantized.get(bias)
    if source and source.stored.dtype == I32 and np.allclose(b.known(source.scale), scale.data, rtol=1e-6, atol=0):
        return b.add(Sub(), source.stored, source.zero_point) if source.zero_point else source.stored
    with np.errstate(all="ignore"):
        steps = np.rint(bias.data / scale.data)
    exact = (steps * scale.data == bias.data).all() and np.abs(steps).max(initial=0) < 2**24
    return constant(steps.astype(I32)) if exact else None


@dataclass(frozen=True)
class _Target:
    scale: Value
    zero_point: Value
    low: int
    high: int

    def rounded(self, b: NodeBuilder, steps: Value) -> Value:
        return b.add(RoundToInteger(self.zero_point.dtype, self.low, self.high), steps, self.zero_point)

    def of(self, b: NodeBuilder, x: Value) -> Value:
        return self.rounded(b, b.add(Div(), x, self.scale))


def quantize(b: NodeBuilder, x: Value, scale: Value, zero_point: Value | None, dtype: DType = U8) -> Value:
    """ONNX's QuantizeLinear, with parameters that broadcast against `x`."""
    zero_point = zero_point or constant(0, dtype)
    low, high = limits(zero_point.dtype)
    target = _Target(b.cast(scale, x.dtype), zero_point, int(low), int(high))
    uniform = all(v.data is not None and v.shape == () for v in (scale, zero_point)) and b.number(scale) > 0
    return _hoisted(b, x, target, _HOISTED_THROUGH) if uniform else target.of(b, x)


def _hoisted(b: NodeBuilder, x: Value, target: _Target, depth: int) -> Value:
    """Quantises as early as gives the same result, so that bytes are moved and integer sums are scaled just once."""
    if (source := b.quantized.get(x)) and source.stored.dtype == I32 and not source.zero_point and x.dtype == F32:
        return target.rounded(b, b.add(Mul(), b.cast(source.stored, F32), b.add(Div(), source.scale, target.scale)))
    node = x.producer
    if source or not depth or node is None or not isinstance(node.op, Clamp | Concat | Reshape | Transpose):
        return target.of(b, x)
    if isinstance(node.op, Clamp):
        low, high = (b.number(target.of(b, constant(bound, x.dtype))) for bound in (node.op.low, node.op.high))
        return _credited(
            _hoisted(b, node.inputs[0], _Target(target.scale, target.zero_point, low, high), depth - 1), node
        )
    depth = min(depth - 1, 3) if isinstance(node.op, Concat) else depth - 1  # bounds the fan-out
    parts = {part: _hoisted(b, part, target, depth) for part in dict.fromkeys(node.inputs)}
    return _credited(b.add(node.op, *map(parts.__getitem__, node.inputs)), node)


def _credited(value: Value, replaced: Node) -> Value:
    if value.producer:
        value.producer.layers = tuple(dict.fromkeys((*replaced.layers, *value.producer.layers)))
    return value
