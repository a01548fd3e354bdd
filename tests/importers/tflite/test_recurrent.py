import numpy as np
import pytest

import strop
from tests.importers.tflite.test_control import counting_loop
from tests.support.contract import assert_meets_contract
from tests.support.tflite_cases import HOST_BACKENDS, noise
from tests.support.tflite_writer import ModelWriter, invoke, litert

BATCH, FEATURES, UNITS, PROJECTED = 2, 5, 8, 6
FEATURE_SETS = ["plain", "coupled peephole", "normalized projected clipped", "coupled peephole normalized"]


def assert_keeps_state_like_litert(data, shape, dtype="float32", backend_lists=HOST_BACKENDS):
    interpreter, runs = litert(data), [noise(shape, dtype, seed) for seed in range(3)]
    expected = [invoke(interpreter, [x]) for x in runs]
    assert not np.array_equal(expected[0][0], invoke(interpreter, runs[:1])[0])
    for backends in backend_lists:
        with strop.Session(data, backends, threads=1) as session:
            for x, outputs in zip(runs, expected, strict=True):
                assert_meets_contract(session.run(x), outputs)
            session.reset_state()
            assert_meets_contract(session.run(runs[0]), expected[0])


class Weights:
    def __init__(self, model, format_):
        self.model, self.format, self.made = model, format_, 0

    def matrix(self, *shape, wide=False):
        self.made += 1
        if self.format == "float":
            return self.model.constant(noise(shape, seed=self.made) / 2)
        if wide and self.format == "int8":
            return self.model.constant(noise(shape, "int16", self.made), (2e-5 + self.made * 1e-7, 0))
        return self.model.constant(np.maximum(noise(shape, "int8", self.made), -127), (0.004 + self.made / 9000, 0))

    def bias(self, size):
        self.made += 1
        if self.format == "int8":
            return self.model.constant(noise((size,), "int32", self.made) * 40, (1e-4, 0))
        return self.model.constant(noise((size,), seed=self.made))


def lstm(operator, shape, format_, features, batch=BATCH, **options):
    model, integer = ModelWriter(), format_ == "int8"
    weights, gates = Weights(model, format_), ["coupled" not in features, True, True, True]
    outputs, hidden = PROJECTED if "projected" in features else UNITS, (0.0071, -9) if integer else None
    x = model.input(shape, "int8" if integer else "float32", (0.021, 5) if integer else None)
    inputs = [x, *(weights.matrix(UNITS, size) if g else None for size in (FEATURES, outputs) for g in gates)]
    inputs += [weights.matrix(UNITS, wide=True) if g and "peephole" in features else None for g in gates[:3]]
    inputs += [weights.bias(UNITS) if g else None for g in gates]
    inputs += [weights.matrix(outputs, UNITS), weights.bias(outputs)] if "projected" in features else [None, None]
    inputs.append(model.tensor((batch, outputs), "int8" if integer else "float32", hidden, variable=True))
    inputs.append(model.tensor((batch, UNITS), *(("int16", (2**-11, 0)) if integer else ()), variable=True))
    norms = weights if integer else Weights(model, "float")
    inputs += [norms.matrix(UNITS, wide=True) if g and "normalized" in features else None for g in gates]
    if integer:
        scalings = [(0.0003 + gate / 1e5, 0) for gate in range(4)] + [
            (0.0063, 7) if "projected" in features else hidden
        ]
        options["intermediates"] = [model.tensor((0,), "int16", scaling) for scaling in scalings]
    if "clipped" in features:
        options |= {"cell_clip": 0.7, "proj_clip": 0.4}
    return model.finish(model.op(operator, *inputs, quantization=hidden, fused_activation_function="TANH", **options))


@pytest.mark.parametrize("features", FEATURE_SETS)
@pytest.mark.parametrize("format_", ["float", "hybrid", "int8"])
def test_lstm_over_a_sequence(format_, features):
    time_major = "coupled" in features
    shape = (3, BATCH, FEATURES) if time_major else (BATCH, 3, FEATURES)
    options = {"time_major": time_major, "asymmetric_quantize_inputs": "peephole" in features}
    data = lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", shape, format_, features, **options)
    backend_lists = HOST_BACKENDS if features == FEATURE_SETS[-1] else [["CpuRef"]]
    assert_keeps_state_like_litert(data, shape, "int8" if format_ == "int8" else "float32", backend_lists)


@pytest.mark.parametrize("format_", ["float", "int8"])
def test_one_step_of_an_lstm(format_):
    data = lstm("LSTM", (BATCH, FEATURES), format_, "projected")
    assert_keeps_state_like_litert(data, (BATCH, FEATURES), "int8" if format_ == "int8" else "float32")


@pytest.mark.parametrize("features", ["peephole", "projected"])
def test_a_sequence_too_long_to_unroll(features):
    """It is also large enough to meet saturation and the rare ties."""
    shape = (600, 70, FEATURES)
    data = lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", shape, "int8", features, batch=600)
    assert_keeps_state_like_litert(data, shape, "int8", [["CpuAcc", "CpuRef"]])


@pytest.mark.parametrize("merged", [False, True])
def test_bidirectional_lstm(merged):
    model, shape = ModelWriter(), (3, BATCH, FEATURES) if merged else (BATCH, 3, FEATURES)
    weights, inputs = Weights(model, "float"), [model.input(shape)]
    for _ in range(2):
        inputs += [weights.matrix(UNITS, size) for size in (FEATURES, UNITS) for _ in range(4)]
        inputs += [None, None, None, *(weights.bias(UNITS) for _ in range(4)), None, None]
    inputs += [model.tensor((BATCH, UNITS), variable=True) for _ in range(4)] + [None] * 9
    outputs = [model.tensor() for _ in range(2 - merged)]
    options = {"merge_outputs": merged, "time_major": merged, "fused_activation_function": "TANH"}
    model.op("BIDIRECTIONAL_SEQUENCE_LSTM", *inputs, outputs=outputs, **options)
    assert_keeps_state_like_litert(model.finish(*outputs), shape, backend_lists=[["CpuRef"]])


@pytest.mark.parametrize("format_", ["float", "hybrid"])
@pytest.mark.parametrize("operator", ["RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"])
def test_rnn(operator, format_):
    model, shape = ModelWriter(), (BATCH, FEATURES) if operator == "RNN" else (BATCH, 4, FEATURES)
    weights = Weights(model, format_)
    inputs = model.input(shape), weights.matrix(UNITS, FEATURES), weights.matrix(UNITS, UNITS), weights.bias(UNITS)
    y = model.op(operator, *inputs, model.tensor((BATCH, UNITS), variable=True), fused_activation_function="RELU")
    assert_keeps_state_like_litert(model.finish(y), shape)


@pytest.mark.parametrize("format_", ["float", "hybrid", "int8"])
def test_svdf(format_):
    model, integer, memory = ModelWriter(), format_ == "int8", 3
    weights, dtype = Weights(model, format_), "int8" if integer else "float32"
    x = model.input((BATCH, FEATURES), dtype, (0.02, 5) if integer else None)
    state = model.tensor((BATCH, memory * UNITS * 2), *(("int16", (0.001, 0)) if integer else ()), variable=True)
    filters = weights.matrix(UNITS * 2, FEATURES), weights.matrix(UNITS * 2, memory, wide=True)
    options = {"rank": 2, "fused_activation_function": "RELU", "quantization": (0.03, -20) if integer else None}
    y = model.op("SVDF", x, *filters, weights.bias(UNITS), state, **options)
    assert_keeps_state_like_litert(model.finish(y), (BATCH, FEATURES), dtype)


@pytest.mark.parametrize("nested", [None, "branch", "loop", "after a cut"])
def test_resource_variables(nested):
    """A running sum that starts from assigned values, in the main graph, a branch or a loop."""
    model = ModelWriter()

    def handle(graph):
        return graph.op("VAR_HANDLE", dtype="resource", shared_name="total", container="")

    def accumulate(graph, x):
        variable = handle(graph)
        total = graph.op("ADD", graph.op("READ_VARIABLE", variable, dtype="float32", shape=(3,)), x, shape=(3,))
        graph.op("ASSIGN_VARIABLE", variable, total, outputs=[])
        return total

    start = model.subgraph()
    start.op("ASSIGN_VARIABLE", handle(start), [1.0, 2.0, 3.0], outputs=[])
    model.op("CALL_ONCE", outputs=[], init_subgraph_index=start.returns())
    x = model.input((3,))
    if nested == "loop":
        looped = counting_loop(model, model.constant(9), x, lambda body, _, y: body.op("ADD", y, accumulate(body, y)))
        y = model.op("ADD", looped, accumulate(model, x))
    elif nested == "after a cut":  # the first sum waits for a shape, and the second must not overtake it
        places = model.op("WHERE", model.op("EQUAL", x, x, dtype="bool"), dtype="int64")
        first = accumulate(model, model.op("GATHER_ND", x, places))
        y = model.op("SUB", first, accumulate(model, x))
    elif nested:
        branch = model.subgraph()
        index = branch.returns(accumulate(branch, branch.input((3,))))
        options = {"then_subgraph_index": index, "else_subgraph_index": index}
        y = model.op("IF", [True], x, dtype="float32", shape=(3,), **options)
    else:
        y = accumulate(model, x)
    assert_keeps_state_like_litert(model.finish(y), (3,))
