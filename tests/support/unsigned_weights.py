"""Keeps ONNX Runtime exact as an oracle: without VNNI, its products of unsigned and signed bytes saturate.

Its own cure, `session.x64quantprecision`, is one of the optimisations that the oracle must have off.
"""

import numpy as np
from onnx import TensorProto, numpy_helper

# For each operator, which inputs are weights and their zero point.
WEIGHTS = {
    "QLinearConv": [(3, 5)],
    "QLinearMatMul": [(3, 5)],
    "QGemm": [(3, 5)],
    "ConvInteger": [(1, 3)],
    "MatMulInteger": [(1, 3)],
    "DynamicQuantizeLSTM": [(1, 9), (2, 11)],
}
ACTIVATION_ZERO_POINT = 2


def make_weights_unsigned(graph):
    """Adds 128 to the signed weights of unsigned activations, and to their zero points, which changes no result."""
    signed = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.INT8}
    shifted = {}
    for node in graph.node:
        names = dict(enumerate(node.input))
        if node.op_type != "DynamicQuantizeLSTM" and names.get(ACTIVATION_ZERO_POINT) in signed:
            continue
        for pair in WEIGHTS.get(node.op_type, []):
            if all(names.get(i) in signed for i in pair):
                for i in pair:
                    node.input[i] = name = f"{names[i]}+128"
                    shifted[name] = np.uint8(numpy_helper.to_array(signed[names[i]]).astype(np.int16) + 128)
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in shifted.items())
    return bool(shifted)
