"""Reading files: the schema, packed weights, signatures, and refusals."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as generated

import strop
from strop.importers import load_model
from strop.importers.tflite import schema
from strop.importers.tflite.model import TFLiteModel
from strop.ir.types import TensorType
from strop.ops.stand_in import StandIn
from tests.support.contract import assert_meets_contract
from tests.support.tflite_cases import assert_gives, assert_like_litert, noise
from tests.support.tflite_writer import ModelWriter, litert, options_class_name, serialized


def classifier():
    model = ModelWriter()
    x = model.input((1, 4, 4, 2), "int8", (0.1, 3))
    weights = model.constant(noise((2, 3, 3, 2), "int8"), ([0.01, 0.02], 0))
    y = model.op(
        "CONV_2D", x, weights, model.constant([5, -5], ([0.001, 0.002], 0)), quantization=(0.2, 0), name="conv"
    )
    y = model.op("RESHAPE", model.op("AVERAGE_POOL_2D", y, filter_width=2, filter_height=2), [1, -1])
    model.returns(model.op("SOFTMAX", y, quantization=(1 / 256, -128)))
    return model


def test_codes_and_options_are_those_of_the_schema():
    assert [getattr(generated.BuiltinOperator, name) for name in schema.OPERATORS] == [*range(len(schema.OPERATORS))]
    assert [getattr(generated.TensorType, name.upper()) for name in schema.TYPES] == [*range(len(schema.TYPES))]
    for operator in schema.OPERATORS:
        number, fields = schema.options_of(operator)
        if fields:
            name = options_class_name(operator)
            union = "BuiltinOptions2" if "HLO" in operator or operator == "REDUCE_WINDOW" else "BuiltinOptions"
            assert number == getattr(getattr(generated, union), name)
            declared = [field.lower() for field in vars(getattr(generated, f"{name}T")())]
            assert [field.name.replace("_", "") for field in fields] == declared[: len(fields)]


@pytest.mark.parametrize(("stored", "bits"), [("int4", 4), ("int2", 2)])
def test_packed_weights(stored, bits):
    model, levels = ModelWriter(), noise((3, 8), "int8") >> 8 - bits
    fields = (levels.view("uint8") % 2**bits).reshape(-1, 8 // bits) << np.arange(0, 8, bits, dtype="uint8")
    weights = model.constant(fields.sum(axis=1, dtype="uint8"), (0.1, 0))
    tensor = model.graph.tensors[weights]
    tensor.type, tensor.shape = getattr(generated.TensorType, stored.upper()), levels.shape
    y = model.op("FULLY_CONNECTED", model.input((2, 8), "int8", (0.1, 1)), weights, None, quantization=(0.2, 0))
    assert_like_litert(model.finish(y), [noise((2, 8), "int8")])


def test_bfloat16_weights():
    model = ModelWriter()
    weights = model.constant(np.uint16([0x3FC0, 0xC120]))
    model.graph.tensors[weights].type = generated.TensorType.BFLOAT16
    data = model.finish(model.op("MUL", model.input((2,)), model.op("CAST", weights, dtype="float32")))
    assert_gives(data, [np.float32([2, 3])], [np.float32([3, -30])])


def test_signatures_have_their_own_names_and_subgraphs():
    model = ModelWriter()
    x, other = model.input((2,)), model.subgraph()
    model.signature("negate", {"x": x}, {"y": (y := model.op("NEG", x))})
    a, b = other.input((2,)), other.input((2,))
    other.returns(difference := other.op("SUB", a, b))
    other.signature("subtract", {"right": b, "left": a}, {"difference": difference})
    data, inputs = model.finish(y), {"left": noise((2,)), "right": noise((2,), seed=1)}
    session = strop.Session(TFLiteModel(load_model(data).document, "subtract"))
    assert [output.name for output in session.outputs] == ["difference"]
    assert_meets_contract(session.run(inputs), [litert(data).get_signature_runner("subtract")(**inputs)["difference"]])
    with pytest.raises(strop.Error, match="no signature 'add'; it has 'negate', 'subtract'"):
        TFLiteModel(load_model(data).document, "add")


@pytest.mark.parametrize("batch", [1, -1])
def test_all_that_is_unsupported_is_listed_at_once(batch):
    model = ModelWriter()
    branch = model.subgraph()
    branch.returns(branch.op("FlexErf", branch.input((1, 4))))
    y = model.op("MyOperator", model.op("LSH_PROJECTION", model.input((batch, 4)), [4]), shape=(1, 4))
    y = model.op("FULLY_CONNECTED", y, noise((4, 4)), None, weights_format=1, shape=(1, 4), name="dense")
    y = model.op("IF", [True], y, dtype="float32", then_subgraph_index=1, else_subgraph_index=1)
    with pytest.raises(strop.Error, match=r"LSH_PROJECTION, MyOperator, FlexErf; layer 'dense' .* private layout"):
        strop.Session(model.finish(y))


def test_all_unsupported_options_are_listed_at_once():
    model = ModelWriter()
    y = model.op("FULLY_CONNECTED", model.input((1, 4)), noise((4, 4)), None, weights_format=1, shape=(1, 4))
    with pytest.raises(strop.Error, match=r"private layout.*SIGN_BIT"):
        strop.Session(model.finish(model.op("ADD", y, y, fused_activation_function="SIGN_BIT")))


@pytest.mark.parametrize("stored", ["string", "variant", "int4"])
def test_tensors_that_cannot_be_held_are_named(stored):
    model = ModelWriter()
    with pytest.raises(strop.Error, match=f"does not support this model's {stored} tensors"):
        strop.Session(model.finish(model.op("RESHAPE", model.input((4,), stored), [2, 2])))


def test_an_unknown_operator_can_be_left_to_a_plug_in():
    model = ModelWriter()
    data = model.finish(model.op("MyOperator", model.input((2,)), shape=(3,), custom_options=b"abc"))
    lenient = TFLiteModel(load_model(data).document, stand_ins=True)
    (node,) = lenient.bind([TensorType.of(noise((2,)))], {}).graph.nodes
    assert isinstance(node.op, StandIn)
    assert (node.op.operator, node.op.options, node.output.shape) == ("MyOperator", b"abc", (3,))


DAMAGE = {
    "refers to tensor 99": lambda m: m.graph.operators[0].inputs.__setitem__(0, 99),
    "refers to tensor -2": lambda m: m.graph.operators[0].inputs.__setitem__(2, -2),
    "refers to buffer 99": lambda m: setattr(m.graph.tensors[1], "buffer", 99),
    "refers to operator code 99": lambda m: setattr(m.graph.operators[0], "opcodeIndex", 99),
    "has 36 of its 54 elements": lambda m: setattr(m.graph.tensors[1], "shape", [2, 3, 3, 3]),
    "2 scales of the tensor 't1' do not fit": lambda m: setattr(
        m.graph.tensors[1].quantization, "quantizedDimension", 1
    ),
    "nothing computes the tensor 'conv'": lambda m: m.graph.operators.pop(0),
    "'conv' needs a scale": lambda m: setattr(m.graph.tensors[3], "quantization", None),
    "strides and dilations must be positive": lambda m: setattr(m.graph.operators[0].builtinOptions, "strideW", 0),
    "input 1 is missing": lambda m: setattr(m.graph.operators[0], "inputs", [0]),
    "holds no graph": lambda m: m.model.subgraphs.clear(),
    "in a circle": lambda m: m.op("WHILE", 0, cond_subgraph_index=0, body_subgraph_index=0),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(message):
    model = classifier()
    DAMAGE[message](model)
    with pytest.raises(strop.Error, match=message):
        strop.Session(serialized(model.model), "CpuRef")


def test_a_truncated_file_is_refused_by_name(tmp_path):
    data, path = serialized(classifier().model), tmp_path / "half.tflite"
    for length in range(8, len(data) - 16, 61):
        path.write_bytes(data[:length])
        with pytest.raises(strop.Error, match=r"half\.tflite is damaged: .*; download or export it again"):
            strop.Session(path, "CpuRef")


def test_changed_bytes_give_a_result_or_a_refusal():
    data, rng, refused = serialized(classifier().model), np.random.default_rng(0), 0
    for _ in range(300):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.choice([0, 1, 7, 128, 255])
        try:
            strop.Session(damaged, "CpuRef").run(noise((1, 4, 4, 2), "int8"))
        except strop.Error:
            refused += 1
    assert 30 < refused < 270
