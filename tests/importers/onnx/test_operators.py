"""What ONNX's own cases leave out, against ONNX Runtime."""

import numpy as np
import pytest

import strop
from tests.support.contract import assert_meets_contract
from tests.support.onnx_models import OnnxWriter, floats, nodes_of, oracle


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("first", "second"), [((2, 3, 3), (1, 1, 3, 3)), ((1, 5, 1), (4,)), ((1, 4), ())])
def test_unequal_ranks_broadcast_and_operands_keep_their_sides(rng, first, second):
    w = OnnxWriter()
    x, y = w.input(floats(rng, *first)), floats(rng, *second)
    outputs = [op(*pair) for op in (w.Add, w.Mul, w.Sub, w.Div, w.Less, w.GreaterOrEqual) for pair in ((x, y), (y, x))]
    w.check(*outputs, dtypes=["f4"] * 8 + ["?"] * 4)


@pytest.mark.parametrize(
    ("start", "end", "step"), [(-1, -(2**63), -1), (2**63 - 1, -5, -2), (-9, -9, -1), (1, 2**63 - 1, 2**40), (3, 1, 1)]
)
def test_slice_clamps_its_ends(start, end, step):
    w = OnnxWriter()
    w.check(w.Slice(w.input(np.arange(4, dtype=np.float32)), [start], [end], [0], [step]))


def test_early_opsets_have_attributes_and_another_softmax(rng):
    w = OnnxWriter(7)
    x = w.input(floats(rng, 2, 3, 4))
    w.check(
        *(w.Softmax(x), w.LogSoftmax(x, axis=1), w.Hardmax(x), w.Clip(x, min=-0.5), w.Selu(x), w.Softsign(x)),
        *(w.Slice(x, starts=[1], ends=[9], axes=[2]), w.Pad(x, pads=[0, 1, -1, 0, 0, 2], value=3.0)),
        *(w.Squeeze(w.Unsqueeze(x, axes=[0, 4]), axes=[0]), w.ReduceL2(x, axes=[0, 2], keepdims=0)),
        *(*w.Split(x, axis=2, split=[1, 3], outputs=2), w.TopK(x, k=2, outputs=2)[0], w.Dropout(x, ratio=0.3)),
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(1, 3, 2, 4), (2, 1, 4, 5)]),
        ("bA,ca", [(2, 3), (4, 5)]),
        ("iji,k,kl->lj", [(3, 2, 3), (4,), (4, 1)]),
        ("ij,ij->", [(1, 3), (2, 3)]),
    ],
)
def test_einsum(rng, equation, shapes):
    w = OnnxWriter()
    y = w.Einsum(*(w.input(floats(rng, *shape)) for shape in shapes), equation=equation)
    assert_meets_contract(strop.Session(w.model(y), ["CpuRef"]).run(w.arrays), [np.einsum(equation, *w.arrays)])


@pytest.mark.parametrize("length", [4, 70])
@pytest.mark.parametrize(
    ("operator", "settings"),
    [
        (
            "RNN",
            {
                "activations": ["LeakyRelu", "HardSigmoid"],
                "activation_alpha": [0.1, 0.3],
                "activation_beta": [0.4, 0.4],
            },
        ),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 0.7}),
    ],
)
def test_recurrent_layers_in_both_directions_with_lengths(rng, operator, settings, length):
    w, rows = OnnxWriter(), 5 * {"RNN": 1, "GRU": 3, "LSTM": 4}[operator]
    weights = (floats(rng, 2, rows, 4) / 2, floats(rng, 2, rows, 5) / 3, floats(rng, 2, 2 * rows))
    inputs = [w.input(floats(rng, length, 3, 4)), *weights, w.input(np.array([length, 1, 3], np.int32))]
    inputs += [w.input(floats(rng, 2, 3, 5))] + (
        [floats(rng, 2, 3, 5), floats(rng, 2, 15)] if operator == "LSTM" else []
    )
    outputs = 2 + (operator == "LSTM")
    session = w.check(
        *getattr(w, operator)(*inputs, hidden_size=5, direction="bidirectional", outputs=outputs, **settings)
    )
    assert len(nodes_of(session, "Scan")) == (2 if length == 70 else 0)


def test_group_normalisation_as_pytorch_writes_it_needs_no_transpose(rng):
    w = OnnxWriter()
    x = w.Conv(w.input(floats(rng, 2, 1, 4, 5)), floats(rng, 6, 1, 1, 1))
    y = w.InstanceNormalization(w.Reshape(x, [0, 2, -1]), floats(rng, 2), floats(rng, 2))
    assert not nodes_of(w.check(w.Conv(w.Reshape(y, w.Shape(x)), floats(rng, 1, 6, 1, 1))), "Transpose")


def test_scatter_at_known_places_is_generated(rng):
    w = OnnxWriter()
    y = w.ScatterND(w.input(floats(rng, 3, 4, 2)), [[[0, 1]], [[-1, 3]]], w.input(floats(rng, 2, 1, 2)))
    w.check(y, backends=["CpuAcc"])


def test_float16_sums_do_not_overflow(backends):
    w = OnnxWriter()
    x = w.input(np.full((1, 1, 112, 112), 8, np.float16))
    model = w.model(w.Mul(w.ReduceSum(x, keepdims=0), np.float16(2**-14)), dtypes=["f2"])
    assert strop.Session(model, backends).run(w.arrays)[0] == 8 * 112 * 112 / 2**14


def test_a_cast_to_float16_rounds(rng):
    w = OnnxWriter()
    model = w.model(w.Cast(w.Neg(w.Cast(w.input(floats(rng, 9)), to=10)), to=1))
    np.testing.assert_array_equal(strop.Session(model, ["CpuRef"]).run(w.arrays)[0], -w.arrays[0].astype("f2"))


def test_noise_is_fresh_at_each_run_and_node(backends):
    w = OnnxWriter()
    model = w.model(
        *(w.RandomNormal(shape=[4000], mean=3.0, scale=2.0) for _ in range(2)), w.RandomUniform(shape=[4000], low=-2.0)
    )
    session = strop.Session(model, backends)
    (first, second, uniform), (again, _, _) = session.run([]), session.run([])
    assert (first != second).any() and (first != again).any()
    assert (first.mean(), first.std()) == pytest.approx((3, 2), abs=0.3)
    assert (uniform.min(), uniform.max()) == pytest.approx((-2, 1), abs=0.1)


def test_a_seed_repeats_the_noise_in_a_new_session():
    w = OnnxWriter()
    model = w.model(w.RandomNormal(shape=[5], seed=2.0))
    np.testing.assert_array_equal(*(strop.Session(model, ["CpuRef"]).run([])[0] for _ in range(2)))


def test_onnx_runtimes_fused_operators(rng):
    w, ours = OnnxWriter(), {"domain": "com.microsoft"}
    x, y, row = w.input(floats(rng, 2, 3, 32)), w.input(floats(rng, 3, 2, 32)), floats(rng, 32)
    packed, zeros = rng.integers(0, 256, (5, 2, 8), np.uint8), rng.integers(0, 256, 5, np.uint8)
    w.check(
        *(w.Gelu(x, **ours), w.FastGelu(x, row, **ours), w.BiasGelu(x, row, **ours), w.QuickGelu(x, **ours)),
        *(w.SkipLayerNormalization(x, x, row, row, row, **ours), w.SimplifiedLayerNormalization(x, row)),
        w.FusedMatMul(x, y, alpha=0.5, transB=1, transBatchB=1, **ours),
        *(
            w.MatMulNBits(x, packed, floats(rng, 10), *z, K=32, N=5, bits=4, block_size=16, **ours)
            for z in ([], [zeros])
        ),
    )


def test_suppression_then_gather_at_several_counts(rng, backends):
    w = OnnxWriter()
    boxes, scores = w.input(floats(rng, 1, 40, 4)), w.input(floats(rng, 1, 3, 40))
    kept = w.NonMaxSuppression(boxes, scores, [7], np.float32([0.3]), np.float32([1.2]))
    model = w.model(kept, w.Gather(boxes, w.Gather(kept, 2, axis=1), axis=1), dtypes=["i8", "f4"])
    session, expected = strop.Session(model, backends), oracle(model)
    for factor in (1, 0, 2):
        inputs = [w.arrays[0], w.arrays[1] * factor]
        assert_meets_contract(session.run(inputs), expected(inputs))
