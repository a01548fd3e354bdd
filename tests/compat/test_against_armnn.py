"""The same scripts on the real PyArmNN and on ours, and the files that the real Arm NN serialises."""

import numpy as np
import pytest

import strop
from strop.compat import pyarmnn as ann
from tests.compat.scripts import api, layers
from tests.compat.scripts.models import run_model
from tests.support.contract import assert_meets_contract, random_array

SMALL = ["mlperf_resnet8_f32.tflite", "mlperf_kws_i8.tflite"]
# Arm NN 20.08 cannot parse the other two reference models, BlazeFace and MoveNet.
REFERENCE = [
    "mobilenet_v1_025_224_f32.tflite",
    "mobilenet_v2_224_u8.tflite",
    "mobilenet_v2_224_i8.tflite",
    "ssd_mobilenet_v1_u8.tflite",
]


def assert_as_armnn(name, actual, expected):
    """Arm NN's reference backend rounds real values, so a byte may be one step from the integer arithmetic."""
    if name.startswith("lstm"):  # the first output is scratch memory
        actual, expected = actual[1:], expected[1:]
    assert len(actual) == len(expected)
    for got, want in zip(actual, expected, strict=True):
        if want.dtype.itemsize == 1 and want.max() > 1:
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            np.testing.assert_allclose(got.astype(int), want.astype(int), rtol=0, atol=1)
        else:
            assert_meets_contract([got.view(want.dtype) if got.dtype == bool else got], [want])


@pytest.fixture(scope="module")
def layer_results(real_armnn):
    return real_armnn.run("layers.py")


@pytest.mark.parametrize("name", layers.CASES)
def test_a_layer_built_in_code(layer_results, name):
    assert_as_armnn(name, layers.run_case(ann, name)[1], layer_results[name][1])


@pytest.mark.parametrize("name", [name for name in layers.CASES if "SoftReLu" not in name])
def test_a_layer_from_a_file(real_armnn, layer_results, name):
    """SoftReLu is left out, since Arm NN 20.08 writes Sigmoid in its place."""
    inputs, expected = layer_results[name]
    with strop.Session(real_armnn.serialized(name), ["CpuRef"]) as session:
        outputs = session.run({f"x{slot}": array for slot, array in enumerate(inputs)})
        by_name = dict(zip((info.name for info in session.outputs), outputs, strict=True))
    assert_as_armnn(name, [by_name[f"y{slot}"] for slot in range(len(expected))], expected)


@pytest.mark.parametrize("name", ["conv_nchw", "depthwise_s8_nhwc", "pool_ceiling_Average_0_nchw", "TanH_u8"])
def test_a_layer_on_generated_kernels(layer_results, name):
    assert_as_armnn(name, layers.run_case(ann, name, ["CpuAcc"])[1], layer_results[name][1])


@pytest.fixture(scope="module")
def api_results(real_armnn):
    return api.main(ann, None), real_armnn.run("api.py")


def test_calls_give_and_raise_the_same(api_results):
    ours, theirs = (results["outcomes"] for results in api_results)
    assert ours == theirs
    assert {ours[fault] for fault in api.FAULTS} == {("RuntimeError", True)}


def test_the_profile_has_the_same_outline(api_results):
    ours, theirs = api_results
    assert ours["profile"] == theirs["profile"]


def test_every_name_is_there_with_the_same_default(api_results):
    ours, theirs = (results["surface"] for results in api_results)
    assert len(theirs) > 300
    assert {name: ours.get(name, "missing") for name in theirs} == theirs


@pytest.fixture(scope="module")
def model_results(real_armnn, models):
    for name in SMALL + REFERENCE:
        (real_armnn.folder / name).symlink_to(models / name)
    for name in SMALL:
        (info,) = strop.Session(models / name, ["CpuRef"]).inputs
        data = random_array(np.random.default_rng(0), info.dtype, (1, *info.shape[1:]))
        np.save(real_armnn.folder / f"{name}.npy", data)
    return real_armnn.run("models.py", *(real_armnn.folder / name for name in SMALL + REFERENCE))


@pytest.mark.parametrize("name", SMALL + REFERENCE)
def test_a_parsed_model(real_armnn, model_results, name):
    path = real_armnn.folder / name
    facts, outputs = run_model(ann, str(path), np.load(f"{path}.npy") if name in SMALL else None)
    assert facts == model_results[name][0]
    assert_as_armnn(name, outputs, model_results[name][1])


@pytest.mark.parametrize("name", SMALL + REFERENCE)
def test_a_serialised_model_gives_what_its_tflite_file_gives(real_armnn, model_results, name):
    paths = real_armnn.folder / name, real_armnn.serialized(name)
    with strop.Session(paths[0], ["CpuRef"]) as original, strop.Session(paths[1], ["CpuRef"]) as serialised:
        (info,) = serialised.inputs
        data = random_array(np.random.default_rng(1), info.dtype, info.shape)
        by_name = dict(zip((info.name for info in serialised.outputs), serialised.run(data), strict=True))
        assert_meets_contract([by_name[info.name] for info in original.outputs], original.run(data))
