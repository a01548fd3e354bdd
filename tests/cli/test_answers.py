"""With labels or a picture, `strop run` leads with the answer, and takes what it can from the model's metadata."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from PIL import Image

from tests.support.onnx_models import parsed


def test_the_answer_comes_first_and_once_for_each_picture(strop, models):
    pictures = [models / "inputs" / name for name in ("parrot.jpg", "cat.bmp")]
    flags = models / "mobilenet_v2_224_i8.tflite", "-d", ",".join(map(str, pictures))
    lines = strop("run --top 1 -I 5", *flags).out.splitlines()
    assert [line.split(maxsplit=2)[2] for line in lines if line.startswith("    ")] == ["Egyptian cat", "macaw"]
    assert lines[0] == f"{pictures[1]}:"
    assert len(lines) < 15 and max(map(len, lines)) < 200
    assert strop("run --top 1", *flags).out.count("Top classes") == 2


def test_a_segmentation_under_the_models_own_labels(strop, models):
    out = strop("run", models / "deeplabv3_257_f32.tflite", "-d", models / "inputs/cat.bmp").out
    assert [line.split()[2] for line in out.splitlines()[1:3]] == ["background", "cat"]
    assert "(pixel - 127.5) / 127.5, as the model's metadata says" in out


def test_detections_under_the_models_own_labels(strop, models):
    out = strop(
        "run --top 2 -c CpuRef", models / "ssd_mobilenet_v1_u8.tflite", "-d", models / "inputs/grace_hopper.bmp"
    ).out
    assert [line.split()[2] for line in out.splitlines()[1:3]] == ["person", "tie"]


def test_onnx_properties_and_the_flags_that_override_them(strop):
    model = onnx.load_from_string(parsed("g (float[1,3,2,2] x) => (float[1,3,1,1] y) { y = GlobalMaxPool(x) }"))
    properties = {"Image.NominalPixelRange": "Normalized_0_1", "Image.BitmapPixelFormat": "Bgr8"}
    helper.set_model_props(model, properties | {"names": "{0: 'blue', 1: 'green', 2: 'red'}"})
    onnx.save(model, "m.onnx")
    Image.new("RGB", (2, 2), (255, 0, 51)).save("in.png")
    finished = strop("run m.onnx -c CpuRef -d in.png --top 1")
    assert finished.out.startswith("Top classes of y:\n    1.0000     2  red\n")
    assert finished.values("y") == [[0.2, 0, 1]]
    Path("labels.txt").write_text("b\ng\nr")
    assert "255.0000     2  r\n" in strop("run m.onnx -c CpuRef -d in.png --mean 0 --labels labels.txt").out

    np.save("in.npy", np.ones((1, 3, 2, 2)))  # ExecuteNetwork's kind of command line keeps its log
    out = strop("run m.onnx -c CpuRef -d in.npy").out
    assert out.startswith("Info: Strop") and "Top classes" not in out
