"""Holds the programs for open sizes to those for fixed shapes."""

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

import strop
from tests.support.contract import assert_meets_contract
from tests.support.tflite_writer import serialized


def with_free_dimensions(data, is_free=lambda: True):
    """An ONNX or TFLite model whose inputs have a free dimension on each axis for which `is_free` says so."""
    if data[4:8] == b"TFL3":
        model = schema.ModelT.InitFromPackedBuf(data)
        for tensor in (model.subgraphs[0].tensors[i] for i in model.subgraphs[0].inputs):
            tensor.shapeSignature = [
                -1 if is_free() else size for size in (() if tensor.shape is None else tensor.shape)
            ]
        return serialized(model)
    model = onnx.load_from_string(data)
    for value in (*model.graph.input, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if value in model.graph.output or is_free():
                dim.Clear()
    return model.SerializeToString()


def at_other_sizes(arrays):
    """The arrays with one axis of size 1, and with all the axes of one size made empty, of size 1, or longer."""
    shapes = [array.shape for array in arrays]
    found = [
        [tuple(new if size == old else size for size in shape) for shape in shapes]
        for old in sorted({size for shape in shapes for size in shape})
        for new in (old + 2, 1, 0)
    ]
    for position, shape in enumerate(shapes):
        for axis, size in enumerate(shape):
            other = (*shape[:axis], 1 if size != 1 else 2, *shape[axis + 1 :])
            found.append([*shapes[:position], other, *shapes[position + 1 :]])
    return [[*map(np.resize, arrays, each)] for each in dict.fromkeys(map(tuple, found)) if list(each) != shapes]


def fixed_result(data, arrays):
    """None if the model refuses these inputs."""
    try:
        with strop.Session(data, ["CpuRef"], shapes=[array.shape for array in arrays], cache=False) as session:
            return session.run(arrays)
    except strop.Error:
        return None


def assert_open_sizes_agree(data, runs, backends=("CpuRef",)):
    """One session takes `runs` in turn. It gives, or refuses, what a program for just each run's shapes does."""
    session = strop.Session(data, list(backends), cache=False, threads=1)
    for arrays in runs:
        expected, shapes = fixed_result(data, arrays), [array.shape for array in arrays]
        session.reset_state()
        try:
            results = session.run(arrays)
        except strop.Error as error:
            if expected and not any(array.size for array in expected) and "integer inputs" in str(error):
                continue  # for fixed shapes, a layer with an empty result is dropped, and its indices go unchecked
            assert expected is None, f"{shapes} are refused: {error}"
        else:
            assert expected is not None, f"{shapes} are not refused"
            assert_meets_contract(results, expected)
    return session
