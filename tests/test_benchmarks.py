"""The benchmarks give the peers a fair run."""

import numpy as np

import strop
from benchmarks.seeded import seeded_model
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
