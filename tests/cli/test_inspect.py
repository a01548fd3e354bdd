import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.support.onnx_models import OnnxWriter
from tests.support.tflite_writer import ModelWriter


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_tensors_operators_and_macs(strop):
    model = ModelWriter()
    x = model.input((-1, 8, 8, 3), name="image")
    y = model.op("CONV_2D", x, np.ones((4, 3, 3, 3), np.float32), np.zeros(4, np.float32), padding="SAME")
    Path("conv.tflite").write_bytes(model.finish(model.op("RELU", y, shape=(1, 8, 8, 4), name="features")))
    lines = words(strop("inspect conv.tflite -s 2,8,8,3").out)
    assert lines[:4] == ["Inputs:", "image [2,8,8,3] float32", "Outputs:", "features [2,8,8,4] float32"]
    assert lines[6:11] == ["CONV_2D 1 13,824", "RELU 1", "total 2 13,824", "Sizes:", "batch is open"]
    assert "x [1,4] int8 scale 0.5, zero point 1" in words(strop("inspect byte.tflite").out)


def test_steps_with_the_reason_for_a_fallback(strop):
    model = ModelWriter()
    found = model.op("MULTINOMIAL", model.input((1, 9)), np.int32(4), dtype="int64", name="found")
    Path("draw.tflite").write_bytes(model.finish(model.op("NEG", found, name="last")))
    out = strop("inspect -c CpuAcc CpuRef draw.tflite").out
    assert re.search(r"CpuRef .* MULTINOMIAL found\n +not on CpuAcc: \w", out)
    assert re.search(r"CpuAcc .* NEG last", out)


def test_an_unsupported_model_is_still_listed(strop):
    model = ModelWriter()
    Path("odd.tflite").write_bytes(model.finish(model.op("Odd", model.input((2,)))))
    finished = strop("inspect odd.tflite")
    assert "Odd" in finished.refusal
    assert "Odd 1" in words(finished.out)


@pytest.mark.parametrize("name", ["mobilenet_v2_224_u8.tflite", "mnist_cnn_f32.onnx"])
def test_macs_are_the_manifests(strop, models, name):
    (entry,) = (each for each in json.loads((models / "manifest.json").read_text())["models"] if each["file"] == name)
    assert words(strop("inspect", models / name).out)[-1].endswith(f" {entry['macs']:,}")


def test_free_shapes_leave_macs_uncounted(strop, models):
    finished = strop("inspect", models / "yunet_dynamic_f32.onnx")
    assert finished.status == 0
    assert "MACs are not counted" in finished.out


def test_it_says_where_attention_was_found_and_why_not(strop):
    w = OnnxWriter()
    x = w.input(np.ones((1, 2, 4, 4), np.float32))
    for _ in range(2):
        x = w.MatMul(w.Softmax(w.Add(w.MatMul(x, x), np.float32([0, 0, 0, -9]))), x)
    Path("layers.onnx").write_bytes(w.model(w.MatMul(w.Softmax(w.Relu(w.MatMul(x, x))), x)))
    assert words(strop("inspect layers.onnx").out)[-3:] == [
        "Attention:",
        "Softmax2 and 1 more: found, 2 heads of 4, 4 x 4 scores, bias",
        "Softmax10: not found, as its scores come from Relu, not from a float product of queries and keys",
    ]
