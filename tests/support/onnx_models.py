"""Small ONNX models for tests, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import strop
from tests.support.contract import assert_meets_contract
from tests.support.unsigned_weights import make_weights_unsigned


class OnnxWriter:
    """`w.Conv(x, weights, strides=[2, 2])` adds a node. A name is a tensor, None is left out, the rest is constant."""

    def __init__(self, opset=21):
        self.opset, self.nodes, self.constants, self.inputs, self.arrays = opset, [], [], [], []

    def input(self, array):
        self.inputs.append(_declared(f"input{len(self.inputs)}", array.dtype, array.shape))
        self.arrays.append(array)
        return self.inputs[-1].name

    def _name(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            name = f"{operator}{len(self.nodes)}"
            results = [f"{name}_{i}" for i in range(outputs)]
            self.nodes.append(helper.make_node(operator, list(map(self._name, inputs)), results, name, **attributes))
            return results if outputs > 1 else results[0]

        return add

    def model(self, *outputs, dtypes=None):
        """The outputs are float32 unless `dtypes` says otherwise."""
        declared = [_declared(n, t, None) for n, t in zip(outputs, dtypes or ["f4"] * len(outputs), strict=True)]
        graph = helper.make_graph(self.nodes, "test", self.inputs, declared, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()

    def check(self, *outputs, dtypes=None, backends=("CpuRef",)):
        return check(self.model(*outputs, dtypes=dtypes), self.arrays, backends)


def _declared(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def parsed(text, opset=21):
    """A model from ONNX's textual syntax. Its own functions are in the domain `local`."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def oracle(model):
    """A function from a list of inputs to ONNX Runtime's outputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    proto = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
    if make_weights_unsigned(proto.graph):
        model = proto.SerializeToString()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda arrays: session.run(None, {i.name: a for i, a in zip(session.get_inputs(), arrays, strict=True)})


def check(model, arrays, backends=("CpuRef",)):
    """Holds Strop to ONNX Runtime, and returns its session."""
    session = strop.Session(model, list(backends))
    assert_meets_contract(session.run(list(arrays)), oracle(model)(arrays))
    return session


def nodes_of(session, operator):
    """The nodes of one core operator in the latest run."""
    return [node for program in session.engine.programs for node in program.graph.nodes if node.op.name == operator]


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)
