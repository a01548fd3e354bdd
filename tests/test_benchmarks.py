"""The benchmarks give the peers a fair run."""

import time

import numpy as np
import pytest

import strop
from benchmarks.operators import measure
from benchmarks.seeded import seeded_model
from benchmarks.seeded_applications import seeded_application
from tests.support.contract import assert_meets_contract
from tests.support.tflite_writer import invoke, litert


def test_litert_gets_the_same_network_and_accelerates_all_of_it(tmp_path):
    image = np.random.default_rng(0).standard_normal((1, 224, 224, 3), np.float32)
    interpreter = litert(seeded_model("mobilenet_v2", "tflite", tmp_path).read_bytes(), reference=False)
    with strop.Session(seeded_model("mobilenet_v2", "onnx", tmp_path), ["CpuRef"]) as session:
        assert_meets_contract(invoke(interpreter, [image]), session.run(image.transpose(0, 3, 1, 2)))
    (delegate,) = (node for node in interpreter._get_ops_details() if node["op_name"] == "DELEGATE")
    assert interpreter.get_input_details()[0]["index"] in delegate["inputs"]
    assert interpreter.get_output_details()[0]["index"] in delegate["outputs"]


@pytest.mark.parametrize(
    "name", ["TopK of classes", "GridSample", "AffineGrid", "MaxPool", "Pad reflect", "LOGISTIC int8"]
)
def test_the_sweep_checks_and_times_an_operator(name, tmp_path):
    result = measure(name, tmp_path, time.perf_counter, 0.005)
    assert result.ratio > 0 and not result.backends


def test_an_audio_classifier_runs_natively_from_its_samples_on(tmp_path):
    model, sound = seeded_application("audio", tmp_path), np.random.default_rng(0).standard_normal(15600, np.float32)
    assert_meets_contract(strop.Session(model, ["CpuAcc"]).run([sound]), invoke(litert(model.read_bytes()), [sound]))
