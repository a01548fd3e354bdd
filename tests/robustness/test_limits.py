"""Past a limit a model is refused before anything is expanded, and exhaustion is an Error too."""

import struct

import numpy as np
import onnx
import pytest

import strop
from strop.ir import verify
from strop.ir.graph import Graph, Node, Value
from strop.ir.types import F32, TensorType
from strop.ops.arithmetic import Neg
from strop.runtime.reference import Interpreter
from tests.support.onnx_models import OnnxWriter, parsed
from tests.support.tflite_writer import ModelWriter

ONE = np.ones(1, F32)


def negation(shape):
    model = ModelWriter()
    return model.finish(model.op("NEG", model.input(shape)))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1,) * 17, "rank 17; the limit is 16"),
        ((1,) * 100, "rank 100; the limit is 16"),
        ((2**16, 2**15), "more than 2147483647 elements"),
        ((2**31 - 1,) * 4, "more than 2147483647 elements"),
        ((0, 2**30, 2**30, 2**30), "more than 2147483647 elements"),
    ],
)
def test_a_tensor_past_the_limits(shape, message):
    for model in (negation(shape), parsed(f"g (float{list(shape)} x) => (float[] y) {{ y = Neg(x) }}")):
        with pytest.raises(strop.Error, match=message):
            strop.Session(model)


def test_the_highest_rank_runs(backends):
    x = np.arange(256, dtype=F32).reshape((1, 2) * 8)
    np.testing.assert_array_equal(strop.Session(negation(x.shape), backends).run(x)[0], -x)


def test_too_many_onnx_nodes():
    node = onnx.ModelProto(graph=onnx.GraphProto(node=[onnx.NodeProto()])).SerializeToString()
    model = parsed("g (float[1] x) => (float[1] y) { y = Neg(x) }") + node * verify.MAX_LAYERS  # messages merge
    with pytest.raises(strop.Error, match="more than 200000 operators"):
        strop.Session(model)


def test_too_many_tflite_operators():
    model = ModelWriter()
    x = model.input((1,))
    data = model.finish([x := model.op("NEG", x) for _ in range(77)][-1])
    lengthened = data.replace(struct.pack("<I", 77), struct.pack("<I", verify.MAX_LAYERS + 1))
    with pytest.raises(strop.Error, match="more than 200000 operators"):
        strop.Session(lengthened + bytes(4 * verify.MAX_LAYERS))


def nested_functions(depth, calls):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    body = "y = local.F{0}(x)" if calls == 1 else "t = local.F{0}(x)  y = local.F{0}(t)"
    functions = [f"{header} F{i} (x) => (y) {{ {body.format(i + 1)} }}" for i in range(1, depth)]
    last = f"{header} F{depth} (x) => (y) {{ y = Neg(x) }}"
    return parsed("\n".join(["g (float[1] x) => (float[1] y) { y = local.F1(x) }", *functions, last]))


def nested_branches(depth, calls):
    model = ModelWriter()
    graphs = [model, *(model.subgraph() for _ in range(depth))]
    for graph, inner in zip(graphs, [*graphs[1:], None], strict=True):
        x = graph.input((1,))
        if inner is None:
            x = graph.op("NEG", x)
        else:
            other = inner if calls == 2 else graphs[-1]
            branches = {"then_subgraph_index": inner.index, "else_subgraph_index": other.index}
            x = graph.op("IF", np.array([True]), x, dtype="float32", shape=(1,), **branches)
        graph.returns(x)
    return model.finish(*model.graph.outputs)


@pytest.mark.parametrize("nested", [nested_functions, nested_branches])
def test_nesting(nested):
    assert strop.Session(nested(verify.MAX_NESTING, 1)).run(ONE)[0] == -1
    for depth in (verify.MAX_NESTING + 1, 1200):
        with pytest.raises(strop.Error, match="nested over 24 deep"):
            strop.Session(nested(depth, 1))
    with pytest.raises(strop.Error, match="more than 200000 operators"):
        strop.Session(nested(verify.MAX_NESTING, 2))


@pytest.mark.parametrize("step", ["Neg(a)", "Unique(a)"])
def test_an_endless_loop_is_stopped(monkeypatch, step):
    monkeypatch.setattr("strop.ops.subprograms.MAX_ITERATIONS", 50)
    body = f"b (int64 i, bool c, float[1] a) => (bool go, float[1] z) {{ go = Equal(a, a)  z = {step} }}"
    model = parsed(f'g (float[1] x) => (float[1] y) <bool yes = {{1}}> {{ y = Loop("", yes, x) <body = {body}> }}')
    with pytest.raises(strop.Error, match="has not ended after"):
        strop.Session(model).run(ONE)


@pytest.mark.parametrize(("error", "message"), [(MemoryError, "out of memory"), (RecursionError, "too deeply")])
def test_exhaustion_is_an_error_and_the_session_survives_it(error, message, monkeypatch):
    def exhausted(*_):
        raise error

    session = strop.Session(negation((1,)), "CpuRef")
    with monkeypatch.context() as patch:
        patch.setattr(Neg, "evaluate", exhausted)
        for run in (session.run, lambda x: session.run_async(x).result()):
            with pytest.raises(strop.Error, match=message):
                run(ONE)
        patch.setattr(Neg, "infer", exhausted)
        with pytest.raises(strop.Error, match=message):
            strop.Session(negation((1,)))
    assert session.run(ONE)[0] == -1


def test_a_result_of_the_wrong_size_never_reaches_a_kernel(monkeypatch):
    w = OnnxWriter()
    model = w.model(w.Neg(w.Det(w.input(np.ones((900, 2, 2), F32)))))
    monkeypatch.setattr(Interpreter, "run", lambda self, inputs, sizes: [ONE])
    with pytest.raises(strop.Error, match=r"CpuRef gave float32\[1\] in place of float32\[900\]"):
        strop.Session(model).run(w.arrays)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x, y: [Node(Neg(), (y,), (y,))], "nothing before it computes"),
        (lambda x, y: [Node(Neg(), (x,), (y,))] * 2, "already defined"),
        (lambda x, y: [Node(Neg(), (x,), (Value(TensorType(F32, (9,))),))], "wrong type"),
        (lambda x, y: [Node(Neg(), (Value(x.type, ONE),), (y,))], r"is not float32\[3\]"),
        (lambda x, y: [], "nothing computes one of the outputs"),
    ],
)
def test_the_verifier(fault, message):
    x, y = (Value(TensorType(F32, (3,))) for _ in "xy")
    with pytest.raises(strop.Error, match=message):
        verify.verify(Graph([x], [y], fault(x, y)))
