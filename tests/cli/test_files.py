"""Inputs, pictures and labels, as people save them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.tflite_writer import ModelWriter

RUN = "run neg.tflite -c CpuRef -d"
VALUES = np.float32([[1500, -0.25, 3, 0.5]])


@pytest.mark.parametrize(
    "text",
    [
        "1500 -0.25 3 0.5",
        "\ufeff1500\r\n\r\n-.25\r\n3\r\n+0.5\r\n",
        "1500,\t-0.25:3,,0.5,",
        '"1500";"-0.25";"3";"0.5"',
        "sep=;\n1500;-0,25;3;0,5",
        "1.5E+03 \N{MINUS SIGN}2.5e-1 3. 0.5",
        "[[1500, -0.25],\n [3, 0.5]]",
        "(1500, -0.25, 3, 0.5)",
        "# saved by numpy\n1500 -0.25 # two\n3 0.5",
        repr(VALUES),
        repr(list(VALUES[0])),
        "y, Float32 : 1500 -0.25 3 0.5 ",
    ],
)
def test_text(strop, text):
    Path("in.txt").write_bytes(text.encode())
    assert strop(RUN, "in.txt").values("y") == (-VALUES).tolist()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"1 2 3", "holds 3 values, but input 'x' [1,4] takes 4"),
        (b"1 2 3 4 5", "holds 5 values, but input 'x' [1,4] takes 4"),
        (b"", "holds 0 values"),
        (b"a,b\n1,2\n3,4", "line 1: 'a' is not a number"),
        (b"1,2\n3,#DIV/0!,4", "line 2: '#DIV/0!' is not a number"),
        (b"1;2\n1,500;4", "line 2: the comma in '1,500' may mark decimals or thousands"),
        (b"1,2\n(3.5),4", "line 2: (3.5) may be a negative number"),
        (b"[1 2 ... 4]", "printed in part"),
        (b"1 2 3 1e60", "cannot store as float32"),
        ("1 2 3 4".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_text_that_is_refused(strop, data, cause):
    Path("in.txt").write_bytes(data)
    assert cause in strop(RUN, "in.txt").refusal


@pytest.mark.parametrize("array", [VALUES, VALUES[0], VALUES.astype(">f8"), VALUES.astype(np.float16)])
def test_npy(strop, array):
    np.save("in.npy", array)
    assert strop(RUN, "in.npy").values("y") == (-VALUES).tolist()


def test_raw_bytes_and_bad_arrays(strop):
    Path("in.bin").write_bytes(VALUES.tobytes())
    assert strop(RUN, "in.bin").values("y") == (-VALUES).tolist()
    Path("in.bin").write_bytes(b"abc")
    assert "holds 3 bytes" in strop(RUN, "in.bin").refusal
    np.save("in.npy", VALUES.reshape(2, 2))
    assert "has the shape [2,2]" in strop(RUN, "in.npy").refusal
    Path("in.npy").write_bytes(Path("in.npy").read_bytes()[:-1])
    assert "not a whole .npy file" in strop(RUN, "in.npy").refusal
    np.save("in.npy", np.int32([1, 2, 3, 200]))
    assert "200, which input 'x' [1,4] cannot store as int8" in strop("run byte.tflite -d in.npy").refusal


def write_identity(*tensors):
    model = ModelWriter()
    inputs = [model.input(*tensor) for tensor in tensors]
    outputs = [
        model.op("RESHAPE", x, list(t[0]), name=f"y{i}") for i, (x, t) in enumerate(zip(inputs, tensors, strict=True))
    ]
    Path("same.tflite").write_bytes(model.finish(*outputs))


def test_fortran_order(strop):
    write_identity(((2, 3),))
    np.save("in.npy", np.asfortranarray(np.arange(6).reshape(2, 3)))
    assert strop("run same.tflite -c CpuRef -d in.npy").values("y0") == [[0, 1, 2, 3, 4, 5]]


@pytest.mark.parametrize(
    ("tensor", "flags", "expected"),
    [
        (((1, 1, 2, 3),), "", [1, -1, -0.6] * 2),
        (((1, 3, 1, 2),), "--std 255 --bgr", [0.2, 0.2, 0, 0, 1, 1]),
        (((1, 1, 1, 3),), "--mean 5,0,1 --std 10", [25, 0, 5]),
        (((1, 1, 1, 3), "uint8", (0.1, 3)), "", [255, 0, 51]),
        (((1, 1, 1, 3), "int8", (0.1, 3)), "", [127, -128, -77]),
        (((1, 1, 1, 3), "int8", (0.01, 3)), "--std 255", [103, 3, 23]),
        (((1, 2, 2),), "--mean 0", [82] * 4),
    ],
)
def test_pictures(strop, tensor, flags, expected):
    write_identity(tensor)
    Image.new("RGB", (9, 7), (255, 0, 51)).save("in.PNG")
    finished = strop(f"run same.tflite -c CpuRef -d in.PNG {flags}")
    np.testing.assert_allclose(finished.values("y0"), [expected], atol=1e-6)
    assert "pixel" in finished.out


def test_pictures_that_are_refused(strop):
    Path("in.png").write_text("not a picture")
    assert "is not the shape of one picture" in strop(RUN, "in.png").refusal
    write_identity(((1, 2, 2, 3),))
    assert "cannot decode the picture in.png" in strop("run same.tflite -d in.png").refusal


@pytest.mark.parametrize(
    "text",
    [
        "ant\nbig, café\ncow\ndog\n",
        "\ufeffant \r\n\r\nbig,\N{NO-BREAK SPACE}café\r\ncow\r\ndog\r\n\r\n",
        "background\nant\nbig, café\ncow\ndog",
        "0 ant\n1 big, café\n2 cow\n3 dog",
        'id,label\n0.0,ant\n1.0,"big, café"\n2.0,cow\n3.0,dog',
        "1: ant\n2: big, café\n3: cow\n4: dog",
        "{0: 'ant',\n 1: 'big, café',\n 2: 'cow',\n 3: 'dog'}",
        '["ant", "big, café", "cow", "dog"]',
        'ant,"big, café",cow,dog',
        'index,mid,display_name\n0,/m/a,ant\n1,/m/b,"big, café"\n2,/m/c,cow\n3,/m/d,dog',
        "Name;ID\ndog;3\nant;0\nbig, café;1\ncow;2",
    ],
)
def test_labels(strop, text):
    Path("labels.txt").write_bytes(text.encode())
    out = strop(RUN, "x.txt", "--labels", "labels.txt", "--top", "2", "-N").out
    assert "Top classes of y:\n    2.0000     1  big, café\n   -1.0000     0  ant\nInfo" in out


def test_labels_that_do_not_fit(strop):
    Path("labels.txt").write_text("ant\ncow\ndog\n")
    assert "holds 3 label(s), but no output" in strop(RUN, "x.txt", "--labels", "labels.txt").refusal


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
def test_detections_in_either_order(strop, order):
    arrays = [np.float32(x) for x in ([[[0, 0.1, 0.5, 1], [0] * 4]], [[1, 0]], [[0.75, 0]], [1])]
    write_identity(*((arrays[i].shape,) for i in order))
    for i in order:
        np.save(f"{i}.npy", arrays[i])
    Path("labels.txt").write_text("???\nant\ncow\n")
    out = strop("run same.tflite -c CpuRef --labels labels.txt -d", ",".join(f"{i}.npy" for i in order)).out
    assert "the best 1 of 1" in out
    assert "0.7500     1  cow  [0.00, 0.10, 0.50, 1.00]\nInfo" in out


@pytest.mark.parametrize(
    ("model", "picture", "labels", "answers"),
    [
        ("mobilenet_v1_025_224_f32.tflite", "parrot.jpg", "labels_imagenet_1001.txt", ["macaw"]),
        ("ssd_mobilenet_v1_u8.tflite", "grace_hopper.bmp", "labels_coco_90.txt", ["person", "tie"]),
    ],
)
def test_known_answers(strop, models, model, picture, labels, answers):
    files = "-m", models / model, "-d", models / "inputs" / picture, "--labels", models / "inputs" / labels
    out = strop(f"run -c CpuRef -N --top {len(answers)}", *files).out
    assert [line.split()[2] for line in out.splitlines() if line.startswith("    ")] == answers
