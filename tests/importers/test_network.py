import numpy as np
import pytest

import strop
from strop.importers.synthetic import mobilenet_v2
from tests.support.contract import assert_meets_contract
from tests.support.tflite_cases import Fed, Stored, noise, one_operator
from tests.support.tflite_writer import run_litert


def test_a_quantized_layer_gives_litert_s_bytes(backends):
    x, weights, bias, scales = noise((1, 5, 5, 3), "int8"), noise((2, 3, 3, 3), "int8"), np.int32([9, -9]), [0.01, 0.02]
    options = {"stride_w": 2, "padding": "VALID", "fused_activation_function": "RELU"}
    network = strop.Network()
    image = network.input("image", x.shape, "int8", scale=0.1, zero_point=3)
    y = network.add(
        "CONV_2D", image, network.constant(weights, scale=scales), bias, scale=0.3, zero_point=-9, **options
    )
    assert (y.shape, y.dtype, y.quantization.zero_point) == ((1, 3, 2, 2), np.int8, -9)
    network.output(y, "features")
    operands = Fed(x, (0.1, 3)), Stored(weights, (scales, 0)), Stored(bias, ([0.001, 0.002], 0))
    session = strop.Session(network, backends)
    assert session.outputs[0].name == "features"
    expected = run_litert(*one_operator("CONV_2D", *operands, quantization=(0.3, -9), **options))
    assert_meets_contract(session.run({"image": x}), expected)


def test_output_counts_and_types_are_inferred():
    network, x = strop.Network(), noise((2, 6))
    left, right = network.add("SPLIT", 1, network.input("x", x.shape), num_splits=2)
    outputs = network.add("LESS", left, right), *network.add("TOPK_V2", left, 1), network.add("ARG_MIN", right, 1)
    for output in outputs:
        network.output(output)
    a, b = x[:, :3], x[:, 3:]
    expected = [a < b, a.max(1, keepdims=True), a.argmax(1, keepdims=True).astype("int32"), b.argmin(1).astype("int32")]
    assert_meets_contract(strop.Session(network, "CpuRef").run(x), expected)


def test_a_session_is_untouched_by_later_changes():
    network, offsets = strop.Network(), np.float32([1, 2])
    y = network.add("ADD", network.input("x", (1, 2), free_axes=[0]), offsets)
    network.output(y)
    session = strop.Session(network, "CpuRef")
    offsets[:] = 0
    network.output(network.add("NEG", y))
    assert_meets_contract(session.run(np.zeros((3, 2), "float32")), [np.float32([[1, 2]] * 3)])


def test_variables_are_kept_between_runs():
    network, one = strop.Network(), np.ones((1, 1), "float32")
    network.output(network.add("RNN", network.input("x", (1, 1)), one, one, [0.0], network.variable((1, 1))))
    session = strop.Session(network, "CpuRef")
    assert [session.run(one)[0].item() for _ in range(3)] == [1, 2, 3]
    session.reset_state()
    assert session.run(one)[0].item() == 1


def test_a_custom_operator_takes_keywords():
    network, x, window = strop.Network(), noise((1, 2, 2, 2, 3)), [1, 2, 2, 2, 1]
    network.output(network.add("MaxPool3D", network.input("x", x.shape), padding="VALID", ksize=window, strides=window))
    assert_meets_contract(strop.Session(network, "CpuRef").run(x), [x.max((1, 2, 3), keepdims=True)])


def test_a_shape_that_an_input_decides():
    network = strop.Network()
    x, sizes = network.input("x", (6,)), network.input("sizes", (2,), "int32")
    with pytest.raises(strop.Error, match=r"the values of 'sizes' decide .*; give shape="):
        network.add("RESHAPE", x, sizes)
    network.output(network.add("TRANSPOSE", network.add("RESHAPE", x, sizes, shape=(2, 3)), [1, 0]))
    assert_meets_contract(strop.Session(network, "CpuRef").run([noise((6,)), [3, 2]]), [noise((6,)).reshape(3, 2).T])


def test_a_stand_in_needs_a_plug_in():
    network = strop.Network()
    network.output(*network.stand_in("Mine", [network.input("x", (2,))], [((3,), "int8")]))
    with pytest.raises(strop.Error, match="Mine"):
        strop.Session(network, "CpuRef").run(noise((2,)))


MISTAKES = {
    "no operator 'conv2d'; did you mean CONV_2D": lambda n, x, q: n.add("conv2d", x),
    "no option 'stride'; it has padding, stride_w": lambda n, x, q: n.add("CONV_2D", x, x, stride=2),
    "is one of SAME, VALID, not 'same'": lambda n, x, q: n.add("CONV_2D", x, x, padding="same"),
    "takes int, not 1.5": lambda n, x, q: n.add("PACK", x, axis=1.5),
    r"layer 'sum' \(ADD\): the shapes \[2, 3\] and \[2\] do not": lambda n, x, q: n.add(
        "ADD", x, [1.0, 2.0], name="sum"
    ),
    "needs its output's scale=": lambda n, x, q: n.add("MUL", q, q),
    "gives float32, not int8": lambda n, x, q: n.add("NEG", x, dtype="int8"),
    "belongs to another network": lambda n, x, q: n.add("NEG", strop.Network().input("x", (1,))),
    "must be an array of numbers": lambda n, x, q: n.constant([[1], [2, 3]]),
    "already an input 'x'": lambda n, x, q: n.input("x", (1,)),
    "needs a shape of integers": lambda n, x, q: n.input("y", (None, 3)),
    "only integers have a scale": lambda n, x, q: n.input("y", (1,), scale=0.5),
    "does not fit int8": lambda n, x, q: n.input("y", (1,), "int8", scale=0.5, zero_point=128),
    "must be positive": lambda n, x, q: n.input("y", (1,), "int8", scale=0),
    "3 scales of .* do not fit axis 0": lambda n, x, q: n.constant(np.int8([1, 2]), scale=[1, 2, 3]),
    "has no output": lambda n, x, q: strop.Session(n),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_at_once_and_leaves_the_network_usable(message):
    network = strop.Network()
    x, q = network.input("x", (2, 3)), network.input("q", (1,), "int8", scale=1)
    with pytest.raises(strop.Error, match=message):
        MISTAKES[message](network, x, q)
    network.output(network.add("NEG", x))
    assert_meets_contract(strop.Session(network, "CpuRef").run([noise((2, 3)), [0]]), [-noise((2, 3))])


def test_the_built_in_model_is_one_network_in_both_precisions():
    image = noise((1, 224, 224, 3), "int8")
    floating, quantized = (strop.Session(mobilenet_v2(quantized), "CpuRef") for quantized in (False, True))
    real, levels = floating.run(image / np.float32(127.5))[0], quantized.run(image)[0]
    assert real.shape == (1, 1001) and real.std() > 0.5
    np.testing.assert_allclose(levels * quantized.outputs[0].quantization.scale, real, atol=0.2)
    assert sum(node.macs for step in quantized.steps for node in step.nodes) == 300_775_552
