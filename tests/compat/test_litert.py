"""The same scripts on LiteRT's reference kernels and on ours."""

import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import interpreter as real

import strop
from strop.compat import litert
from tests.support.contract import assert_meets_contract, random_array
from tests.support.tflite_cases import noise
from tests.support.tflite_writer import ModelWriter, invoke, run_litert


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list | tuple):
        assert (type(ours), len(ours)) == (type(theirs), len(theirs))
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, np.ndarray):
        assert_meets_contract([ours], [theirs])
    else:
        assert ours == theirs


def on_both(script, data, **keywords):
    """`script` takes an interpreter and yields what it sees."""
    results = []
    for module in (litert, real):
        resolver = module.OpResolverType.BUILTIN_REF
        interpreter = module.Interpreter(model_content=data, experimental_op_resolver_type=resolver, **keywords)
        results.append(list(script(interpreter)))
    assert results[1]
    assert_same(*results)


def raised(call, *arguments, **keywords):
    """The class of what a call raises, and the first words of its message."""
    with pytest.raises((ValueError, RuntimeError)) as caught:
        call(*arguments, **keywords)
    return isinstance(caught.value, ValueError), str(caught.value)[:20]


def convolution():
    random, model = np.random.default_rng(0), ModelWriter()
    x = model.input((-1, 5, 5, 2), "int8", (0.05, -3), name="image")
    weights = model.constant(random_array(random, "int8", (3, 3, 3, 2)), ([0.01, 0.02, 0.03], 0, 0))
    bias = model.constant(np.int32([5, -9, 70]), ([0.0005, 0.001, 0.0015], 0, 0))
    y = model.op("CONV_2D", x, weights, bias, quantization=(0.3, 4), shape=(-1, 3, 3, 3), padding="VALID")
    real_y = model.op("DEQUANTIZE", y, dtype="float32", shape=(-1, 3, 3, 3), name="real")
    model.signature("serving_default", {"pixels": x}, {"values": real_y})
    return model.finish(real_y)


def image(*shape):
    return random_array(np.random.default_rng(sum(shape)), "int8", shape)


def usual(interpreter):
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    yield inputs, outputs, interpreter.get_signature_list()
    for seed in range(2):
        for detail in inputs:
            data = random_array(np.random.default_rng(seed), detail["dtype"], detail["shape"])
            interpreter.set_tensor(detail["index"], data)
        interpreter.invoke()
        yield [interpreter.get_tensor(detail["index"]) for detail in outputs]


def test_the_usual_script():
    on_both(usual, convolution(), num_threads=2)


@pytest.mark.parametrize("name", ["micro_speech_i8.tflite", "mnist_lstm_f32.tflite"])
def test_the_usual_script_on_real_models(models, name):
    on_both(usual, (models / name).read_bytes())


def test_output_shapes_that_the_file_leaves_out(models):
    path = str(models / "ssd_mobilenet_v1_u8.tflite")
    both = litert.Interpreter(path, backends=["CpuRef"]), real.Interpreter(path)
    assert_same(*(interpreter.get_output_details() for interpreter in both))
    for interpreter in both:
        interpreter.allocate_tensors()
    assert_same(*(interpreter.get_output_details() for interpreter in both))


def test_views_of_memory():
    def script(interpreter):
        interpreter.allocate_tensors()
        source, result = interpreter.tensor(0), interpreter.tensor(4)
        for value in (3, -50):
            source()[0].fill(value)
            interpreter.invoke()
            yield result().copy(), interpreter.get_tensor(0), interpreter.get_tensor(4)
        interpreter.get_tensor(4)[...] = 0
        yield result().copy()

    on_both(script, convolution())


def test_resizing():
    def script(interpreter):
        for shape, strict in (((3, 5, 5, 2), True), ((1, 7, 4, 2), False)):
            interpreter.resize_tensor_input(0, shape, strict=strict)
            yield interpreter.get_input_details(), raised(interpreter.invoke)
            interpreter.allocate_tensors()
            yield interpreter.get_output_details()
            interpreter.set_tensor(0, image(*shape))
            interpreter.invoke()
            yield interpreter.get_tensor(4)

    on_both(script, convolution())


def test_every_tensor():
    def script(interpreter):
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, image(1, 5, 5, 2))
        interpreter.invoke()
        yield interpreter.get_tensor_details()[:5], [interpreter.get_tensor(index) for index in range(5)]

    on_both(script, convolution(), experimental_preserve_all_tensors=True)


def test_operator_details():
    def script(interpreter):
        yield interpreter._get_ops_details(), interpreter._get_tensor_details(1, 0)
        yield interpreter._get_full_signature_list()

    on_both(script, convolution())
    results = [usual(m.InterpreterWithCustomOps([], model_content=convolution())) for m in (litert, real)]
    assert_same(*(list(result)[-1] for result in results))


def test_imports_find_the_drop_in(tmp_path):
    (tmp_path / "app.py").write_text(
        "import tflite_runtime.interpreter as a, ai_edge_litert.schema_py_generated\n"
        "from ai_edge_litert.interpreter import Interpreter\n"
        "print(a.Interpreter is Interpreter, Interpreter.__module__)"
    )
    command = [sys.executable, "-m", "strop.compat.litert", "-m", "app"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).startswith("True strop.")


def test_mistakes():
    def script(interpreter):
        good = image(1, 5, 5, 2)
        yield raised(interpreter.set_tensor, 0, good), raised(interpreter.get_tensor, 4)
        yield raised(interpreter.resize_tensor_input, 0, [1, 6, 5, 2], strict=True)
        interpreter.allocate_tensors()
        yield [
            raised(interpreter.set_tensor, 0, bad) for bad in (good.astype("f"), good[0], good[:, 1:], good.tolist())
        ]
        yield raised(interpreter.get_tensor, 99), raised(interpreter.get_signature_runner, "other")
        runner = interpreter.get_signature_runner()
        yield raised(runner), raised(runner, image=good)

    on_both(script, convolution())
    for module in (litert, real):
        for keywords in ({}, {"model_path": "missing.tflite"}, {"model_content": b"0123456789"}):
            assert raised(module.Interpreter, **keywords)[0]


def test_a_refusal_is_also_strops():
    with pytest.raises(strop.Error, match="must be specified"):
        litert.Interpreter()


def test_signature_runners():
    def script(interpreter):
        runner = interpreter.get_signature_runner()
        yield runner.get_input_details(), runner.get_output_details()
        yield [runner(pixels=image(batch, 5, 5, 2)) for batch in (1, 2, 1)]

    on_both(script, convolution())


def test_signatures_share_their_resources():
    model = ModelWriter()

    def handle(graph):
        return graph.op("VAR_HANDLE", outputs=[graph.tensor((), "resource")], container="", shared_name="kept")[0]

    x = model.input((2,))
    model.op("ASSIGN_VARIABLE", handle(model), x, outputs=[])
    model.signature("store", {"x": x}, {"echo": (echo := model.op("NEG", x, shape=(2,)))})
    other = model.subgraph()
    y = other.input((2,))
    total = other.op("ADD", other.op("READ_VARIABLE", handle(other), dtype="float32", shape=(2,)), y, shape=(2,))
    other.returns(total)
    other.signature("add", {"y": y}, {"total": total})

    def script(interpreter):
        store, add = (interpreter.get_signature_runner(key) for key in ("store", "add"))
        yield interpreter.get_signature_list(), interpreter.num_subgraphs()
        for value in (1, 5):
            yield store(x=np.float32([value, 2])), add(y=np.float32([10, 20]))

    on_both(script, model.finish(echo))


def test_state_lasts_until_it_is_reset():
    model, identity = ModelWriter(), np.eye(2, dtype=np.float32)
    x, state = model.input((1, 2)), model.tensor((1, 2), variable=True)
    data = model.finish(y := model.op("RNN", x, identity, identity, np.zeros(2, np.float32), state, shape=(1, 2)))

    def script(interpreter):
        interpreter.allocate_tensors()
        preset = lambda: interpreter.set_tensor(state, np.float32([[7, 8]]))  # noqa: E731
        for before in (list, interpreter.allocate_tensors, interpreter.reset_all_variables, preset):
            before()
            interpreter.set_tensor(x, np.float32([[1, 2]]))
            interpreter.invoke()
            yield interpreter.get_tensor(y), interpreter.get_tensor(state)

    on_both(script, data)


def test_an_output_whose_shape_depends_on_values():
    model = ModelWriter()
    data = model.finish(found := model.op("WHERE", model.input((3,), "bool"), dtype="int64"))

    def script(interpreter):
        interpreter.allocate_tensors()
        for mask in ([True, False, True], [False, True, False]):
            interpreter.set_tensor(0, np.array(mask))
            interpreter.invoke()
            yield interpreter.get_tensor(found), interpreter.get_output_details()[0]["shape"]

    on_both(script, data)


def test_arm_nns_delegate_chooses_backends_and_tunes(tmp_path, caplog):
    options = {"backends": "CpuAcc", "gpu-tuning-level": 1, "gpu-tuning-file": tmp_path / "t.json", "odd": "1"}
    delegate = litert.load_delegate("/usr/lib/libarmnnDelegate.so.29", options | {"logging-severity": "info"})
    model = ModelWriter()
    data = model.finish(model.op("NEG", model.input((4,)), shape=(4,)))
    ours = list(usual(litert.Interpreter(model_content=data, experimental_delegates=[delegate])))
    assert_same(ours, list(usual(real.Interpreter(model_content=data))))
    assert (tmp_path / "t.json").exists()
    assert caplog.messages == ["the delegate's option odd has no effect in Strop"]
    with pytest.raises(ValueError, match="Failed to load delegate from libedgetpu"):
        litert.experimental.load_delegate("libedgetpu.so.1")
    with pytest.raises(RuntimeError, match="unknown backend 'Npu'"):
        litert.Interpreter(model_content=data, backends=["Npu"]).allocate_tensors()


def test_resizing_compiles_once_for_the_axes_that_change():
    model = ModelWriter()
    data = model.finish(model.op("CONV_2D", model.input((1, 6, 5, 2)), noise((3, 3, 3, 2)), noise((3,))))
    interpreter = litert.Interpreter(model_content=data)
    for shape in [(1, 6, 5, 2), (1, 9, 4, 2), (1, 6, 5, 2), (1, 3, 20, 2)]:
        assert_meets_contract(invoke(interpreter, [noise(shape)]), run_litert(data, [noise(shape)]))
    regions = interpreter._runners[0]._session.engine.regions
    assert [len(region.data.signature.dims) for region in regions] == [0, 2]
