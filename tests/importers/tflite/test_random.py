"""Random operators: LiteRT's own sequence for a seed, and fresh numbers at every run."""

import pickle

import numpy as np
import pytest

import strop
from strop.ir.types import F64, TensorType
from strop.ops.builder import Builder
from strop.ops.interpreter import evaluate
from strop.ops.noise import Stream, random_numbers
from tests.support.contract import assert_meets_contract
from tests.support.tflite_cases import HOST_BACKENDS, Fed, noise, one_operator
from tests.support.tflite_writer import ModelWriter, invoke, litert

SOURCES = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")


def assert_draws_like_litert(data, *runs):
    for backends in HOST_BACKENDS:
        oracle = litert(data, reference=False)  # the reference kernels have no random operators
        with strop.Session(data, backends, threads=1) as session:
            for inputs in runs:
                assert_meets_contract(session.run(inputs), invoke(oracle, inputs))


@pytest.mark.parametrize("operator", SOURCES)
@pytest.mark.parametrize(("shape", "seeds"), [((3, 7), (5, 0)), ((), (0, 9)), ((2, 0), (1, 1)), ((900,), (-3, 2**40))])
def test_a_seed_gives_the_sequence_of_litert(operator, shape, seeds):
    data, _ = one_operator(operator, np.int32(shape), dtype="float32", seed=seeds[0], seed2=seeds[1])
    assert_draws_like_litert(data, [], [], [])


@pytest.mark.parametrize("operator", SOURCES)
def test_the_sequence_goes_on_for_another_shape(operator):
    data, _ = one_operator(operator, Fed(np.int32([2, 3])), dtype="float32", shape=(-1, -1), seed=4)
    assert_draws_like_litert(data, *([np.int32(shape)] for shape in ([2, 3], [5, 1], [2, 3])))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_multinomial(dtype):
    logits = noise((3, 6)) * 2
    logits[0, :3], logits[1] = (-np.inf, np.nan, -1e9), logits[1] + 1e4
    data, inputs = one_operator("MULTINOMIAL", Fed(logits), np.int32(51), dtype=dtype, seed=7, seed2=8)
    assert_draws_like_litert(data, inputs, inputs, inputs)


def test_without_a_seed_no_two_layers_runs_or_sessions_agree():
    model = ModelWriter()
    shape = model.constant([64])
    data = model.finish(*(model.op("RANDOM_UNIFORM", shape, dtype="float32") for _ in range(2)))
    sessions = [strop.Session(data) for _ in range(2)]
    assert len({array.tobytes() for session in sessions * 2 for array in session.run([])}) == 8


def test_a_loop_draws_in_every_iteration_of_every_run():
    """It keeps the greatest draw until that passes 0.99, so its inputs are constant and often stay as they are."""
    model = ModelWriter()
    condition, body = model.subgraph(), model.subgraph()
    condition.returns(condition.op("LESS", condition.input((1,)), [0.99], dtype="bool"))
    body.returns(body.op("MAXIMUM", body.input((1,)), body.op("RANDOM_UNIFORM", [1], dtype="float32", seed=3)))
    data = model.finish(model.op("WHILE", [0.0], shape=(1,), cond_subgraph_index=1, body_subgraph_index=2))
    oracle = litert(one_operator("RANDOM_UNIFORM", np.int32([1]), dtype="float32", seed=3)[0], reference=False)
    draws = [invoke(oracle, []) for _ in range(1000)]
    expected = [outputs for outputs in draws if outputs[0] >= 0.99]
    with strop.Session(data) as session:
        for outputs in expected[:3]:
            assert_meets_contract(session.run([]), outputs)


def test_each_session_of_a_network_starts_the_sequence():
    network = strop.Network()
    network.output(network.add("RANDOM_STANDARD_NORMAL", [8], seed=2))
    first, second = (strop.Session(network).run([]) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_a_pickled_operator_goes_on_from_its_place():
    b = Builder()
    graph = b.finish([random_numbers(b, TensorType(F64, (20_001,)), True, Stream(1))])
    (before,) = evaluate(graph, [])
    copy = pickle.loads(pickle.dumps(graph))
    (after,) = evaluate(graph, [])
    np.testing.assert_array_equal(evaluate(copy, [])[0], after)
    assert abs(np.corrcoef(before, after)[0, 1]) < 0.03
    np.testing.assert_allclose([after.mean(), after.std()], [0, 1], atol=0.03)
