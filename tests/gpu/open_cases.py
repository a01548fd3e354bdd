"""Small graphs with two open dimensions, which reach every kernel family. `n` is never empty; `m` may be."""

import numpy as np

from strop.ir.types import F32, I8, I32, TensorType
from strop.ops import arithmetic as a
from strop.ops.attention import Attention
from strop.ops.builder import constant
from strop.ops.contraction import Conv, MatMul
from strop.ops.movement import Concat
from strop.ops.normalization import Norm, Softmax
from strop.ops.quantized_dense import QuantizedDense
from strop.ops.recipes import statistics
from strop.ops.reduction import Pool
from strop.ops.window import Window
from tests.support.contract import random_array


def image(b, rng, n, m):
    x = b.input(TensorType(F32, (2, n, m + 1, 3)))
    for outputs, size, stride, groups in ((16, 3, 2, 1), (16, 3, 1, 16), (24, 1, 1, 1), (8, 3, 1, 1)):
        weights = random_array(rng, F32, (outputs, size, size, x.shape[3] // groups)) / np.float32(3 * size)
        x = b.add(Conv(Window.valid((size, size), (stride, stride)).same(x.shape[1:3]), groups), x, constant(weights))
    return [b.add(Pool("max", Window.valid((2, 2), (2, 2)).same(x.shape[1:3])), x), statistics.mean(b, x, (1, 2))]


def integers(b, rng, n, m):
    x = b.input(TensorType(I8, (m, n, 5, 8)))
    op = Conv(Window.valid((3, 3)).same((n, 5)), zero_point=7)
    y = b.add(op, x, constant(random_array(rng, I8, (12, 3, 3, 8))))
    return [y, statistics.reduce(b, "add", b.cast(x, I32), [0])]


def products(b, rng, n, m):
    left, right = b.input(TensorType(F32, (2, n, m))), b.input(TensorType(F32, (m, n + 2)))
    scores = b.add(MatMul(), left, right)
    return [Softmax(2).decompose(b, scores), Norm(2, 1e-5, True).decompose(b, b.add(a.Abs(), left))]


def attention(b, rng, n, m):
    """With a cache of `m` keys."""
    q, new = b.input(TensorType(F32, (1, 4, n, 16))), b.input(TensorType(F32, (1, 2, n, 16)))
    past = b.input(TensorType(F32, (1, 2, m, 16)))
    present, values = b.add(Concat(2), past, new), b.add(Concat(2), new, past)
    heads = b.transpose(b.add(Attention(0.25, ahead=0), q, present, values), (0, 2, 1, 3))
    return [heads, present, b.add(Attention(0.25), q, past, past)]


def packed(b, rng, n, m):
    weights, scales = constant(random_array(rng, I8, (10, 32))), constant(random_array(rng, F32, (10, 2)))
    return [b.add(QuantizedDense(4, 32), b.input(TensorType(F32, (n, m, 64))), weights, scales, constant([[0]], I8))]


OPEN_CASES = {case.__name__: case for case in (image, integers, products, attention, packed)}
