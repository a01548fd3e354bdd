"""Every pretrained TFLite model: the numeric contract against LiteRT, and the manifest's known answers."""

import csv
import functools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

import strop
from tests.support.contract import assert_meets_contract
from tests.support.tflite_cases import noise
from tests.support.tflite_writer import invoke, litert, serialized


def picture(name, scale=1.0, offset=0.0):
    def load(folder, info):
        height, width, channels = info.shape[1:] if len(info.shape) == 4 else (*info.shape[1:], 1)
        image = (
            Image.open(folder / name).convert("RGB" if channels == 3 else "L").resize((width, height), Image.BILINEAR)
        )
        pixels = np.asarray(image)
        return pixels if info.dtype == np.uint8 else stored(pixels * scale + offset, info)

    return load


def signed_bytes(name):
    """TFLite Micro's test pictures hold int8 values as their bytes."""
    return lambda folder, info: np.asarray(Image.open(folder / name).convert("L")).view("int8")


def recording(name, dtype="float32"):
    def load(folder, info):
        features = np.fromfile(folder / name, dtype)
        return features if features.dtype == info.dtype else stored(features, info)

    return load


def random(folder, info):
    return noise(info.shape[1:], info.dtype)


def stored(real, info):
    if q := info.quantization:
        real = np.clip(np.rint(real / q.scale) + q.zero_point, np.iinfo(info.dtype).min, np.iinfo(info.dtype).max)
    return real.astype(info.dtype)


def top(label):
    return lambda outputs, folder: outputs[0].argmax() == label


def face(anchor, score):
    def holds(outputs, folder):
        logits = outputs[1].ravel()
        return logits.argmax() == anchor and 1 / (1 + np.exp(-logits.max())) == pytest.approx(score, abs=0.005)

    return holds


def objects(*labels):
    return lambda outputs, folder: outputs[1][outputs[2] > 0.6].tolist() == list(labels)


def squat(folder):
    with (folder / "squat_movenet_reference.csv").open() as file:
        return np.array([[float(row["keypoint_y"]), float(row["keypoint_x"])] for row in csv.DictReader(file)])


def movenet_pose(outputs, folder):
    return np.linalg.norm(outputs[0][0, 0, :, :2] - squat(folder), axis=1).max() < 0.04


def blazepose_pose(outputs, folder):
    in_both = [0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]
    return np.median(np.linalg.norm(outputs[0].reshape(39, 5)[in_both, 1::-1] / 256 - squat(folder), axis=1)) < 0.025


def person_mask(outputs, folder):
    mask = outputs[0][0, :, :, 0]
    return (mask > 0.5).mean() == pytest.approx(0.58, abs=0.01) and mask[128, 128] > 0.99 and mask[0, 0] < 0.01


def person_segment(outputs, folder):
    return outputs[0][0, 128, 128].argmax() == 15  # PASCAL VOC's person


SIGNED, UNIT = (1 / 127.5, -1), (1 / 255, 0)
MACAW, EGYPTIAN_CAT, UNIFORM = top(89), top(286), top(653)
IMAGENET = [(picture("parrot.jpg"), MACAW), (picture("cat.bmp"), EGYPTIAN_CAT), (picture("grace_hopper.bmp"), UNIFORM)]
WAKE = [(picture("grace_hopper.bmp", *UNIT), top(1)), (picture("no_person_96.bmp", *UNIT), top(0))]
YES, NINE = [(recording("yes_mfcc_49x10_f32.bin"), top(9))], [(picture("mnist_nine.bmp", *UNIT), top(9))]
CASES = {
    "mobilenet_v1_025_224_f32": [(picture("parrot.jpg", *SIGNED), MACAW), (picture("cat.bmp", *SIGNED), EGYPTIAN_CAT)],
    "mobilenet_v2_224_u8": IMAGENET,
    "mobilenet_v2_224_i8": IMAGENET,
    "ssd_mobilenet_v1_u8": [
        (picture("grace_hopper.bmp"), objects(0, 31)),
        (picture("cat.bmp"), objects(16)),
        (picture("parrot.jpg"), objects(15)),
    ],
    "blazeface_short_f16": [
        (picture("grace_hopper.bmp", *SIGNED), face(209, 0.899)),
        (picture("no_person_96.bmp", *SIGNED), face(317, 0.257)),
    ],
    "blazeface_full_sparse_f16": [
        (picture("grace_hopper.bmp", *SIGNED), face(889, 0.871)),
        (picture("no_person_96.bmp", *SIGNED), face(989, 0.085)),
    ],
    "movenet_lightning_i8": [(picture("squat.bmp"), movenet_pose)],
    "blazepose_lite_f16": [(picture("squat.bmp", *UNIT), blazepose_pose)],
    "deeplabv3_257_f32": [(picture("grace_hopper.bmp", *SIGNED), person_segment)],
    "selfie_segmentation_f16": [(picture("grace_hopper.bmp", *UNIT), person_mask)],
    "mlperf_resnet8_f32": [(picture("cat.bmp"), top(3))],
    "mlperf_resnet8_i8": [(picture("cat.bmp"), top(3))],
    "mlperf_vww_f32": WAKE,
    "mlperf_vww_i8": WAKE,
    "person_detect_i8": [(signed_bytes("person_96.bmp"), top(1)), (signed_bytes("no_person_96.bmp"), top(0))],
    "mlperf_kws_i8": YES,
    "mlperf_kws_hybrid": YES,
    "micro_speech_i8": [(recording("yes_micro_features_49x40_i8.bin", "int8"), top(2))],
    "ds_cnn_i16": [(recording("yes_mfcc40ms_49x10_f32.bin"), top(2))],
    "mnist_lstm_f32": [*NINE, (random, None)],
    "mnist_lstm_i8": [*NINE, (random, None)],
    "mlperf_ad_i8": [(random, None)],
    "keyword_svdf_scrambled_i8": [(random, None)] * 12,
}


def oracle(path):
    data = path.read_bytes()
    if path.stem == "person_detect_i8":  # LiteRT takes it once its biases name their only axis
        model = schema.ModelT.InitFromPackedBuf(data)
        for tensor in model.subgraphs[0].tensors:
            if len(tensor.shape) == 1 and tensor.quantization:
                tensor.quantization.quantizedDimension = 0
        data = serialized(model)
    return litert(data, reference=path.stem != "selfie_segmentation_f16")


@functools.cache
def runs(path, info):
    """Each input, with LiteRT's outputs. State carries over from one to the next."""
    interpreter, shape = oracle(path), (1, *info.shape[1:])
    inputs = [load(path.parent / "inputs", info).reshape(shape) for load, _ in CASES[path.stem]]
    return [(x, invoke(interpreter, [x])) for x in inputs]


def test_every_model_has_a_case(models):
    assert {path.stem for path in models.glob("*.tflite")} == CASES.keys()


@pytest.mark.usefixtures("quick_pocl")
@pytest.mark.parametrize("name", CASES)
def test_model(name, backends, models):
    path = models / f"{name}.tflite"
    with strop.Session(path, backends) as session:
        for (x, expected), (_, answer) in zip(runs(path, session.inputs[0]), CASES[name], strict=True):
            outputs = session.run(x)
            assert_meets_contract(outputs, expected)
            assert answer is None or answer(outputs, models / "inputs")
        assert {step.backend for step in session.steps} == {backends[0]}
