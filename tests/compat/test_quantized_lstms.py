"""QLstm against the real Arm NN, and QuantizedLstm, which its CpuRef lacks, against LiteRT's kernel of the same."""

import itertools

import numpy as np
import pytest

import strop
from strop.compat import pyarmnn as ann
from strop.exporters.armnn.writer import encoded
from strop.importers.armnn.document import ArmLayer, Connection, Constant, Info
from strop.importers.armnn.schema import GATES, bias_name
from strop.ir.types import Quantization
from tests.support.contract import assert_meets_contract
from tests.support.tflite_cases import Fed, Stored, check, noise

FLAGS = ("CifgEnabled", "PeepholeEnabled", "ProjectionEnabled", "LayerNormEnabled")
BATCH = 3


def tensor(shape, dtype, scale, offset=0, seed=0):
    return Constant(noise(shape, dtype, seed), Quantization((float(np.float32(scale)),), (offset,)))


def info(x):
    return Info(x.data.shape, x.data.dtype, x.quantization)


def one_layer(kind, inputs, outputs, settings, constants):
    layers = [ArmLayer(i, "Input", f"x{i}", [], [info(x)], binding=i) for i, x in enumerate(inputs)]
    sources = [Connection(i, 0) for i in range(3)]
    layers.append(ArmLayer(3, kind, "cell", sources, list(map(info, outputs)), settings, constants))
    return encoded(
        layers + [ArmLayer(4 + i, "Output", f"y{i}", [Connection(3, i)], [], binding=i) for i in range(len(outputs))]
    )


def qlstm(flags, features=5, units=8):
    """The layer's inputs, outputs, settings and constants."""
    settings, seeds = dict(zip(FLAGS, flags, strict=True)), itertools.count()
    width = 6 if settings["ProjectionEnabled"] else units
    settings |= {f"{gate}IntermediateScale": float(np.float32(0.0007 + 1e-4 * i)) for i, gate in enumerate(GATES)}
    settings |= {"HiddenStateScale": 2**-7, "HiddenStateZeroPoint": 3, "CellClip": 1.5, "ProjectionClip": 0.75}
    constants = {}
    for gate in GATES[settings["CifgEnabled"] :]:
        constants[f"InputTo{gate}Weights"] = tensor((units, features), "int8", 0.0079, seed=next(seeds))
        constants[f"RecurrentTo{gate}Weights"] = tensor((units, width), "int8", 0.0061, seed=next(seeds))
        bias = tensor((units,), "int32", 3e-8, seed=next(seeds))
        constants[bias_name(gate)] = bias._replace(data=bias.data * 90_000)
        if settings["PeepholeEnabled"] and gate != "Cell":
            constants[f"CellTo{gate}Weights"] = tensor((units,), "int16", 2e-5, seed=next(seeds))
        if settings["LayerNormEnabled"]:
            constants[f"{gate}LayerNormWeights"] = tensor((units,), "int16", 3.05e-5, seed=next(seeds))
    if settings["ProjectionEnabled"]:
        constants["ProjectionWeights"] = tensor((width, units), "int8", 0.0039)
        constants["ProjectionBias"] = tensor((width,), "int32", 0.001)
    hidden, cell = tensor((BATCH, width), "int8", 2**-7, 3), tensor((BATCH, units), "int16", 2**-14)
    return [tensor((BATCH, features), "int8", 0.0078, -4), hidden, cell], [hidden, cell, hidden], settings, constants


def run(data, inputs, backends):
    with strop.Session(data, backends) as session:
        return session.run([x.data for x in inputs])


@pytest.mark.parametrize(
    "flags", list(itertools.product((False, True), repeat=4)), ids=lambda f: "".join(map(str, map(int, f)))
)
def test_qlstm_gives_the_bytes_of_arm_nn(real_armnn, flags):
    layer = qlstm(flags, features=40 if sum(flags) == 2 else 5)
    data = one_layer("QLstm", *layer)
    actual = run(data, layer[0], ["CpuRef"])
    assert len(np.unique(actual[2])) > 8
    assert_meets_contract(actual, real_armnn.run_file(data, [x.data for x in layer[0]], actual))


def test_qlstm_on_generated_kernels():
    layer = qlstm((True, False, True, True), features=3, units=4)
    data = one_layer("QLstm", *layer)
    assert_meets_contract(run(data, layer[0], ["CpuAcc", "CpuRef"]), run(data, layer[0], ["CpuRef"]))


def built_in_code(kind, inputs, outputs, settings, constants):
    """Runs the layer through the PyArmNN interface."""
    types = {"int8": ann.DataType_QAsymmS8, "uint8": ann.DataType_QAsymmU8, "int16": ann.DataType_QSymmS16}

    def described(x):
        type_ = types.get(x.data.dtype.name, ann.DataType_Signed32)
        return ann.TensorInfo(ann.TensorShape(x.data.shape), type_, x.quantization.scale, x.quantization.zero_point)

    network, descriptor, parameters = ann.INetwork(), ann.QLstmDescriptor(), ann.QuantizedLstmInputParams()
    vars(descriptor).update({f"m_{name}": value for name, value in settings.items()})
    vars(parameters).update({f"m_{name}": ann.ConstTensor(described(x), x.data) for name, x in constants.items()})
    layer = getattr(network, f"Add{kind}Layer")(*[descriptor] * bool(settings), parameters)
    for slot, x in enumerate(inputs):
        source = network.AddInputLayer(slot).GetOutputSlot(0)
        source.SetTensorInfo(described(x))
        source.Connect(layer.GetInputSlot(slot))
    for slot, x in enumerate(outputs):
        layer.GetOutputSlot(slot).SetTensorInfo(described(x))
        layer.GetOutputSlot(slot).Connect(network.AddOutputLayer(slot).GetInputSlot(0))
    runtime = ann.IRuntime(ann.CreationOptions())
    loaded, _ = runtime.LoadNetwork(ann.Optimize(network, [ann.BackendId("CpuRef")], runtime.GetDeviceSpec())[0])
    given = ann.make_input_tensors(list(enumerate(map(described, inputs))), [x.data for x in inputs])
    results = ann.make_output_tensors(list(enumerate(map(described, outputs))))
    runtime.EnqueueWorkload(loaded, given, results)
    return ann.workload_tensors_to_ndarray(results)


def test_qlstm_built_in_code():
    layer = qlstm((False, True, True, True))
    assert_meets_contract(built_in_code("QLstm", *layer), run(one_layer("QLstm", *layer), layer[0], ["CpuRef"]))


def test_qlstm_names_a_missing_parameter():
    inputs, outputs, settings, constants = qlstm((True, False, False, False))
    with pytest.raises(strop.Error, match="lacks its CellToForgetWeights"):
        run(one_layer("QLstm", inputs, outputs, settings | {"PeepholeEnabled": True}, constants), inputs, ["CpuRef"])


def test_quantized_lstm_gives_the_bytes_of_litert(backends):
    x, hidden = (tensor((16, n), "uint8", 1 / 128, 128) for n in (7, 9))
    cell, weights = tensor((16, 9), "int16", 2**-11), tensor((36, 16), "uint8", 0.004, 100)
    bias = tensor((36,), "int32", weights.quantization.scale / 128)
    bias = bias._replace(data=bias.data * 200)
    operands = [
        kind(t.data, (t.quantization.scale, t.quantization.zero_point))
        for kind, t in ((Fed, x), (Fed, hidden), (Stored, weights), (Stored, bias), (Fed, cell))
    ]
    types = [("uint8", (1 / 128, 128)), ("int16", (2**-11, 0)), ("uint8", (1 / 128, 128)), ("int16", (2**-12, 0))]
    expected = check("LSTM", *operands, outputs=types, kernel_type=1, fused_activation_function="TANH")[1::-1]
    constants = {}
    for position, gate in enumerate(("Input", "Cell", "Forget", "Output")):
        rows = slice(9 * position, 9 * position + 9)
        constants[f"InputTo{gate}Weights"] = weights._replace(data=weights.data[rows, :7])
        constants[f"RecurrentTo{gate}Weights"] = weights._replace(data=weights.data[rows, 7:])
        constants[bias_name(gate)] = bias._replace(data=bias.data[rows])
    layer = [x, cell, hidden], [cell, hidden], {}, constants
    assert_meets_contract(run(one_layer("QuantizedLstm", *layer), layer[0], backends), expected)
    assert_meets_contract(built_in_code("QuantizedLstm", *layer), expected)


def test_the_basic_lstm_in_floats():
    operands = Fed(noise((2, 7))), Fed(noise((2, 5))), noise((20, 12)), noise((20,)), Fed(noise((2, 5), seed=1))
    check("LSTM", *operands, outputs=[("float32",)] * 4, kernel_type=1, fused_activation_function="TANH")
