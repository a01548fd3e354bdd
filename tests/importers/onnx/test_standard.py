"""Strop's own account of the ONNX format agrees with the onnx package, which most loads then do not import."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from strop.importers.files import WeightFiles
from strop.importers.onnx import messages, tensors
from tests.support import onnx_standard


def test_the_table_of_schemas_is_current():
    assert onnx_standard.FILE.read_text(encoding="utf-8") == onnx_standard.text(), (
        "run: python -m tests.support.onnx_standard"
    )


def test_every_field_is_as_onnx_declares_it():
    waiting, seen = [(messages.ModelProto.DESCRIPTOR, onnx.ModelProto.DESCRIPTOR)], set()
    while waiting:
        ours, theirs = waiting.pop()
        seen.add(ours)
        for field in ours.fields:
            other = theirs.fields_by_name[field.name]
            assert (field.number, field.is_repeated) == (other.number, other.is_repeated), field.full_name
            assert bool(field.containing_oneof) == bool(other.containing_oneof), field.full_name
            stand_in = {field.TYPE_ENUM: field.TYPE_INT32, field.TYPE_MESSAGE: field.TYPE_BYTES}.get(other.type)
            assert field.type in (other.type, stand_in), field.full_name
            if field.message_type and field.message_type not in seen:
                waiting.append((field.message_type, other.message_type))
    assert len(seen) == 14
    assert all(kind == getattr(onnx.AttributeProto, kind.name) for kind in messages.AttributeType)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "bool"])
def test_a_tensor_is_read_as_onnx_reads_it(dtype, raw):
    dtype = np.dtype(dtype)
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo("u1" if dtype.kind == "b" else dtype)
    array = np.array([[limits.min, 0], [1, limits.max]], dtype)
    code = helper.np_dtype_to_tensor_dtype(dtype)
    stored = numpy_helper.from_array(array) if raw else helper.make_tensor("t", code, array.shape, array.ravel())
    read = tensors.read_tensor(messages.TensorProto.FromString(stored.SerializeToString()), WeightFiles(None))
    np.testing.assert_array_equal(read, array, strict=True)


def test_a_usual_model_compiles_without_the_onnx_package(tmp_path):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 4]) for name in "xy")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["z"]), helper.make_node("Softmax", ["z"], ["y"], axis=1)]
    graph = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(np.eye(4, dtype="f4"), "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m.onnx")
    program = (
        "import sys, numpy, strop\n"
        "print(strop.Session(sys.argv[1], cache=False).run(numpy.zeros((1, 4), 'f4'))[0], 'onnx' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "m.onnx"], capture_output=True, text=True)
    assert done.stdout.strip() == "[[0.25 0.25 0.25 0.25]] False", done.stderr
