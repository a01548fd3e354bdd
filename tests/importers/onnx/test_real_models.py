"""Whole models, against ONNX Runtime."""

import wave

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image

import strop
from benchmarks.seeded import seeded_model
from tests.support.contract import assert_meets_contract
from tests.support.onnx_models import check, floats, nodes_of, oracle

pytestmark = pytest.mark.usefixtures("quick_pocl")


def planes(models, name, width, height=None):
    """A picture as [1, 3, height, width], from 0 to 255."""
    picture = Image.open(models / "inputs" / name).convert("RGB").resize((width, height or width))
    return np.float32(picture).transpose(2, 0, 1)[None]


def per_channel(*values):
    return np.float32(values).reshape(3, 1, 1)


def run(path, x, backends, transposes):
    session = check(path, [x], backends)
    assert len(nodes_of(session, "Transpose")) == transposes
    assert {node.output.dtype.kind for node in nodes_of(session, "Conv")} == {"f" if "f32" in path.name else "i"}
    return session.run(x)


def test_mnist_reads_a_nine(models, backends):
    x = planes(models, "mnist_nine.bmp", 28)[:, :1] / 255
    (scores,) = run(models / "mnist_cnn_f32.onnx", x, backends, transposes=1)  # ahead of its dense layer
    assert scores.argmax() == 9


def test_shufflenet_sees_a_macaw(models, backends):
    x = (planes(models, "parrot.jpg", 224) / 255 - per_channel(0.485, 0.456, 0.406)) / per_channel(0.229, 0.224, 0.225)
    (scores,) = run(models / "shufflenet_v2_qop.onnx", x, backends, transposes=17)  # 16 are its channel shuffles
    assert scores.argmax() == 88


def test_fastestdet_finds_a_person(models, backends):
    x = planes(models, "grace_hopper.bmp", 352)[:, ::-1] / 255
    session = check(models / "fastestdet_f32.onnx", [x], backends)
    (cells,) = session.run(x)
    transposed = sum(node.output.type.size for node in nodes_of(session, "Transpose"))
    assert transposed <= x.size + cells.size  # its output may be transposed whole or in its parts
    scores = (cells[0, :1] ** 0.6 * cells[0, 5:] ** 0.4).max((1, 2))
    assert (scores.argmax(), scores.max()) == (0, pytest.approx(0.88, abs=0.03))


def test_yunet_finds_a_face(models, backends):
    outputs = run(models / "yunet_dynamic_f32.onnx", planes(models, "grace_hopper.bmp", 320)[:, ::-1], backends, 1)
    assert max(np.sqrt(outputs[i] * outputs[i + 3]).max() for i in range(3)) == pytest.approx(0.937, abs=0.02)


def test_yunet_at_another_size_and_batch(models):
    x = planes(models, "grace_hopper.bmp", 288, 320)
    run(models / "yunet_dynamic_f32.onnx", np.concatenate([x, x[:, ::-1]]), ["CpuRef"], transposes=1)


def test_retinaface_finds_a_face(models, backends):
    x = planes(models, "grace_hopper.bmp", 640)[:, ::-1] - per_channel(104, 117, 123)
    assert run(models / "retinaface_qdq.onnx", x, backends, transposes=1)[1][0, :, 1].max() > 0.98


def test_silero_hears_speech(models, backends):
    with wave.open(str(models / "inputs/yes.wav")) as file:
        samples = np.pad(np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768), (64, 0))
    session, state, heard = strop.Session(models / "silero_vad_f32.onnx", backends), np.zeros((2, 1, 128), "f4"), []
    expected = oracle(models / "silero_vad_f32.onnx")
    for start in range(0, len(samples) - 576, 512):
        inputs = [samples[None, start : start + 576], state, np.array(16000)]
        probability, state = session.run(inputs)
        assert_meets_contract([probability, state], expected(inputs))
        heard.append(probability.item())
    assert max(heard) == pytest.approx(0.999, abs=0.002)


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
