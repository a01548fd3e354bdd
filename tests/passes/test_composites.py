"""Attention and the norms are found as exporters spell them out, and nothing else is taken for them."""

import numpy as np
import pytest

from strop.passes.attention import matches
from tests.support.onnx_models import OnnxWriter, check, floats, nodes_of, parsed

LOWEST = np.finfo("f4").min
f4 = np.float32


class Spelling(OnnxWriter):
    """Two entries of four heads, with five queries and six keys. One query has no key that the mask keeps."""

    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)
        self.q, self.k, self.v = (self.floats(2, 4, count, 8) for count in (5, 6, 6))
        self.mask = self.input((self.rng.random((2, 1, 5, 6)) < 0.7) & (np.arange(5) != 3)[:, None])

    def floats(self, *shape):
        return self.input(floats(self.rng, *shape))

    def scores(self, q=None, k=None):
        return self.MatMul(q or self.q, self.Transpose(k or self.k, perm=[0, 1, 3, 2]))

    def attend(self, scores, v=None):
        return self.MatMul(self.Softmax(scores), v or self.v)

    def repeated(self, x):
        return self.Reshape(self.Expand(self.Unsqueeze(x, [2]), [2, 2, 2, 6, 8]), [2, 4, 6, 8])


def eager(w):
    return w.attend(w.Add(w.Where(w.mask, f4(0), LOWEST), w.Div(w.scores(), f4(3))))


def with_a_guard_for_nan(w):
    keys = w.Reshape(w.Transpose(w.Reshape(w.k, [8, 6, 8]), perm=[0, 2, 1]), [2, 4, 8, 6])
    scores = w.MatMul(w.Mul(w.q, f4([0.6])), w.Mul(keys, f4([0.6])))
    weights = w.Softmax(w.Add(scores, w.Where(w.mask, f4(0), f4(-np.inf))))
    return w.MatMul(w.Where(w.IsNaN(weights), f4(0), weights), w.v)


def with_heads_in_the_batch(w):
    q, k, v = (w.Reshape(x, [8, -1, 8]) for x in (w.q, w.k, w.v))
    scores = w.Reshape(w.MatMul(q, w.Transpose(k, perm=[0, 2, 1])), [2, 4, 5, 6])
    return w.attend(w.Reshape(w.Max(w.Add(scores, w.Where(w.mask, f4(0), f4(-np.inf))), LOWEST), [8, 5, 6]), v)


def in_shifted_windows(w):
    q, k, v = (w.floats(6, 2, 4, 8) for _ in range(3))
    scores = w.Reshape(w.Add(w.scores(q, k), floats(w.rng, 1, 2, 4, 4)), [2, 3, 2, 4, 4])
    return w.attend(w.Reshape(w.Add(scores, floats(w.rng, 1, 3, 1, 4, 4)), [6, 2, 4, 4]), v)


def grouped_and_capped(w):
    k, v = (w.repeated(w.floats(2, 2, 6, 8)) for _ in range(2))
    return w.attend(w.Sub(w.Mul(w.Tanh(w.Div(w.scores(k=k), f4(2))), f4(3)), w.floats(5, 6)), v)


def with_heads_in_the_rows(w):
    scores = w.Reshape(w.scores(w.Reshape(w.q, [1, 4, 10, 8]), w.floats(1, 4, 6, 8)), [4, 2, 5, 6])
    return w.attend(w.Reshape(w.Add(scores, w.floats(1, 1, 5, 6)), [1, 4, 10, 6]), w.floats(1, 4, 6, 8))


def with_one_key_for_all_heads(w):
    return w.attend(w.scores(k=w.floats(2, 1, 6, 8)), w.floats(2, 1, 6, 3))


def masked_then_biased(w):
    return w.attend(w.Mul(w.Add(w.Where(w.mask, w.scores(), f4(-1e35)), w.floats(2, 1, 1, 6)), f4(0.5)))


def masked_mildly(w):
    return w.attend(w.Where(w.Not(w.mask), f4(-2), w.Add(w.scores(k=w.floats(2, 4, 6, 8)), w.scores())))


def zeroed_after_the_softmax(w):
    return w.MatMul(w.Where(w.mask, w.Softmax(w.Where(w.mask, w.scores(), f4(-1e4))), f4(0)), w.v)


def with_the_values_first(w):
    return w.MatMul(w.floats(2, 4, 3, 6), w.Transpose(w.Softmax(w.scores()), perm=[0, 1, 3, 2]))


def of_single_matrices(w):
    return w.attend(w.MatMul(w.floats(5, 8), w.floats(8, 6)), w.floats(6, 3))


@pytest.mark.parametrize(
    "spell",
    [
        *(eager, with_a_guard_for_nan, with_heads_in_the_batch, in_shifted_windows, grouped_and_capped),
        *(with_heads_in_the_rows, with_one_key_for_all_heads, masked_then_biased, masked_mildly),
        *(zeroed_after_the_softmax, with_the_values_first, of_single_matrices),
    ],
)
def test_attention_is_found(spell):
    w = Spelling()
    y = spell(w)
    session = w.check(y)
    (attention,) = nodes_of(session, "Attention")
    assert not nodes_of(session, "Softmax")
    assert attention.inputs[1].shape[1] == {grouped_and_capped: 2, with_one_key_for_all_heads: 1}.get(
        spell, attention.output.shape[1]
    )
    w.check(y, backends=["CpuAcc"])


@pytest.mark.parametrize(
    ("spell", "reason"),
    [
        (lambda w: [w.MatMul(weights := w.Softmax(w.scores()), w.v), weights], "weights are also an output"),
        (lambda w: [w.attend(scores := w.scores()), scores], "scores from MatMul are also used elsewhere"),
        (lambda w: [w.MatMul(w.Softmax(w.scores(), axis=2), w.v)], "not along the last axis"),
        (lambda w: [w.attend(w.Relu(w.scores()))], "scores come from Relu"),
        (lambda w: [w.attend(w.Tanh(w.Add(w.scores(), w.floats(6))))], "capped after"),
        (lambda w: [w.attend(w.Add(w.Where(w.mask, w.scores(), f4(-2)), w.floats(6)))], "change again after a mask"),
        (lambda w: [w.MatMul(w.Mul(w.Softmax(w.scores()), w.floats(6)), w.v)], "weights go to Mul"),
    ],
)
def test_what_only_resembles_attention_is_left_with_a_reason(spell, reason):
    w = Spelling()
    (found,) = matches(w.check(*spell(w)).engine.programs[0].graph).values()
    assert reason in found


def moments(w, x, axis=-1):
    centre = w.ReduceMean(x, [axis])
    deviations = w.Sub(x, centre)
    return centre, deviations, w.Add(w.ReduceMean(w.Pow(deviations, f4([2])), [axis]), f4(0.1))


def divided(w, x, axis=-1):
    _, deviations, variance = moments(w, x, axis)
    return w.Div(deviations, w.Sqrt(variance))


def root_mean_square(w, x):
    return w.Mul(w.Div(f4(1), w.Sqrt(w.Add(w.ReduceMean(w.Mul(x, x), [-1]), f4(0.1)))), x)


def with_the_mean_folded(w, x):
    centre, _, variance = moments(w, x)
    factor = w.Mul(w.Pow(variance, f4(-0.5)), floats(w.rng, 6))
    return w.Add(w.Mul(x, factor), w.Sub(floats(w.rng, 6), w.Mul(centre, factor)))


def with_statistics_in_a_row(w, x):
    centre, _, variance = moments(w, x)
    factor = w.Reciprocal(w.Sqrt(w.Reshape(variance, [36])))
    offset = w.Sub(f4(0), w.Mul(factor, w.Reshape(centre, [36])))
    return w.Add(w.Mul(x, w.Reshape(factor, [6, 6, 1])), w.Reshape(offset, [6, 6, 1]))


def along_the_wrong_axis(w, x):
    return w.Div(x, w.Sqrt(w.ReduceMean(w.Mul(x, x), [-1], keepdims=0)))


def of_another_tensor(w, x):
    return w.Div(w.floats(6, 6, 6), w.Sqrt(moments(w, x)[2]))


@pytest.mark.parametrize(
    ("spell", "centred"),
    [
        *((divided, [True]), (lambda w, x: divided(w, x, 1), [True]), (root_mean_square, [False])),
        *((with_the_mean_folded, [True]), (with_statistics_in_a_row, [True])),
        *((along_the_wrong_axis, []), (of_another_tensor, [])),
    ],
)
def test_norms_are_found(spell, centred):
    w = Spelling()
    session = w.check(spell(w, w.floats(6, 6, 6)))
    assert [node.op.centred for node in nodes_of(session, "Norm")] == centred
    assert bool(nodes_of(session, "Reduce")) != bool(centred)


def test_heads_that_share_an_axis_with_a_free_batch_stay_one_kernel():
    model = parsed("""g (float[n, s, 16] x) => (float[n, s, 16] y) {
        keys = Transpose <perm = [0, 2, 1]> (x)
        scores = MatMul(x, keys)
        weights = Softmax(scores)
        y = MatMul(weights, x)
    }""")
    assert nodes_of(check(model, [floats(np.random.default_rng(0), 6, 5, 16)], ["CpuAcc"]), "Attention")
