"""What Debian's Arm NN lacks, or gets wrong, and so cannot judge."""

import json

import numpy as np
import onnx.parser
import pytest

import strop
from strop.compat import pyarmnn as ann
from tests.compat.scripts.layers import NHWC, Case

Tuned = ann.IGpuAccTunedParameters
X = np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1)


def info(*shape, kind=ann.DataType_Float32):
    return ann.TensorInfo(ann.TensorShape(shape), kind)


def chain(network, *steps):
    """Connects each (layer, output info) to the next, and the last to output 0."""
    layers = [layer for layer, _ in steps] + [network.AddOutputLayer(0, "output")]
    for (layer, result), reader in zip(steps, layers[1:], strict=True):
        layer.GetOutputSlot(0).SetTensorInfo(result)
        layer.GetOutputSlot(0).Connect(reader.GetInputSlot(0))
    return network


def doubling():
    """A 1x1 convolution that doubles, and a square root."""
    network, descriptor = ann.INetwork(), ann.Convolution2dDescriptor()
    descriptor.m_StrideX = descriptor.m_StrideY = 1
    descriptor.m_DataLayout = ann.DataLayout_NHWC
    weights = np.float32([2])
    layers = [
        network.AddInputLayer(0, "input"),
        network.AddConvolution2dLayer(descriptor, ann.ConstTensor(info(1, 1, 1, 1), weights), name="double"),
        network.AddElementwiseUnaryLayer(ann.ElementwiseUnaryDescriptor(ann.UnaryOperation_Sqrt), "root"),
    ]
    weights[0], descriptor.m_StrideX = 99, 99  # the network has its own copies
    return chain(network, *((layer, info(1, 4, 4, 1)) for layer in layers)), layers


class Loaded:
    def __init__(self, network, backends=("CpuRef",), options=None, **creation):
        self.runtime = ann.IRuntime(ann.CreationOptions(**creation))
        optimized, self.warnings = ann.Optimize(network, backends, self.runtime.GetDeviceSpec(), options)
        self.id, _ = self.runtime.LoadNetwork(optimized)

    def run(self, array):
        inputs = ann.make_input_tensors([(0, self.runtime.GetInputTensorInfo(self.id, 0))], [array])
        outputs = ann.make_output_tensors([(0, self.runtime.GetOutputTensorInfo(self.id, 0))])
        self.runtime.EnqueueWorkload(self.id, inputs, outputs)
        return ann.workload_tensors_to_ndarray(outputs)[0]


def test_profiling_data():
    loaded = Loaded(doubling()[0], ["CpuAcc"])
    profiler = loaded.runtime.GetProfiler(loaded.id)
    with pytest.raises(RuntimeError, match="call EnableProfiling"):
        ann.get_profiling_data(profiler)
    profiler.EnableProfiling(True)
    for _ in range(3):
        np.testing.assert_allclose(loaded.run(X), np.sqrt(2 * X), rtol=1e-6)
    whole, workloads = ann.get_profiling_data(profiler)
    assert (whole["time_unit"], len(whole["execution_time"])) == ("us", 3)
    (convolution,) = (data for key, data in workloads.items() if "double" in key)
    assert (convolution["backend"], len(convolution["execution_time"])) == ("CpuAcc", 3)
    assert all(json.dumps(key) in profiler.as_json() for key in workloads)


def test_external_profiling(tmp_path):
    options = ann.ExternalProfilingOptions(True, True, str(tmp_path / "capture.bin"), m_FileOnly=True)
    loaded = Loaded(doubling()[0], m_ProfilingOptions=options)
    loaded.run(X)
    del loaded
    assert b"double" in (tmp_path / "capture.bin").read_bytes()


def test_debug_layers_print_or_call_back(capsys):
    network, layers = doubling()
    loaded, seen = Loaded(network, ["CpuAcc"], ann.OptimizerOptions(False, True)), []
    loaded.run(X)
    printed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(line["layerGuid"], line["layerName"]) for line in printed] == [(x.GetGuid(), x.GetName()) for x in layers]
    loaded.runtime.RegisterDebugCallback(loaded.id, lambda *call: seen.append(call))
    loaded.run(X)
    assert [call[:2] for call in seen] == [(layer.GetGuid(), 0) for layer in layers]
    np.testing.assert_array_equal(seen[1][2].get_memory_area(), 2 * X)
    assert not capsys.readouterr().out


def test_dot(tmp_path):
    optimized, _ = ann.Optimize(doubling()[0], ["CpuRef"], ann.IRuntime(ann.CreationOptions()).GetDeviceSpec())
    optimized.SerializeToDot(str(tmp_path / "graph.dot"))
    assert (
        "LayerName : root\\lLayerType : ElementwiseUnary\\lBackendID : CpuRef" in (tmp_path / "graph.dot").read_text()
    )


@pytest.fixture
def sessions(monkeypatch):
    """The keywords of each Session that is made, and its tuning."""
    made, original = [], strop.Session.__init__

    def recording(self, model, **keywords):
        original(self, model, **keywords)
        made.append(keywords | {"tuning": self.tuning})

    monkeypatch.setattr(strop.Session, "__init__", recording)
    return made


def test_backend_options(tmp_path, sessions, caplog):
    cpu = ann.BackendOptions(ann.BackendId("CpuAcc"))
    for pair in (("FastMathEnabled", True), ("NumberOfThreads", 1), ("SaveCachedNetwork", True), ("Odd", 1)):
        cpu.AddOption(ann.BackendOption(*pair))
    cpu.AddOption(ann.BackendOption("CachedNetworkFilePath", str(tmp_path / "kernels")))
    unasked = ann.BackendOptions("GpuAcc", {"NumberOfThreads": 7})
    Loaded(doubling()[0], ["CpuAcc"], ann.OptimizerOptions(False, False, False, 1, False, [cpu, unasked]))
    assert (sessions[0]["fast_math"], sessions[0]["threads"], len(cpu), cpu[3].GetName()) == (True, 1, 5, "Odd")
    assert (tmp_path / "kernels").stat().st_size > 100
    assert caplog.messages == ["the backend option Odd=1 has no effect in Strop"]


def test_tuning_by_backend_options(tmp_path, sessions, caplog):
    def load(level):
        options = {"TuningLevel": level, "TuningFile": str(tmp_path / "t.json"), "KernelProfilingEnabled": True}
        return Loaded(doubling()[0], ["CpuAcc"], m_BackendOptions=[ann.BackendOptions("CpuAcc", options)])

    for level in (0, 1, 0):
        np.testing.assert_allclose(load(level).run(X), np.sqrt(2 * X), rtol=1e-6)
    assert [session["tuning"] and session["tuning"].hits > 0 for session in sessions] == [None, True, True]
    assert ["Running untuned" in message for message in caplog.messages] == [True]
    (tmp_path / "t.json").write_text("lws\nactivation_layer_f32;4;2;1\n")
    with pytest.raises(RuntimeError, match=r"t\.json"):
        load(1)
    assert (tmp_path / "t.json").read_text().startswith("lws")


def test_tuned_parameters(tmp_path, sessions):
    path = str(tmp_path / "t.json")
    updating, using = Tuned.Create(Tuned.Mode.UpdateTunedParameters, Tuned.TuningLevel.Rapid), Tuned.Create(0)
    with pytest.raises(RuntimeError, match="does not exist"):
        using.Load(path)
    for parameters in (using, updating):
        Loaded(doubling()[0], ["CpuAcc"], m_GpuAccTunedParameters=parameters)
    assert not list(tmp_path.iterdir())
    updating.Save(path)
    using.Load(path)
    Loaded(doubling()[0], ["CpuAcc"], m_GpuAccTunedParameters=using)
    assert [session["tuning"].hits > 0 for session in sessions] == [False, True, True]
    with pytest.raises(TypeError):
        Tuned.Create(1, 2)


def test_the_onnx_parser(tmp_path):
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[N, M] x) => (float[N, M] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "neg.onnx")
    parser = ann.IOnnxParser()
    with pytest.raises(RuntimeError, match="free shape"):
        parser.CreateNetworkFromBinaryFile(str(tmp_path / "neg.onnx"))
    network = parser.CreateNetworkFromBinaryFile(str(tmp_path / "neg.onnx"), {"x": ann.TensorShape((2, 8))})
    assert tuple(parser.GetNetworkOutputBindingInfo("y")[1].GetShape()) == (2, 8)
    np.testing.assert_array_equal(Loaded(network).run(X), -X.reshape(2, 8))


def test_the_deserializer(golden):
    parser = ann.IDeserializer()
    network = parser.CreateNetworkFromBinary(str(golden / "sqrt.armnn"))
    assert parser.GetNetworkInputBindingInfo(0, "input")[0] == 0
    np.testing.assert_array_equal(Loaded(network).run(X * X).ravel(), X.ravel())


def test_mistakes_that_would_corrupt_memory_in_arm_nn():
    network, _ = doubling()
    loaded = Loaded(network)
    inputs = ann.make_input_tensors([(0, info(16))], [X])
    with pytest.raises(RuntimeError, match="holds 3 of float32, not 16 of float32"):
        loaded.runtime.EnqueueWorkload(loaded.id, inputs, ann.make_output_tensors([(0, info(3))]))
    with pytest.raises(RuntimeError, match="No tensor supplied for output 0"):
        loaded.runtime.EnqueueWorkload(loaded.id, inputs, [])
    with pytest.raises(strop.Error, match="No input layer is associated with id 5"):
        loaded.runtime.GetInputTensorInfo(loaded.id, 5)
    loaded.runtime.UnloadNetwork(loaded.id)
    with pytest.raises(RuntimeError, match="No network is loaded with the id 0"):
        loaded.run(X)
    with pytest.raises(RuntimeError, match="has no slot 1"):
        network.AddFloorLayer().GetInputSlot(1)


def test_a_layer_that_nothing_runs():
    case = Case(ann, "merge")
    case.layer("Merge", [(2,), (2,)], [(2,)])
    with pytest.raises(RuntimeError, match="Layer of type Merge is not supported on any preferred backend"):
        case.run(["CpuRef"])


A, B = np.float32([[1, -2, 3, 4], [5, 6, -7, 8]]), np.float32([2, 2, 3, 1])


@pytest.mark.parametrize(
    ("kind", "inputs", "fields", "expected"),
    [
        ("Rank", [A], {}, np.int32([2])),
        ("Shape", [A], {}, np.int32([2, 4])),
        ("Cast", [A / 2], {}, np.floor(A / 2).astype(np.int32)),
        ("Transpose", [X.reshape(1, 2, 8)], {"DimMappings": [2, 0, 1]}, X.reshape(1, 2, 8).transpose(2, 0, 1)),
        ("ChannelShuffle", [A], {"NumGroups": 2, "Axis": 1}, A[:, [0, 2, 1, 3]]),
        ("ElementwiseBinary", [A, B], {"Operation": "BinaryOperation_SqDiff"}, (A - B) ** 2),
        ("ElementwiseBinary", [A, B], {"Operation": "BinaryOperation_Power"}, A**B),
        ("LogicalBinary", [A > 0, B > 1], {"Operation": "LogicalBinaryOperation_LogicalOr"}, (A > 0) | (B > 1)),
        ("Reduce", [A], {"vAxis": [1], "ReduceOperation": "ReduceOperation_Max"}, A.max(1)),
        ("GatherNd", [A, np.int32([[1, 2], [0, 0]])], {}, np.float32([-7, 1])),
        ("Gather", [A, np.int32([3, 0])], {"Axis": 1}, A[:, [3, 0]]),
        ("Pad", [B], {"PadList": [(2, 1)], "PaddingMode": "PaddingMode_Reflect"}, np.pad(B, (2, 1), "reflect")),
        ("FullyConnected", [A, A], {"TransposeWeightMatrix": True}, A @ A.T),
        (
            "DepthwiseConvolution2d",
            [A.reshape(1, 1, 2, 4), B.reshape(1, 1, 1, 4)],
            {"StrideX": 1, "StrideY": 1, "DataLayout": NHWC},
            (A * B).reshape(1, 1, 2, 4),
        ),
    ],
)
def test_layers_of_later_versions(kind, inputs, fields, expected):
    case = Case(ann, kind)
    case.layer(kind, inputs, [(expected.shape, expected.dtype.name)], **fields)
    np.testing.assert_allclose(case.run(["CpuRef"])[1][0], expected, rtol=1e-6)
