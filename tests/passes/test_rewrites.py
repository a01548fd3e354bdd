"""Each rewrite: that it happens, that it holds back where it must, and that the results stay."""

import math

import numpy as np
import pytest

from strop.ir.expr import Table
from strop.ir.graph import Layer, Node, Value
from strop.ir.types import F32, I8, I32, TensorType
from strop.ir.verify import verify
from strop.ops.affine import RoundToInteger
from strop.ops.arithmetic import Add, Cast, Clamp, Div, Lookup, Mul, Neg, Sub
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv
from strop.ops.functions import Sigmoid
from strop.ops.gather import Gather
from strop.ops.interpreter import evaluate
from strop.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from strop.ops.recipes import linear, statistics
from strop.ops.reduction import Pool, Reduce
from strop.ops.window import Window
from strop.passes import simplify
from tests.support.contract import assert_meets_contract, random_array


def start(*shape, dtype=F32):
    b = Builder()
    return b, b.input(TensorType(dtype, shape))


def weights(*shape, dtype=F32):
    return constant(random_array(np.random.default_rng(shape), dtype, shape))


def simplified(b, *outputs):
    """The names of the operators that are left, once the results are seen to be the same."""
    graph = b.finish(outputs)
    before, rng = str(graph), np.random.default_rng(0)
    result = simplify(graph)
    verify(result)
    assert str(graph) == before and result.inputs == graph.inputs
    inputs = [random_array(rng, value.dtype, value.shape) for value in graph.inputs]
    assert_meets_contract(evaluate(result, inputs), evaluate(graph, inputs))
    return [node.op.name for node in result.nodes]


def conv(b, x, outputs=4, size=1):
    return b.add(Conv(Window.valid((size, size))), x, weights(outputs, size, size, x.shape[3], dtype=x.dtype))


def nchw_conv(b, x, outputs=4):
    return b.transpose(conv(b, b.transpose(x, (0, 2, 3, 1)), outputs), (0, 3, 1, 2))


def test_constants_fold():
    b, x = start(3)
    negated = Value(x.type)
    b.nodes.append(Node(Neg(), (weights(3),), (negated,)))
    assert simplified(b, b.add(Add(), x, negated)) == ["Add"]


def test_equal_expressions_are_computed_once():
    b, x = start(3)
    first, second, other = (b.add(Sigmoid(), b.add(Mul(), x, factor)) for factor in (3, 3, 5))
    assert simplified(b, first, second, other) == ["Mul", "Sigmoid"] * 2


def test_identities_go():
    b, x = start(2, 3)
    for op, *others in [
        (Add(), 0),
        (Mul(), 1),
        (Cast(F32),),
        (Pad(((0, 0),) * 2), 5),
        (Concat(0),),
        (Reduce("add", ()),),
    ]:
        x = b.add(op, x, *others)
    assert simplified(b, b.add(Clamp(-math.inf, math.inf), x)) == []


def test_a_neutral_operand_that_broadcasts_or_comes_first_stays():
    b, x = start(3)
    outputs = b.add(Add(), x, constant(np.zeros((2, 3), F32))), b.add(Sub(), 0, x), b.add(Div(), 1, x)
    assert simplified(b, *outputs) == ["Add", "Sub", "Div"]


def test_only_division_by_a_power_of_two_becomes_multiplication():
    b, x = start(9)
    assert simplified(b, b.add(Div(), x, 8), b.add(Div(), x, 3)) == ["Mul", "Div"]


@pytest.mark.parametrize(("second", "left"), [((-1, 0.5), 1), ((-2, -1), 2)])
def test_clamps_merge_if_they_overlap(second, left):
    b, x = start(20)
    assert simplified(b, b.add(Clamp(*second), b.add(Clamp(0, 1), x))) == ["Clamp"] * left


def test_reshapes_and_slices_merge():
    b, x = start(2, 1, 12)
    y = b.reshape(b.transpose(b.reshape(x, (1, 24)), (1, 0)), (24,))
    assert simplified(b, b.slice(b.slice(y, [slice(20, None, -2)]), [slice(1, None, 3)])) == ["Reshape", "Slice"]


def squeeze_excite(b, x):
    return b.add(Mul(), b.add(Sigmoid(), nchw_conv(b, statistics.mean(b, x, [2, 3]))), x)


def planes(b, x):
    return b.add(Concat(1), statistics.mean(b, x, [1]), statistics.reduce(b, "max", x, [1]))


def grouped(b, x):
    groups = b.reshape(x, (2, 2, 2, 5, 6))
    return b.reshape(b.add(Sub(), groups, statistics.mean(b, groups, [2, 3, 4])), x.shape)


@pytest.mark.parametrize(
    "between",
    [
        lambda b, x: b.add(Add(), b.add(Mul(), x, weights(4, 1, 1)), weights(6)),
        lambda b, x: b.add(Concat(1), x, b.slice(x, [slice(None), slice(1, 3)])),
        lambda b, x: b.add(Gather(2), b.add(Pad(((0, 0), (0, 1), (2, 0), (0, 0))), x, 1), constant([0, 0, 4, 3])),
        lambda b, x: statistics.softmax(b, x, 1),
        lambda b, x: b.reshape(statistics.softmax(b, b.reshape(x, (2, 4, 30)), 2), x.shape),
        lambda b, x: b.add(Broadcast((2, 4, 7, 6)), statistics.mean(b, x, [2])),
        squeeze_excite,
        planes,
        grouped,
    ],
)
def test_no_transpose_is_left_between_convolutions(between):
    b, x = start(2, 5, 6, 3)
    y = nchw_conv(b, between(b, nchw_conv(b, b.transpose(x, (0, 3, 1, 2)))))
    assert "Transpose" not in simplified(b, b.transpose(y, (0, 2, 3, 1)))


def test_a_pixel_shuffle_is_one_transpose():
    b, x = start(1, 5, 6, 3)
    y = b.reshape(nchw_conv(b, b.transpose(x, (0, 3, 1, 2)), 12), (1, 3, 2, 2, 5, 6))
    y = b.add(Sigmoid(), b.reshape(b.transpose(y, (0, 1, 4, 2, 5, 3)), (1, 3, 10, 12)))
    assert simplified(b, b.transpose(nchw_conv(b, y), (0, 2, 3, 1))).count("Transpose") == 1


def random_step(b, rng, values):
    x = values[-1 - rng.integers(min(len(values), 3))]
    axis = int(rng.integers(x.rank))
    match rng.integers(10):
        case 0 | 1 | 2:
            return b.add(Transpose(tuple(rng.permutation(x.rank).tolist())), x)
        case 3 | 4:
            shape, rest = [1] * int(rng.integers(1, 6)), x.type.size
            for factor in (2, 2, 2, 3, 3, 5):
                if rest % factor == 0:
                    shape[rng.integers(len(shape))] *= factor
                    rest //= factor
            return b.add(Reshape((*shape[:-1], shape[-1] * rest)), x)
        case 5:
            return b.add(Reduce("max", (axis,)), x)
        case 6:
            return b.add(Concat(axis), x, rng.choice([v for v in values if v.shape == x.shape]))
        case 7:
            indices = rng.integers(x.shape[axis], size=(2,) * int(rng.integers(x.rank == 1, 3)))
            return b.add(Gather(axis), x, constant(indices))
        case 8:
            return b.add(Slice(tuple(range(n)[:: int(rng.choice([1, 1, 2, -1]))] for n in x.shape)), x)
    fitting = [
        v
        for v in values
        if all(1 in pair or pair[0] == pair[1] for pair in zip(v.shape[::-1], x.shape[::-1], strict=False))
    ]
    return b.add(Sub(), rng.choice(fitting), x)


@pytest.mark.parametrize("seed", range(200))
def test_random_rearrangements_keep_their_results(seed):
    rng = np.random.default_rng(seed)
    b, x = start(*rng.choice([1, 2, 3, 4, 6], 4).tolist(), dtype=I32)
    values = [x]
    for _ in range(12):
        values.append(random_step(b, rng, values))
    simplified(b, values[-1], values[int(rng.integers(len(values)))])


def test_batch_norm_folds_into_weights_and_keeps_its_layers():
    b, x = start(1, 5, 6, 3)
    layers = Layer("conv", "Conv"), Layer("norm", "BatchNormalization")
    with b.layer(layers[0]):
        y = b.add(Add(), conv(b, x), weights(4))
    with b.layer(layers[1]):
        y = b.add(Sub(), weights(1, 4), b.add(Div(), b.add(Sub(), y, 0.3), weights(1, 1, 4)))
    assert simplified(b, y) == ["Conv", "Add"]
    assert simplify(b.finish([y])).nodes[0].layers == layers


def test_a_scale_folds_into_a_dense_layer():
    b, x = start(2, 5, 3)
    assert simplified(b, b.add(Mul(), linear.dense(b, x, weights(4, 3)), weights(4))) == ["Reshape", "Conv", "Reshape"]


@pytest.mark.parametrize("case", ["shared", "spatial", "regrouped", "infinite", "divisor", "integer"])
def test_scales_that_do_not_fold(case):
    b, x = start(1, 2, 4, 3, dtype=I8 if case == "integer" else F32)
    y = conv(b, x)
    outputs = {
        "shared": lambda: [b.add(Mul(), y, 3), y],
        "spatial": lambda: [b.add(Mul(), y, weights(4, 1))],
        "regrouped": lambda: [b.add(Mul(), b.reshape(y, (16, 2)), weights(2))],
        "infinite": lambda: [b.add(Mul(), y, math.inf)],
        "divisor": lambda: [b.add(Div(), 3, y)],
        "integer": lambda: [b.add(Mul(), y, 3)],
    }[case]()
    assert {"Mul", "Div"} & set(simplified(b, *outputs))


@pytest.mark.parametrize(("fill", "channels", "folds"), [(7, 0, True), (0, 0, False), (7, 1, False)])
def test_padding_with_the_zero_point_joins_the_window(fill, channels, folds):
    b, x = start(1, 5, 6, 3, dtype=I8)
    padded = b.add(Pad(((0, 0), (1, 2), (0, 3), (0, channels))), x, fill)
    y = b.add(Conv(Window.valid((3, 3), (2, 1)), zero_point=7), padded, weights(4, 3, 3, 3 + channels, dtype=I8))
    assert ("Pad" not in simplified(b, y)) == folds


@pytest.mark.parametrize(("combine", "fill", "folds"), [("add", 0, True), ("max", -math.inf, True), ("max", 0, False)])
def test_padding_joins_a_pool_only_if_it_is_neutral(combine, fill, folds):
    b, x = start(1, 5, 6, 3)
    y = b.add(Pool(combine, Window.valid((2, 2))), b.add(Pad(((0, 0), (1, 1), (1, 0), (0, 0))), x, fill))
    assert ("Pad" not in simplified(b, y)) == folds


def requantized(b, x, function):
    real = function(b.add(Mul(), b.cast(x, F32), 0.1))
    return b.add(RoundToInteger(I8, -128, 127), b.add(Div(), real, 0.1), constant(0, I8))


def test_functions_of_a_byte_become_the_cheapest_operator():
    b, x = start(2000, dtype=I8)
    first, second = (Lookup(Table(weights(size, dtype=I8).data[:256])) for size in (256, 257))
    assert simplified(b, b.add(second, b.add(first, x))) == ["Lookup"]
    assert simplified(b, requantized(b, x, lambda y: b.add(Mul(), y, b.add(Sigmoid(), y)))) == ["Lookup"]
    assert simplified(b, requantized(b, x, lambda y: b.add(Clamp(0, 6), y))) == ["Clamp"]
    assert simplified(b, requantized(b, x, lambda y: y)) == []
    assert "Lookup" not in simplified(b, requantized(b, x, lambda y: b.add(Mul(), y, 3)))


def test_a_long_chain_needs_no_recursion():
    b, x = start(2, 3)
    for _ in range(1500):
        x = b.add(Neg(), b.transpose(x, (1, 0)))
    assert simplified(b, x) == ["Neg"] * 1500
