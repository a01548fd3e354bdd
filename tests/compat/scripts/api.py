"""A PyArmNN script that pokes at the API, and notes what each call gives or raises."""

import json
import re

import numpy as np

VALUES = """
str(shape), tuple(shape), shape[1], shape.GetNumElements(), shape.GetNumDimensions()
shape[2]
str(real), str(byte), byte.GetNumBytes(), str(ann.TensorInfo(byte)), str(byte.GetShape())
real.IsQuantized(), byte.IsQuantized(), byte.GetQuantizationScale(), byte.GetQuantizationOffset()
real.IsTypeSpaceMatch(real), real.IsTypeSpaceMatch(byte), byte.IsTypeSpaceMatch(ann.TensorInfo(shape, 2, 0.2, 3))
str(ann.Tensor(real)), ann.Tensor(real).get_memory_area().shape, ann.Tensor().GetNumElements()
ann.Tensor(1)
str(ann.ConstTensor(real, four)), ann.ConstTensor(real, four.reshape(2, 2)).get_memory_area().tolist()
ann.ConstTensor(real, four).get_memory_area().flags.writeable, ann.ConstTensor(ann.Tensor(real)).GetNumBytes()
ann.ConstTensor(real, np.zeros(5, np.float32))
ann.ConstTensor(real, np.zeros(4))
ann.ConstTensor(real, [1.0, 2.0, 3.0, 4.0])
ann.make_input_tensors([(0, real)], [])
[ann.quantize(x, 0.5, 1, t) for x in (-1e12, -1.25, 0.25, 1.25, 1e12) for t in ("uint8", "int8", "int16", "int32")]
ann.quantize(1, 1, 0, "float32")
ann.dequantize(30, 0.1, 7, "uint8"), ann.dequantize(-30000, 0.3, 0, "int16")
ann.dequantize(300, 1, 0, "uint8")
ann.GetVersion(), ann.GetMajorVersion(), ann.GetMinorVersion(), ann.ARMNN_VERSION
str(ann.BackendId("CpuRef")), ann.BackendId("CpuRef").IsCpuRef(), ann.BackendId("GpuAcc").Get()
ann.CreateDescriptorForConcatenation([shape, ann.TensorShape((1, 3))], 1).GetViewOrigin(1)
ann.CreateDescriptorForConcatenation([shape, ann.TensorShape((2, 3))], 1)
ann.SplitterDescriptor(2).GetNumDimensions(), ann.ConcatDescriptor(2, 3).GetConcatAxis()
ann.ConcatDescriptor(2, 3).SetViewOriginCoord(2, 0, 0)
ann.PermutationVector((0, 2, 3, 1)).IsInverse(ann.PermutationVector((0, 3, 1, 2))), ann.PermutationVector((1, 0))[0]
ann.PadDescriptor([(1, 1)], 2.0).m_PadValue, ann.MeanDescriptor([1], True).m_Axis
ann.StandInDescriptor(2, 3).m_NumOutputs
[ann.StridedSliceDescriptor([0, b], [1, 0], [1, s]).GetStartForAxis(shape, 1) for b in (-9, -1, 9) for s in (1, -1)]
[ann.StridedSliceDescriptor([0, 0], [1, e], [1, s]).GetStopForAxis(shape, 1, 0) for e in (-9, -1, 9) for s in (1, -1)]
ann.SoftmaxDescriptor() == ann.SoftmaxDescriptor(), ann.FillDescriptor(1.0) == ann.FillDescriptor(2.0)
ann.OptimizerOptions(True, False).m_ReduceFp32ToFp16, ann.INetworkProperties(True).m_ImportEnabled
layer.GetName(), layer.GetNumInputSlots(), layer.GetNumOutputSlots(), slot.GetNumConnections(), len(slot)
slot.IsTensorInfoSet(), str(slot.GetTensorInfo()), slot.CalculateIndexOnOwner()
slot.GetOwningLayerGuid() == layer.GetGuid()
layer.GetInputSlot(0).GetConnection().GetNumConnections()
network.AddInputLayer(3)
ann.ITfLiteParser().CreateNetworkFromBinaryFile("missing.tflite")
str(runtime.GetInputTensorInfo(loaded, 3)), str(runtime.GetOutputTensorInfo(loaded, 4))
runtime.EnqueueWorkload(loaded, [], ann.make_output_tensors([(4, real)]))
runtime.UnloadNetwork(77)
runtime.GetProfiler(77)
runtime.LoadNetwork(optimize(network)[0]), runtime.UnloadNetwork(1), runtime.LoadNetwork(optimize(network)[0])
optimize(network, ["Missing", "CpuRef"])[1]
"""

# Calls that fail, each with the part of the message that scripts look for.
FAULTS = {
    "optimize(network, [])": "Invoked Optimize with no backends specified",
    "optimize(network, ['Missing'])": "None of the preferred backends [Missing ] are supported. Current platform",
    "optimize(network, ['CpuRef'], True, False, True)": "BFloat16 and Float16 optimization cannot be enabled",
    "optimize(built(sqrt, (1, 5))[0])": "OutputSlot[0] does not match the inferred shape. : [1,5] != [1,4]",
    "optimize(built(lambda n: n.AddAdditionLayer('sum'))[0])": "connected",
    "optimize(built(lambda n: n.AddStandInLayer(ann.StandInDescriptor(1, 1), 'odd'))[0])": (
        "ERROR: Layer of type StandIn is not supported on any preferred backend [CpuRef ]"
    ),
}


def names_for(ann):
    shape = ann.TensorShape((1, 4))
    real, byte = ann.TensorInfo(shape, ann.DataType_Float32), ann.TensorInfo(shape, ann.DataType_QAsymmU8, 0.1, 3)
    runtime, four = ann.IRuntime(ann.CreationOptions()), np.float32([1, 4, 9, 16])

    def sqrt(network):
        return network.AddElementwiseUnaryLayer(ann.ElementwiseUnaryDescriptor(ann.UnaryOperation_Sqrt), "root")

    def built(add, result=(1, 4)):
        network = ann.INetwork()
        source, layer = network.AddInputLayer(3, "in").GetOutputSlot(0), add(network)
        source.SetTensorInfo(real)
        source.Connect(layer.GetInputSlot(0))
        layer.GetOutputSlot(0).SetTensorInfo(ann.TensorInfo(ann.TensorShape(result), ann.DataType_Float32))
        layer.GetOutputSlot(0).Connect(network.AddOutputLayer(4, "out").GetInputSlot(0))
        return network, layer

    def optimize(network, backends=("CpuRef",), *options):
        options = ann.OptimizerOptions(*options)
        return ann.Optimize(network, [ann.BackendId(name) for name in backends], runtime.GetDeviceSpec(), options)

    network, layer = built(sqrt)
    slot, (loaded, _) = layer.GetOutputSlot(0), runtime.LoadNetwork(optimize(network)[0])
    return {"np": np, **locals()}


def outcome(expression, names):
    try:
        return eval(expression, names)
    except Exception as error:
        kind = next(kind for kind in (RuntimeError, TypeError, ValueError, Exception) if isinstance(error, kind))
        return kind.__name__, FAULTS.get(expression, "") in str(error)


def profile_outline(ann, names):
    runtime, loaded, real = names["runtime"], names["loaded"], names["real"]
    profiler = runtime.GetProfiler(loaded)
    before = profiler.IsProfilingEnabled()
    profiler.EnableProfiling(True)
    for _ in range(2):
        inputs = ann.make_input_tensors([(3, real)], [names["four"]])
        runtime.EnqueueWorkload(loaded, inputs, ann.make_output_tensors([(4, real)]))

    def outline(node):
        if "raw" in node:
            return len(node["raw"]), node["unit"]
        keys = (key for key in node if isinstance(node[key], dict))
        return [(re.sub(r"_#\d+|(?<=^Ref).*(?=Workload)", "", key), outline(node[key])) for key in keys]

    roots = dict(outline(json.loads(profiler.as_json())["ArmNN"]))
    return before, roots["inference_measurements"], profiler.event_log().splitlines()[0]


def surface(ann):
    """The constants, and each class's members, with the default of every plain field."""
    found = {}
    for name in dir(ann):
        thing = getattr(ann, name)
        if isinstance(thing, int) and name[0].isupper():
            found[name] = thing
        elif isinstance(thing, type) and name[0].isupper():
            plain = name.endswith(("Descriptor", "Options", "Params", "Properties")) and name != "BackendOptions"
            instance = thing() if plain else thing
            for member in (member for member in dir(instance) if member[0].isupper() or member[:2] == "m_"):
                value = getattr(instance, member)
                found[f"{name}.{member}"] = value if isinstance(value, int | float | str) else None
    return found


def main(ann, save):
    names = names_for(ann)
    outcomes = {line: outcome(line, names) for line in [*VALUES.strip().splitlines(), *FAULTS]}
    return {"outcomes": outcomes, "profile": profile_outline(ann, names), "surface": surface(ann)}
