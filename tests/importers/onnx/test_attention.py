"""ONNX Runtime's attention, rotary and embedding operators, against ONNX Runtime."""

import numpy as np
import pytest

import strop
from tests.support.contract import assert_meets_contract
from tests.support.onnx_models import OnnxWriter, floats, nodes_of, oracle, parsed

OURS = {"domain": "com.microsoft"}
GENERATED = ("CpuAcc", "CpuRef")
PADDING = np.int32([[1, 1, 1, 1, 1], [0, 1, 1, 0, 0]])
MASKS = [None, np.int32([5, 3]), np.int32([5, 3, 0, 1]), PADDING, np.int32([np.tri(5)[2:], np.tri(5)[:3]])]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fed(w, array):
    return None if array is None else w.input(array)


def angles(rng, *shape):
    turns = floats(rng, *shape)
    return np.cos(turns), np.sin(turns)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_attention_with_a_past(rng, mask, unidirectional):
    w = OnnxWriter()
    x, past = w.input(floats(rng, 2, 3, 8)), w.input(floats(rng, 2, 2, 2, 2, 4))
    inputs = (x, floats(rng, 8, 24), floats(rng, 24), fed(w, mask), past)
    outputs = w.Attention(*inputs, num_heads=2, unidirectional=unidirectional, outputs=2, **OURS)
    assert len(nodes_of(w.check(*outputs), "Attention")) == 1


def test_attention_with_a_bias_and_narrower_values(rng):
    w = OnnxWriter()
    inputs = (w.input(floats(rng, 2, 5, 8)), floats(rng, 8, 22), floats(rng, 22), w.input(PADDING), None)
    settings = {"num_heads": 2, "qkv_hidden_sizes": [8, 8, 6], "scale": 0.3, "mask_filter_value": -2.0}
    w.check(w.Attention(*inputs, w.input(floats(rng, 1, 2, 5, 5)), **settings, **OURS), backends=GENERATED)


@pytest.mark.parametrize("scales", [(), (24,)])
def test_attention_with_a_projection_of_bytes(rng, scales):
    w = OnnxWriter()
    x, weights = w.input(rng.integers(0, 256, (2, 5, 8), np.uint8)), rng.integers(0, 256, (8, 24), np.uint8)
    scaling = (np.float32(0.01), rng.uniform(0.005, 0.01, scales).astype("f4"))
    zero_points = (w.input(np.array(120, "u1")), rng.integers(100, 140, scales, np.uint8))
    w.check(w.QAttention(x, weights, floats(rng, 24), *scaling, w.input(PADDING), *zero_points, num_heads=2, **OURS))


@pytest.mark.parametrize("mask", [MASKS[0], MASKS[1], *MASKS[3:]])
@pytest.mark.parametrize(("past", "unidirectional"), [(0, 0), (2, 0), (2, 1)])
def test_multi_head_attention(rng, mask, past, unidirectional):
    w = OnnxWriter()
    q, k, v = (w.input(floats(rng, 2, count, 8)) for count in (3, 5 - past, 5 - past))
    cache = [w.input(floats(rng, 2, 2, past, 4)) for _ in range(2 if past else 0)]
    inputs = (q, k, v, floats(rng, 24), fed(w, mask), w.input(floats(rng, 2, 1, 3, 5)), *cache)
    w.check(*w.MultiHeadAttention(*inputs, num_heads=2, unidirectional=unidirectional, outputs=3, **OURS))


def test_cross_attention_to_keys_from_a_cache(rng):
    w = OnnxWriter()
    inputs = (w.input(floats(rng, *shape)) for shape in ((2, 1, 8), (2, 2, 7, 4), (2, 2, 7, 4)))
    w.check(w.MultiHeadAttention(*inputs, floats(rng, 24), num_heads=2, **OURS), backends=GENERATED)


def grouped(rng, count, past, lasts, total, packed=False, extras=(), **settings):
    """A GroupQueryAttention with four heads in two groups. `extras` are its inputs after the rotary tables."""
    w = OnnxWriter()
    widths = (128, 0, 0) if packed else (64, 32, 32)
    new = [w.input(floats(rng, 2, count, width)) if width else None for width in widths]
    cache = [w.input(floats(rng, 2, 2, past, 16)) for _ in range(2)]
    tables = angles(rng, 12, 8) if settings.get("do_rotary") else (None, None)
    inputs = (*new, *cache, w.input(np.int32(lasts)), np.int32(total), *tables, *(fed(w, x) for x in extras))
    return w, w.GroupQueryAttention(*inputs, num_heads=4, kv_num_heads=2, outputs=3, **settings, **OURS)


@pytest.mark.parametrize(("count", "past", "lasts", "total"), [(5, 0, [4, 4], 5), (1, 6, [6, 3], 7)])
@pytest.mark.parametrize(
    "settings",
    [
        {"packed": True, "do_rotary": 1, "scale": 0.1},
        {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3},
        {"softcap": 0.5, "smooth_softmax": 1},
        {"causal": 0},
    ],
    ids=str,
)
def test_grouped_query_attention(rng, count, past, lasts, total, settings):
    w, outputs = grouped(rng, count, past, lasts, total, **settings)
    w.check(*outputs)


def test_grouped_query_attention_is_generated(rng, backends):
    w, outputs = grouped(rng, 1, 6, [6, 3], 7, packed=True, do_rotary=1)
    session = w.check(*outputs, backends=backends)
    assert {step.backend for step in session.steps} == {backends[0]}


def test_grouped_query_attention_with_positions_a_bias_and_sinks(rng):
    extras = (np.int64([range(3, 8)] * 2), floats(rng, 2, 1, 5, 5), floats(rng, 4))
    w, outputs = grouped(rng, 5, 0, [4, 4], 5, extras=extras, do_rotary=1)
    w.check(*outputs)


def test_a_prompt_may_be_padded_on_the_right_and_a_cache_may_have_room_to_spare(rng):
    w, outputs = grouped(rng, 5, 9, [4, 2], 5, do_rotary=1)
    model = w.model(*outputs)
    got, want = strop.Session(model, GENERATED).run(w.arrays), oracle(model)(w.arrays)
    assert [x.shape for x in got] == [x.shape for x in want]
    assert_meets_contract(*([x[0] for x in results] + [x[1, ..., :3, :] for x in results] for results in (got, want)))


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
def test_a_length_beyond_the_cache_is_refused(rng, backend):
    w, outputs = grouped(rng, 1, 6, [6, 7], 7)
    with pytest.raises(strop.Error, match="check the"):
        strop.Session(w.model(*outputs), [backend]).run(w.arrays)


@pytest.mark.parametrize("shape", [(2, 3, 16), (2, 2, 3, 8)])
@pytest.mark.parametrize("positions", [np.int64([4]), np.int64([[0, 5, 2], [1, 1, 7]])])
@pytest.mark.parametrize("settings", [{}, {"interleaved": 1}, {"rotary_embedding_dim": 4, "num_heads": 2}], ids=str)
def test_rotary_embedding(rng, shape, positions, settings):
    w, tables = OnnxWriter(), angles(rng, 9, settings.get("rotary_embedding_dim", 8) // 2)
    w.check(w.RotaryEmbedding(w.input(floats(rng, *shape)), w.input(positions), *tables, **settings, **OURS))


@pytest.mark.parametrize("plain", [False, True])
def test_embeddings_with_a_norm(rng, plain):
    w = OnnxWriter()
    ids, kinds, positions = (w.input(rng.integers(0, 2, (2, 5), np.int32)) for _ in range(3))
    words, places, segments, gain, shift = floats(rng, 9, 8), floats(rng, 6, 8), floats(rng, 2, 8), *floats(rng, 2, 8)
    inputs = (ids, None, words, places, None, gain, shift)
    inputs = inputs if plain else (ids, kinds, words, places, segments, gain, shift, w.input(PADDING), positions)
    w.check(*w.EmbedLayerNormalization(*inputs, outputs=3, **OURS), dtypes=["f4", "i4", "f4"], backends=GENERATED)


def test_quantised_embeddings_with_a_norm(rng):
    w = OnnxWriter()
    ids, kinds = (w.input(rng.integers(0, 2, (2, 5), np.int32)) for _ in range(2))
    stored = [rng.integers(0, 256, shape, np.uint8) for shape in ((9, 8), (6, 8), (2, 8), 8, 8)]
    scaling = (*rng.uniform(0.01, 0.02, 5).astype("f4"), *rng.integers(100, 140, 5, np.uint8))
    outputs = w.QEmbedLayerNormalization(ids, kinds, *stored, w.input(PADDING), *scaling, outputs=2, **OURS)
    w.check(*outputs, dtypes=["f4", "i4"])


@pytest.mark.parametrize("layout", [0, 1])
def test_rotary_embedding_in_time_height_and_width(rng, layout):
    w, settings = OnnxWriter(), {"mrope_section": [5, 2, 1], "mrope_layout": layout, "num_heads": 2, "scale": 0.5}
    x, positions = w.input(floats(rng, 2, 3, 32)), w.input(rng.integers(0, 9, (3, 2, 3)))
    w.check(w.MRotaryEmbedding(x, positions, *angles(rng, 9, 8), **settings, **OURS))


def test_a_gated_norm_and_a_gated_sum(rng):
    w = OnnxWriter()
    x, gate, gain = w.input(floats(rng, 2, 3, 8)), w.input(floats(rng, 2, 3, 8)), floats(rng, 4)
    norms = (w.GatedRMSNorm(x, gain, gate, activation=name, **OURS) for name in ("silu", "sigmoid"))
    w.check(*norms, w.GatedAdd(x, gate, w.input(floats(rng, 2, 3, 1)), **OURS))


@pytest.mark.parametrize("room", [3, 5])
def test_a_sliding_cache_over_many_steps(rng, room):
    model = parsed("""g (float[1, n, 64] x, float[1, 1, room, 16] old_k, float[1, 1, room, 16] old_v, int32[1] last,
        int32 total) => (float[1, n, 32] y, float[1, 1, room, 16] k, float[1, 1, room, 16] v) {
        y, k, v = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1, local_window_size = 3,
            sliding_window_cache = 1> (x, "", "", old_k, old_v, last, total)
    }""")
    session, expected = strop.Session(model, GENERATED), oracle(model)
    ours = theirs = [np.zeros((1, 1, room, 16), "f4")] * 2
    for count, total in ((2, 2), (1, 3), (7, 10), (1, 11), (1, 12), (1, 13), (2, 15)):
        x, lengths = floats(rng, 1, count, 64), [np.int32([total - 1]), np.array(total, "i4")]
        (got, *ours), (want, *theirs) = session.run([x, *ours, *lengths]), expected([x, *theirs, *lengths])
        kept = np.s_[..., : min(total, 3), :]
        assert_meets_contract([got, *(cache[kept] for cache in ours)], [want, *(cache[kept] for cache in theirs)])
