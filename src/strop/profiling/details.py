"""Describes a step's tensors and settings for the `Graph` list of Arm NN's JSON report, all as strings."""

from typing import TypeAlias

from strop.artifact.step import Step
from strop.ir.graph import Value, layers_of
from strop.ops.contraction import Conv

Details: TypeAlias = dict[str, str | dict[str, str]]

_DATA_TYPES = {
    "float16": "Float16",
    "float32": "Float32",
    "uint8": "QAsymmU8",
    "int8": "QAsymmS8",
    "int16": "QSymmS16",
    "int32": "Signed32",
    "int64": "Signed64",
    "bool": "Boolean",
}


def step_details(step: Step) -> Details:
    """All but the GUID. A step that fuses several convolutions gives the weights of each, and the first's settings."""
    graph, layers = step.graph, layers_of(step.nodes)
    convolutions = [(node, node.op) for node in step.nodes if isinstance(node.op, Conv)]
    sums = {node.output for node, _ in convolutions}
    additions = [node for node in step.nodes if node.op.name == "Add" and not sums.isdisjoint(node.inputs)]
    tensors = {
        "Input": graph.inputs,
        "Output": graph.outputs,
        "Bias": [value for node in additions for value in node.inputs if value.data is not None],
        "Weights": [node.inputs[1] for node, _ in convolutions],
    }
    details: Details = {"Name": ", ".join(step.layers) or step.kernel}
    details |= {f"{role} {i}": _tensor(value) for role, values in tensors.items() for i, value in enumerate(values)}
    if convolutions:
        window = convolutions[0][1].window
        (top, bottom), (left, right) = window.pads
        details |= {
            "Convolution Method": step.kernel,
            "Padding(T,L,B,R)": f"({top},{left},{bottom},{right})",
            "Stride(X,Y)": "({1},{0})".format(*window.strides),
            "Dilation(X,Y)": "({1},{0})".format(*window.dilations),
            "BiasEnabled": str(bool(tensors["Bias"])).lower(),
            "DataLayout": "NHWC",
        }
    return details | {"LayerType": ", ".join(layer.operator for layer in layers), "BackendID": step.backend}


def _tensor(value: Value) -> dict[str, str]:
    return {
        "Shape": f"[{','.join(map(str, value.shape))}]",
        "DataType": _DATA_TYPES.get(value.dtype.name, value.dtype.name),
        "Num Dims": str(value.rank),
    }
