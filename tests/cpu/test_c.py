"""`strop.compile(format="c")`: the object is linked with a C compiler and run."""

import platform
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import strop
from tests.support.contract import assert_meets_contract, random_array
from tests.support.deployed_models import BRANCHING, SWITCHED, WINDOWED, dense, looping
from tests.support.onnx_models import floats, oracle, parsed
from tests.support.pythons import PROCESSORS, bare_aarch64_python, output_of
from tests.support.small_models import convolution_network, recurrent_network

STRICT = ("-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic")
X = floats(np.random.default_rng(1), 5, 16)
pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="install a C compiler")


def build(model, folder, *flags, arm=None, **keywords):
    """The command that runs the example. `arm` names an Arm target."""
    triple, qemu = ("arm-linux-gnueabihf", "qemu-arm") if arm == "armv7" else ("aarch64-linux-gnu", "qemu-aarch64")
    if arm and not (shutil.which(f"{triple}-gcc") and shutil.which(qemu)):
        pytest.skip(f"install gcc-{triple}, its C library and qemu-user")
    strop.compile(model, folder, format="c", **keywords | ({"device": f"cpu:{arm}"} if arm else {}))
    output_of(f"{triple}-gcc" if arm else "cc", *STRICT, *flags, "example.c", "model.o", cwd=folder)
    emulator = [qemu, "-cpu", PROCESSORS.get(arm, "cortex-a9"), "-L", f"/usr/{triple}"] if arm else []
    return [*emulator, folder / "a.out"]


def run(program, inputs, like=(), *words, status=0):
    """The outputs, with the types and shapes of `like`; or the message of a run that must fail."""
    paths = [program[-1].with_name(f"{number}.raw") for number in range(len(inputs) + max(len(like), 1))]
    for array, path in zip(inputs, paths, strict=False):
        array.tofile(path)
    printed = output_of(*program, *paths, *words, status=status)
    pairs = zip(paths[len(inputs) :], like, strict=False)
    return printed if status else [np.fromfile(path, array.dtype).reshape(array.shape) for path, array in pairs]


def assert_same_bytes(outputs, expected):
    assert [array.tobytes() for array in outputs] == [array.tobytes() for array in expected]


@pytest.mark.parametrize(
    "flags", [("-pie", "-fPIE"), ("-no-pie", "-fno-pie"), ("-static",), ("-O2", "-fopenmp")], ids=lambda f: f[-1]
)
@pytest.mark.parametrize("arm", [None, "dotprod", "armv7"])
def test_it_links_in_every_way_and_gives_the_references_bytes(tmp_path, flags, arm, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    network = convolution_network(48, quantized=True)
    x = random_array(np.random.default_rng(0), np.dtype("int8"), (1, 48, 48, 8))
    expected = strop.Session(network, "CpuRef").run(x)
    assert_same_bytes(run(build(network, tmp_path, *flags, arm=arm), [x], expected), expected)


REFERENCE_MODELS = {
    "mobilenet_v1_025_224_f32": "neon",
    "mobilenet_v2_224_i8": "dotprod",
    "mobilenet_v2_224_u8": "i8mm",
    "ssd_mobilenet_v1_u8": "neon",
    "blazeface_short_f16": "neon",
    "movenet_lightning_i8": "dotprod",
}


@pytest.mark.parametrize("name", REFERENCE_MODELS)
@pytest.mark.parametrize("emulated", [False, True], ids=["here", "aarch64"])
def test_the_reference_models(name, emulated, models, tmp_path):
    """Integers are the same bytes everywhere. Floats are those of Python with the same target and schedules."""
    session, target = strop.Session(path := models / f"{name}.tflite"), REFERENCE_MODELS[name] if emulated else None
    (info,) = session.inputs
    expected = session.run(x := random_array(np.random.default_rng(0), info.dtype, info.shape))
    outputs = run(build(path, tmp_path, arm=target, threads=session.threads), [x], expected)
    assert_meets_contract(outputs, expected)
    if emulated and any(array.dtype.kind == "f" for array in outputs):
        strop.compile(path, tmp_path / "model.strop", device=f"cpu:{target}", threads=session.threads, shapes=[x.shape])
        np.save(tmp_path / "x.npy", x)
        script = "import numpy, strop; numpy.savez('y', *strop.load('model.strop').run(numpy.load('x.npy')))"
        output_of(*bare_aarch64_python(tmp_path, target), "-c", script, cwd=tmp_path)
        expected = np.load(tmp_path / "y.npz").values()
    assert_same_bytes(outputs, expected)


def test_open_sizes_are_given_or_follow_from_the_files(tmp_path):
    program = build(model := dense("rows"), tmp_path, max_sizes={"rows": 8})
    for rows, words in ((5, ()), (2, ("rows=2",))):
        expected = oracle(model)([X[:rows]])
        assert_meets_contract(run(program, [X[:rows]], expected, *words), expected)
    assert "does not take these sizes" in run(program, [np.tile(X, (2, 1))], (), "rows=10", status=1)
    assert "must have 192 bytes" in run(program, [X], (), "rows=3", status=1)


def test_the_signatures_assumptions_are_checked(tmp_path):
    program, x = build(WINDOWED, tmp_path), floats(np.random.default_rng(0), 1, 1, 9, 14)
    expected = oracle(WINDOWED)([x])
    assert_meets_contract(run(program, [x], expected, "height=9"), expected)
    for sizes in ((0, 14), (2**31 - 1, 2**31 - 1), (2**40, 9)):
        assert "does not take" in run(program, [x], (), f"height={sizes[0]}", f"width={sizes[1]}", status=1)


def test_a_value_that_decided_the_graph_is_checked(tmp_path):
    x = np.float32([1, 2])
    program = build(SWITCHED, tmp_path, inputs=[x, 16000])
    assert_same_bytes(run(program, [x, np.int64(16000)], [x]), [-x])
    assert "does not have the value" in run(program, [x, np.int64(8000)], status=1)


def test_a_loop_runs_natively(tmp_path):
    x = np.float32([[1, 2], [3, 4]])
    assert_same_bytes(run(build(looping("Abs"), tmp_path), [x, np.int64(3)], [x]), [8 * x])


def test_an_index_out_of_range_is_a_status(tmp_path):
    model = parsed("g (float[4] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    program, x = build(model, tmp_path), np.float32([1, 2, 3, 4])
    assert run(program, [x, np.int64([2])], [x[:1]])[0] == 3
    assert "index is out of range" in run(program, [x, np.int64([4])], status=1)


@pytest.mark.parametrize("computed", ["Neg", "Identity"])
def test_outputs_that_are_inputs_constants_or_each_other(tmp_path, computed):
    model = parsed(
        f"""g (float[2, 3] x, float[2] unread) =>
        (float[6] flat, float[2, 3] y, float[2, 3] again, float[2] c, float[6] v) {{
            six = Constant<value_ints = [6]>()
            y = {computed}(x) flat = Reshape(y, six) again = Identity(y) v = Reshape(x, six)
            c = Constant<value_floats = [7.0, 8.0]>()
        }}"""
    )
    inputs = [floats(np.random.default_rng(0), 2, 3), np.zeros(2, np.float32)]
    expected = oracle(model)(inputs)
    assert_same_bytes(run(build(model, tmp_path), inputs, expected), expected)


def test_two_models_link_together_and_threads_share_one(tmp_path):
    strop.compile(recurrent_network(), tmp_path / "sums", format="c", prefix="sums")
    strop.compile(convolution_network(48, quantized=True), tmp_path / "picture", format="c", prefix="picture")
    sources = Path(__file__).with_name("two_models.c"), "sums/model.o", "picture/model.o"
    output_of("cc", *STRICT, "-I.", "-pthread", *sources, cwd=tmp_path)
    assert output_of(tmp_path / "a.out") == "sum 3, shape 4: 1 48 48 16, 0 runs differ, the pool was used\n"
    symbols = [line.split()[-2:] for line in output_of("nm", tmp_path / "picture/model.o").splitlines()]
    assert {name for kind, name in symbols if kind == "U"} <= {"memcpy"}
    assert all(name.startswith("picture_") for kind, name in symbols if kind.isupper() and kind != "U")
    assert not [name for kind, name in symbols if kind in "bBdD"]


def test_a_processor_that_lacks_the_instructions_is_told(tmp_path):
    program = build(dense(5), tmp_path, arm="dotprod")
    program[2] = PROCESSORS["neon"]
    assert "processor lacks" in run(program, [X], status=1)
    if platform.machine() == "x86_64":
        program = ["qemu-x86_64", "-cpu", "Nehalem", *build(dense(5), tmp_path, device="cpu:avx2")]
        assert "processor lacks" in run(program, [X], status=1)


@pytest.mark.parametrize(
    ("device", "system", "start"),
    [
        ("cpu:avx2", "windows", "6486"),
        ("cpu:neon", "windows", "64aa"),
        ("cpu:avx2", "macos", "cffaedfe07000001"),
        ("cpu:dotprod", "macos", "cffaedfe0c000001"),
    ],
)
def test_other_systems_get_their_own_format_of_object(tmp_path, device, system, start):
    strop.compile(dense(), tmp_path, format="c", device=device, system=system)
    assert (tmp_path / "model.o").read_bytes().hex().startswith(start)


def test_names_from_the_model_cannot_break_the_header(tmp_path):
    network = strop.Network()
    network.output(network.add("NEG", network.input('a */ "b" /* ??/\n\\', (2,))))
    assert run(build(network, tmp_path), [np.float32([1, 2])], [np.float32([0, 0])])[0].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (dense(on_reference=True), {}, r"the model runs .*'Det\d' \(Det\) on CpuRef"),
        (looping("Det"), {}, r"the model runs .*inner.*\(Det\).* on CpuRef"),
        (BRANCHING, {}, "picks a branch"),
        (dense(), {"device": "cpu:neon,cpu:avx2"}, "one device and one system"),
        (dense(), {"prefix": "2 fast"}, "not a name in C"),
    ],
    ids=["CpuRef", "loop", "branch", "targets", "prefix"],
)
def test_refusals_write_nothing(tmp_path, model, keywords, message):
    with pytest.raises(strop.Error, match=message):
        strop.compile(model, tmp_path / "out", format="c", **keywords)
    assert not (tmp_path / "out").exists()
