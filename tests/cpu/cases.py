"""Seeded random graphs that reach every kernel family at sizes below, at and above its tiles."""

import functools
import itertools
import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from strop.ir.concrete import concrete_type
from strop.ir.equating import Rebind
from strop.ir.expr import Table
from strop.ir.primitives import Rounding
from strop.ir.size import Dim, is_open, size_of, typical
from strop.ir.types import F32, I8, I16, I32, U8, TensorType
from strop.ops import arithmetic as a
from strop.ops import functions as f
from strop.ops.attention import Attention
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv, MatMul
from strop.ops.movement import Concat, Pad
from strop.ops.normalization import Norm, Softmax
from strop.ops.quantized_dense import QuantizedDense
from strop.ops.recipes import resample, statistics
from strop.ops.reduction import Pool
from strop.ops.window import Window
from tests.cpu.standalone_cases import STANDALONE, StandaloneCases
from tests.support.contract import random_array

CHANNELS = (1, 2, 3, 4, 7, 8, 12, 16, 17, 24, 32, 40, 63, 64, 72, 130)
SIDES = (1, 2, 3, 5, 7, 8, 13, 14, 23)


class Case(StandaloneCases):
    """Each method in CASES adds a graph's nodes and returns its output, or a tuple of them."""

    def __init__(self, seed, assumed=None):
        """With some assumptions to add dimensions to, most sizes but those of channels are left open."""
        self.rng, self.b, self.assumed = np.random.default_rng(seed), Builder(), assumed
        self._dims = (Dim(f"n{number}", typical=self.pick(1, 16, 128)) for number in itertools.count())

    def free(self, size):
        if self.assumed is None or self.rng.random() < 0.25:
            return size
        self.assumed.hints.setdefault(dim := next(self._dims), size)
        return size_of(dim)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def image(self, dtype, channels=None, least=1):
        sides = [self.free(max(self.pick(*SIDES), least)) for _ in range(2)]
        shape = (self.free(self.pick(1, 1, 2)), *sides, channels or self.pick(*CHANNELS))
        source = self.pick("plain", "plain", "plain", "channels first", "slice")
        if source == "channels first":
            return self.b.transpose(self.b.input(TensorType(dtype, (shape[0], shape[3], *sides))), (0, 2, 3, 1))
        if source == "slice":
            wider = self.b.input(TensorType(dtype, (*shape[:3], shape[3] + 5)))
            return self.b.slice(wider, [slice(None)] * 3 + [slice(5, None)])
        return self.b.input(TensorType(dtype, shape))

    def window(self, x, sizes=(1, 2, 3, 3, 3, 5)):
        size = (self.pick(*sizes),) * 2 if self.rng.random() < 0.7 else (self.pick(*sizes), self.pick(*sizes))
        window = Window.valid(size, *([self.pick((1, 1), (1, 1), (1, 1), (2, 2), (3, 2)) for _ in range(2)]))
        same = window.same(x.shape[1:3])
        pads = self.pick(same.pads, same.pads, ((0, 0), (0, 0)), ((2, 0), (1, 4)), ((7, 1), (0, 0)))
        fits = all(n + sum(pad) >= span for n, pad, span in zip(x.shape[1:3], pads, window.spans, strict=True))
        return replace(window, pads=pads) if fits else same

    def convolve(self, x, outputs, window, groups=1):
        """With the epilogue that an importer would give it."""
        b, rng, shape = self.b, self.rng, (outputs, *window.size, x.shape[3] // groups)
        terms = int(np.prod(shape[1:]))
        if x.dtype == F32:
            y = b.add(Conv(window, groups), x, constant(random_array(rng, F32, shape) / terms**0.5, F32))
            y = b.add(a.Add(), y, constant(random_array(rng, F32, outputs))) if rng.random() < 0.8 else y
            return b.add(self.pick(a.Clamp(-1, 6), a.Clamp(-1, 6), f.HardSwish(), f.Gelu()), y)
        low, high = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        if x.dtype == I16:
            y = b.add(Conv(window, groups, wide=self.pick(False, True)), x, constant(random_array(rng, I8, shape)))
            return b.cast(b.add(a.Div(), b.add(a.Add(), y, 77), 3000), I16)
        weights = self.pick(
            random_array(rng, I8, shape),
            random_array(rng, I8, shape).clip(-127),
            random_array(rng, I8, shape).clip(-127),
            rng.choice(np.int8([-127, 127]), shape),
            random_array(rng, U8, shape),
            random_array(rng, U8, shape).astype(I16) - self.pick(0, 100, 151, 255),
            rng.integers(-255, 256, shape).astype(I16),
        )
        y = b.add(Conv(window, groups, int(rng.integers(low, high + 1))), x, constant(weights))
        y = b.add(a.Add(), y, constant(rng.integers(-9000, 9000, outputs), I32))
        count, zero_point = self.pick(outputs, 1), self.pick(low, low + 90)
        shifts = -8 - int(np.log2(terms) / 2) + rng.integers(-1, 2, count)
        scale = constant(rng.integers(2**30, 2**31, count), I32), constant(shifts, I32)
        bounds = self.pick((low, high), (low, high), (zero_point, high - 9))
        y = b.add(a.Requantize(self.pick(*Rounding), zero_point, *bounds, x.dtype), y, *scale)
        return b.add(a.Lookup(Table(random_array(rng, x.dtype, 256))), y) if rng.random() < 0.2 else y

    def dense(self, dtype):
        x = self.image(dtype)
        return self.convolve(x, self.pick(*CHANNELS), self.window(x))

    def line(self, dtype):
        x = self.b.input(
            TensorType(dtype, (self.pick(1, 2), 1, self.free(self.pick(700, 1201)), self.pick(1, 3, 16, 20)))
        )
        window = Window.valid((1, self.pick(2, 3, 7)), (self.pick(1, 2), self.pick(1, 1, 2)), (1, self.pick(1, 3)))
        return self.convolve(x, self.pick(*CHANNELS), self.pick(window, window.same(x.shape[1:3])))

    def pointwise(self, dtype):
        return self.convolve(self.image(dtype), self.pick(*CHANNELS), Window.valid((1, 1)))

    def grouped(self, dtype):
        groups = self.pick(2, 3, 5)
        x = self.image(dtype, groups * self.pick(1, 1, 2, 8, 11))
        return self.convolve(x, groups * self.pick(1, 2, 3, 16, 20), self.window(x), groups)

    def winograd(self, dtype):
        x = self.image(dtype, self.pick(8, 13, 16, 40), least=6)
        window = replace(Window.valid((3, 3)), pads=self.pick(((1, 1), (1, 1)), ((0, 0), (0, 0)), ((0, 2), (1, 0))))
        return self.convolve(x, self.pick(8, 21, 32, 72), window)

    def block(self, dtype):
        x = y = self.image(dtype, self.pick(*CHANNELS[1:11]))
        if self.rng.random() < 0.75:
            y = self.convolve(y, self.pick(*CHANNELS[1:]), self.pick(Window.valid((1, 1)), self.window(y, (1, 3))))
        y = self.convolve(y, y.shape[3], self.window(y), y.shape[3])
        if self.rng.random() < 0.75:
            y = self.convolve(y, self.pick(x.shape[3], self.pick(*CHANNELS)), Window.valid((1, 1)))
        return self.b.add(a.Maximum(), x, y) if x.shape == y.shape else y

    def matmul(self, dtype):
        m, k, n = (self.free(self.pick(*CHANNELS)) for _ in range(3))
        batches = self.pick(((), ()), ((3,), (3,)), ((2, 1), (3,)))
        operands = []
        for batch, shape in zip(batches, ((m, k), (k, n)), strict=True):
            swap = self.pick(False, True)
            x = self.b.input(TensorType(dtype, batch + shape[:: -1 if swap else 1]))
            operands.append(self.b.transpose(x, (*range(len(batch)), -1, -2)) if swap else x)
        bias = self.b.input(TensorType(dtype, (n,))) if is_open(n) else constant(random_array(self.rng, dtype, n))
        return self.b.add(a.Add(), self.b.add(MatMul(), *operands), bias)

    def attention(self, dtype):
        b, pick = self.b, self.pick
        batch, groups, depth, width = self.free(pick(1, 2)), pick(1, 2), pick(1, 8, 15, 32, 64), pick(5, 16, 64, 70)
        heads, queries, keys = groups * pick(1, 3), self.free(pick(1, 3, 16, 21, 50)), self.free(pick(1, 7, 33, 200))

        def operand(*shape):
            order = pick((0, 1, 2, 3), (0, 2, 1, 3), (0, 1, 3, 2))
            return b.transpose(b.input(TensorType(dtype, tuple(shape[axis] for axis in order))), order)

        def scores():
            return operand(*(pick(1, size) for size in (batch, heads, queries)), keys)

        def counts():
            return b.cast(b.add(a.Clamp(0, 90), b.add(a.Mul(), b.input(TensorType(dtype, (batch,))), 40)), I32)

        makers = {
            "bias": scores,
            "mask": lambda: b.add(a.Less(), scores(), 0.5),
            "starts": counts,
            "lengths": counts,
            "sinks": lambda: b.input(TensorType(dtype, (heads,))),
        }
        extras = {name: make() for name, make in makers.items() if self.rng.random() < 0.3}
        limits = {"behind": pick(None, None, 5), "ahead": pick(None, 0, 2), "fill": pick(-math.inf, -1e4)}
        op = Attention(depth**-0.5, softcap=pick(0.0, 0.0, 2.0), **limits)
        tensors = operand(batch, heads, queries, depth), operand(batch, groups, keys, depth)
        op, inputs = op.given(*tensors, operand(batch, groups, keys, width), **extras)
        return b.add(a.Add(), b.add(op, *inputs), constant(random_array(self.rng, dtype, width)))

    def rows(self, dtype):
        length = self.pick(16, 17, 100, 384, 5000)
        length = length if length > 17 else self.free(length)
        x = self.b.input(TensorType(dtype, (self.free(self.pick(1, 3)), self.free(self.pick(1, 5)), length)))
        op = self.pick(Softmax(2), Norm(2, 1e-5, True), Norm(2, 1e-5, False))
        y = self.b.add(op, self.pick(x, self.b.add(a.Mul(), x, 3)))
        return self.b.add(a.Add(), y if typical(length) >= 16 else op.decompose(self.b, x), x)

    def packed(self, dtype):
        pick, rng = self.pick, self.rng
        bits, block, depth, outputs = pick(2, 4, 4, 8), pick(16, 32, 128), pick(32, 100, 256), pick(*CHANNELS)
        x = self.b.input(TensorType(dtype, (self.free(pick(1, 2)), self.free(pick(1, 3, 7, 60)), depth)))
        grid = outputs, -(-depth // block)
        weights = random_array(rng, pick(U8, I8), (outputs, grid[1] * block * bits // 8))
        scales = rng.integers(1, 100, grid) / pick(256, 300) / 2**bits
        zero_points = pick(
            np.full((1, 1), 2, U8), rng.integers(0, 2**bits, grid).astype(U8), random_array(rng, F32, grid)
        )
        parameters = constant(weights), constant(scales, F32), constant(zero_points)
        y = self.b.add(QuantizedDense(bits, block, pick(False, True)), x, *parameters)
        return self.b.add(a.Add(), y, constant(random_array(rng, dtype, outputs)))

    def large(self, dtype):
        """Few rows by many weights, which are stored in fewer bits than they are multiplied in."""
        if dtype != F32:
            x = self.b.input(TensorType(dtype, (1, 1, self.free(self.pick(1, 7, 30)), 512)))
            return self.convolve(x, self.pick(130, 200), Window.valid((1, 1)))
        weights = random_array(self.rng, F32, (self.pick(130, 200), 1, 1, 512)) / 20
        weights = self.pick(weights.astype(np.float16).astype(F32), (weights.view(np.uint32) & 0xFFFF0000).view(F32))
        x = self.b.input(TensorType(dtype, (1, 1, self.free(self.pick(1, 7, 30, 70)), 512)))
        return self.b.add(Conv(Window.valid((1, 1))), x, constant(weights))

    def pool(self, dtype):
        x = self.image(dtype)
        return self.b.add(Pool(self.pick("max", "min", "add"), self.window(x)), x)

    def reduce(self, dtype):
        shape = self.pick((3, 1100), (1100, 3), (5, 37, 9), (70000,), (2, 8, 64), (6, 1, 7, 2))
        x = self.b.input(TensorType(dtype, tuple(map(self.free, shape))))
        axes = [axis for axis in range(len(shape)) if self.rng.random() < 0.5] or [-1]
        if dtype == F32 and self.rng.random() < 0.5:
            softmax = Softmax(axes[-1] % x.rank).decompose
            return self.pick(softmax, functools.partial(statistics.log_softmax, axis=axes[-1]))(self.b, x)
        if self.rng.random() < 0.3:
            return statistics.arg_extreme(self.b, "max", x, axes[0])
        return statistics.reduce(self.b, self.pick("add", "max"), x, axes)

    def movement(self, dtype):
        b, rng, x = self.b, self.rng, self.image(dtype)
        for _ in range(3):
            axis = int(rng.integers(4))
            match self.pick("join", "pad", "transpose", "take", "flip", "scale", "shuffle"):
                case "join":
                    shape = (*x.shape[:axis], self.free(self.pick(1, 5, 16)), *x.shape[axis + 1 :])
                    x = b.add(Concat(axis), *self.pick(list, reversed)([x, b.input(TensorType(dtype, shape))]))
                case "pad":
                    x = b.add(Pad(tuple(map(tuple, rng.integers(0, 3, (4, 2)).tolist()))), x, 3)
                case "transpose":
                    x = b.transpose(x, rng.permutation(4))
                case "take" if not is_open(x.shape[axis]):
                    x = resample.take(b, x, axis, rng.integers(0, x.shape[axis], self.pick(3, 19)))
                case "flip":
                    x = b.slice(x, [slice(None)] * axis + [slice(None, None, self.pick(-1, 2))])
                case "scale" if not is_open(x.shape[axis]):
                    x = b.add(a.Mul(), x, constant(random_array(rng, dtype, (x.shape[axis],) + (1,) * (3 - axis))))
                case "shuffle" if not is_open(x.shape[3]) and x.shape[3] % 2 == 0:
                    x = b.reshape(b.transpose(b.reshape(x, (-1, 2, x.shape[3] // 2)), (0, 2, 1)), x.shape)
        return b.add(a.Add(), x, 1)


CASES = {
    f"{name} {dtype}": (name, dtype)
    for name, dtypes in {
        "dense": (F32, I8, U8, I16),
        "line": (F32, U8),
        "pointwise": (F32, I8, U8),
        "grouped": (F32, I8),
        "winograd": (F32, I8, U8),
        "block": (F32, I8, U8, I16),
        "matmul": (F32, I32),
        "pool": (F32, I8),
        "reduce": (F32, I32),
        "movement": (F32, U8),
        "attention": (F32,),
        "rows": (F32,),
        "packed": (F32,),
        "large": (F32, U8),
        **STANDALONE,
    }.items()
    for dtype in dtypes
}


def build(case, seed):
    """A graph, and inputs for it."""
    graph, rng = build_open(case, seed, None)
    return graph, inputs_for(case, graph, rng, {})


def build_open(case, seed, assumed):
    """A graph, and the generator that made it."""
    name, dtype = CASES[case]
    while True:
        maker = Case([seed, list(CASES).index(case)], assumed)
        with suppress(Rebind):
            made = getattr(maker, name)(dtype)
            return maker.b.finish(made if isinstance(made, tuple) else [made]), maker.rng


def inputs_for(case, graph, rng, sizes):
    inputs = [random_array(rng, value.dtype, concrete_type(value.type, sizes).shape) for value in graph.inputs]
    return [array * 256 if CASES[case][1] == I16 else array for array in inputs]
