"""Whole models, against ONNX Runtime."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image

import strop
from benchmarks.seeded import seeded_model
from tests.support.contract import assert_meets_contract
from tests.support.onnx_models import check, floats, nodes_of, oracle


@pytest.mark.parametrize(
    ("name", "shape", "transposes"),
    [
        ("mnist_cnn_f32", (1, 1, 28, 28), 1),  # ahead of its dense layer
        ("fastestdet_f32", (1, 3, 352, 352), 2),  # of its input and its output
        ("yunet_dynamic_f32", (2, 3, 320, 288), 1),
        ("retinaface_qdq", (1, 3, 640, 640), 1),
        ("shufflenet_v2_qop", (1, 3, 224, 224), 17),  # 16 are the model's own channel shuffles
    ],
)
def test_vision_models_have_no_transposes_between_convolutions(models, name, shape, transposes):
    batch, channels, height, width = shape
    picture = np.float32(Image.open(models / "inputs/grace_hopper.bmp").convert("RGB").resize((width, height)))
    planes = picture.transpose(2, 0, 1)[::-1][:channels] / (1 if name.startswith(("yunet", "retina")) else 255)
    session = check(models / f"{name}.onnx", [np.stack([planes] * batch)])
    assert len(nodes_of(session, "Transpose")) == transposes
    assert {node.output.dtype.kind for node in nodes_of(session, "Conv")} == {"f" if name.endswith("f32") else "i"}


def test_seeded_mobilenet(tmp_path):
    session = check(seeded_model("mobilenet_v2", "onnx", tmp_path), [floats(np.random.default_rng(0), 1, 3, 224, 224)])
    assert len(nodes_of(session, "Transpose")) == 1


def test_voice_detector_at_both_rates(models):
    rng, path = np.random.default_rng(0), models / "silero_vad_f32.onnx"
    session, expected = strop.Session(path, ["CpuAcc"]), oracle(path)
    for rate, samples in ((16000, 576), (8000, 288), (16000, 576)):
        inputs = [floats(rng, 2, samples) / 4, floats(rng, 2, 2, 128), np.array(rate)]
        assert_meets_contract(session.run(inputs), expected(inputs))


def test_minilm_at_several_shapes_in_one_session():
    try:
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"MiniLM cannot be downloaded: {error}")
    rng, session, expected = np.random.default_rng(0), strop.Session(path, ["CpuAcc"]), oracle(path)
    for batch, length in ((1, 1), (3, 17), (1, 128), (3, 17)):
        mask = (np.arange(length) < rng.integers(1, length + 1, (batch, 1))).astype(np.int64)
        inputs = [rng.integers(0, 30522, (batch, length)), mask, rng.integers(0, 2, (batch, length))]
        assert_meets_contract(session.run(inputs), expected(inputs))
