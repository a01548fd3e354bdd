"""Inputs, pictures and labels, as people save them."""

from pathlib import Path

import numpy as np
import onnx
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
        "1500,\t-0.25:3,0.5,",
        "width,height in cm\n1500,-0.25\n3,0.5",
        "Export of 3 May,\n,\nx1,x2\n1500,-0.25\n,\n3,0.5",
        ",a,b\n0,1500,-0.25\n1,3,0.5",
        ",0,1,2,3\n0,1500,-0.25,3,0.5",
        "0,1\n1500,-0.25\n3,0.5",
        ";1500;;-0,25;;\n;3;;0,5;;",
        "value\n1500\n-0.25\n3\n0.5",
        "[\n\t[1500, -0.25],\n\t[3, 0.5]\n]",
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
        (b"a,b\n1,2\nc,4", "line 3: 'c' is not a number"),
        (b"NA,2\n3,4\n5,6", "line 1: 'NA' is not a number"),
        (b'"1,500.5",2,3,4', "if '1,500' is one number"),
        (b"1,,2,3,4", "line 1: cell 2 is empty"),
        (b",1,2,3,4", "line 1: cell 1 is empty"),
        (b'a;b;c\n1;"";2\n;3;4', "line 2: cell 2 is empty"),
        (b"1\t\t2\t3\t4", "line 1: cell 2 is empty"),
        (b"RIFF\xff\x00", "or give a picture or a .npy"),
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


@pytest.mark.parametrize("name", ["y.npz", "y.pb"])
def test_what_is_written_is_read_back(strop, name):
    strop(RUN, "x.txt", "-w", name)
    stored = np.load(name)["y"] if name == "y.npz" else onnx.numpy_helper.to_array(onnx.load_tensor(name))
    assert stored.tolist() == [[-1, 2, -3.5, -4]]
    assert strop(RUN, name).values("y") == [[1, -2, 3.5, 4]]
    Path(name).write_bytes(Path(name).read_bytes()[:-9])
    assert f"{name} is not a" in strop(RUN, name).refusal


def test_one_npz_holds_every_input(strop):
    np.savez("in.npz", b=[1, 2], a=[10, 20])
    assert strop("run pair.tflite -c CpuRef -d in.npz").values("difference") == [[9, 18]]
    assert "none is called 'x'" in strop(RUN, "in.npz").refusal


def test_a_transposed_table_and_a_repeated_flag_are_told(strop):
    write_identity(((2, 3),))
    Path("in.csv").write_text("1,2\n3,4\n5,6\n")
    finished = strop("run same.tflite -c CpuRef -d in.csv -I 2 --iterations 1")
    assert finished.values("y0") == [[1, 2, 3, 4, 5, 6]]
    assert "has 3 rows of 2" in finished.err
    assert "-I/--iterations is given more than once" in finished.err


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


RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("in.tiff", RAMP / np.float32(255)),
        ("in.tiff", RAMP.astype(np.int32)),
        ("in.tiff", RAMP * np.uint16(257)),
        ("in.pgm", RAMP * np.uint16(257)),
        ("in.png", np.dstack([0 * RAMP, 255 - RAMP])),
        ("in.png", np.dstack([0 * RAMP] * 3 + [255 - RAMP])),
        ("in.jp2", RAMP),
        ("in.tga", RAMP),
    ],
)
def test_a_picture_reads_as_it_looks(strop, name, pixels):
    write_identity(((1, 16, 16, 1), "uint8", (1.0, 0)))
    Image.fromarray(pixels).save(name)
    assert strop("run same.tflite -c CpuRef -w out.npy -d", name).status == 0
    assert np.array_equal(np.load("out.npy").squeeze(), RAMP)


def test_a_picture_without_an_extension(strop):
    write_identity(((1, 1, 2, 1), "uint8", (1.0, 0)))
    Image.fromarray(np.uint8([[3, 9]])).save("download", "PNG")
    Path("values").write_text("4 8")
    assert strop("run same.tflite -c CpuRef -d download,values").values("y0") == [[3, 9], [4, 8]]


def test_a_transparent_entry_of_a_palette_is_white(strop):
    write_identity(((1, 1, 2, 1), "uint8", (1.0, 0)))
    Image.fromarray(np.uint8([[0, 9]])).convert("P").save("in.gif", transparency=0)
    finished = strop("run same.tflite -c CpuRef -d in.gif")
    assert finished.values("y0") == [[255, 9]]
    assert "laying it on white" in finished.err


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (RAMP * np.float32(4), "floats from 0 to 1020"),
        (RAMP - np.int32(9), "integers from -9 to 246"),
        (RAMP.astype(np.uint16), "only from 0 to 255, which is black"),
        (np.dstack([RAMP | 255, RAMP]), "transparent where it is not white"),
    ],
)
def test_pictures_with_no_agreed_look(strop, pixels, cause):
    write_identity(((1, 2, 2, 3),))
    Image.fromarray(pixels).save("in.tiff")
    assert cause in strop("run same.tflite -d in.tiff").refusal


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
        "class;name\n3;dog\n0;ant\n1;big, café\n2;cow",
        "label\tclass\tcount\n3\tdog\t7\n0\tant\t7\n1\tbig, café\t9\n2\tcow\t0",
        "Our animals\n\nsep=;\n;name\n3;dog\n0;ant\n1;big, café\n2;cow",
        "| id | name |\n|--|--|\n| 3 | dog |\n| 0 | ant |\n| 1 | big, café |\n| 2 | cow |",
        "dog 3\nant 0\nbig, café 1\ncow 2",
        "1. ant\n2. big, café\n3. cow\n4. dog",
        "0 background\n1 ant\n2 big, café\n3 cow\n4 dog",
        '{"dog": 3, "ant": 0, "big, café": 1, "cow": 2}',
        '{"model_type": "vit", "id2label": {"3": "dog", "0": "ant", "1": "big, café", "2": "cow"}}',
        '[{"id":4,"name":"dog"}, {"id":1,"name":"ant"}, {"id":2,"name":"big, café"}, {"id":3,"name":"cow"}]',
        '// in order\n["ant", "big,\\u00a0café", "cow", "dog"]',
        "['ant', 'big, café', 'cow', 'dog']",
        "path: x\nnames:\n  0: ant # small\n  1: big, café\n  2: cow\n  3: dog\nnc: 4",
        "nc: 4\nnames: ['ant', 'big, café', 'cow', 'dog']",
        "item { id: 2 name: 'big, café' }\nitem {\n name: 'ant'\n id: 1\n}\nitem { id: 4 name: 'dog' }",
        "Class labels\nant\nbig, café\ncow\ndog",
        "name\nant\nbig, café\ncow\ndog",
        "Farm survey\nMay 2024\n\nant\nbig, café\ncow\ndog",
        "# in order\nant\nbig, café\n# mammals\ncow\ndog",
    ],
)
def test_labels(strop, text):
    Path("labels.txt").write_bytes(text.encode())
    out = strop(RUN, "x.txt", "--labels", "labels.txt", "--top", "2", "-N").out
    assert "Top classes of y:\n    2.0000     1  big, café\n   -1.0000     0  ant\nInfo" in out


@pytest.mark.parametrize("names", [["#", "##ing", "[PAD]", "{"], [f"level {n}" for n in (2, 1, 4, 3)], list("3120")])
def test_labels_that_look_like_something_else(strop, names):
    Path("labels.txt").write_text("\n".join(names))
    out = strop(RUN, "x.txt", "--labels", "labels.txt", "--top", "2", "-N").out
    assert f"2.0000     1  {names[1]}\n   -1.0000     0  {names[0]}\n" in out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ant\ncow\ndog\n", "holds 3 label(s), but no output"),
        ("ant\nbee\ncow\ndog\neel", "holds 5 label(s), but no output"),
        ('id,name\n0,ant\n1",bee', "holds 2 label(s), but no output"),
        ('["ant\\nbee"]', "holds 1 label(s), but no output"),
        ("# animals\nant\ncow\ndog", "holds 3 label(s), but no output"),
        ("id,name\n0,ant\n1,bee\n1,cow\n3,dog", "gives the number 1 to both 'bee' and 'cow'"),
        ("id,name\n0,ant\n,bee\n1,cow\n3,dog", "the id of 'bee' is '', not a number"),
        ('["ant",\n"bee",\n"cow",\n"dog"', "is not valid JSON"),
        ('{"a": "ant", "b": "bee", "c": "cow", "d": "dog"}', "neither a list of names nor"),
    ],
)
def test_labels_that_are_refused(strop, text, cause):
    Path("labels.txt").write_text(text)
    assert cause in strop(RUN, "x.txt", "--labels", "labels.txt").refusal


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
def test_detections_in_either_order(strop, order):
    arrays = [np.float32(x) for x in ([[[0, 0.1, 0.5, 1], [0] * 4]], [[1, 0]], [[0.75, 0]], [1])]
    write_identity(*((arrays[i].shape,) for i in order))
    for i in order:
        np.save(f"{i}.npy", arrays[i])
    Path("labels.txt").write_text("???\nant\ncow\n")
    out = strop("run same.tflite -c CpuRef --labels labels.txt -d", ",".join(f"{i}.npy" for i in order)).out
    assert "the best 1 of 1" in out
    assert "0.7500     1  cow  [0.00, 0.10, 0.50, 1.00]\ny0" in out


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
