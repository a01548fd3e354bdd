"""The models that CpuAcc's speed is measured on, with their inputs."""

import os
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import platformdirs

import strop
from benchmarks.seeded import seeded_model
from benchmarks.seeded_applications import APPLICATIONS, seeded_application
from strop.api.inputs import implied_shapes
from tests.support.contract import assert_meets_contract, random_array

FOLDER = platformdirs.user_cache_path("strop-benchmarks")
REFERENCE = (
    "mobilenet_v1_025_224_f32",
    "mobilenet_v2_224_i8",
    "mobilenet_v2_224_u8",
    "ssd_mobilenet_v1_u8",
    "blazeface_short_f16",
    "movenet_lightning_i8",
)
SPEED_SET = (
    *REFERENCE,
    "blazepose_lite_f16",
    "deeplabv3_257_f32",
    "mlperf_resnet8_i8",
    "mlperf_vww_i8",
    "mlperf_kws_i8",
    "yunet_dynamic_f32",
    "fastestdet_f32",
    "retinaface_qdq",
    "minilm_128",
    "mobilenet_v2_seeded",
    "resnet_50_seeded",
    "minilm_128_dynamic",
    *(f"{name}_seeded" for name in APPLICATIONS),
)
_SHAPES = {"yunet_dynamic_f32": [(1, 3, 320, 320)]}
_ENCODERS = {"minilm_128": "onnx/model.onnx", "minilm_128_dynamic": "onnx/model_quantized.onnx"}


@dataclass(frozen=True)
class Case:
    """`twin` is the same network as a channels-last TFLite file, so that LiteRT can compete."""

    name: str
    path: Path
    inputs: list
    twin: Path | None = None

    @property
    def shapes(self):
        return [array.shape for array in self.inputs]

    def check(self, outputs, expected):
        """In a dynamically quantised model a flipped step spreads, so only its outputs' direction is held."""
        if not self.name.endswith("_dynamic"):
            return assert_meets_contract(outputs, expected)
        for got, want in zip(outputs, expected, strict=True):
            assert np.vdot(got, want) > 0.99 * np.linalg.norm(got) * np.linalg.norm(want)


def quantized(path):
    """A picture model as ONNX Runtime's quantiser writes it, with bytes for activations and for weights."""
    from onnxruntime import quantization

    if not (target := path.with_name(f"{path.stem}_int8.onnx")).exists():
        (info,) = strop.Session(path, ["CpuRef"]).inputs
        samples = iter([{info.name: random_array(np.random.default_rng(0), info.dtype, info.shape)}])
        reader = SimpleNamespace(get_next=lambda: next(samples, None))
        quantization.quantize_static(
            path, target, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
    return target


def load_case(name, twins=True):
    """`name` is a path, one of the speed set, or another model in the folder that STROP_MODELS names."""
    rng, twin = np.random.default_rng(0), None
    if name in _ENCODERS:
        from huggingface_hub import hf_hub_download

        path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", _ENCODERS[name]))
        tokens = rng.integers(1000, 30000, (1, 128))
        return Case(name, path, [tokens, np.ones_like(tokens), np.zeros_like(tokens)])
    if name.endswith("_seeded") and name.removesuffix("_seeded") in APPLICATIONS:
        path = seeded_application(name.removesuffix("_seeded"), FOLDER)
    elif name.endswith("_seeded_int8"):
        path = quantized(seeded_model(name.removesuffix("_seeded_int8"), "onnx", FOLDER))
    elif name.endswith("_seeded"):
        path = seeded_model(name.removesuffix("_seeded"), "onnx", FOLDER)
        twin = seeded_model(name.removesuffix("_seeded"), "tflite", FOLDER) if twins else None
    elif not (path := Path(name)).is_file():
        path = next(Path(os.environ.get("STROP_MODELS", ".")).glob(f"{name}.*"), None)
        if path is None:
            raise SystemExit(f"no model {name!r}; set STROP_MODELS to the folder of real models")
    with strop.Session(path, ["CpuRef"], shapes=_SHAPES.get(name)) as session:
        shapes = implied_shapes(session.inputs)
        inputs = [random_array(rng, info.dtype, shape) for info, shape in zip(session.inputs, shapes, strict=True)]
    return Case(Path(name).stem, path, inputs, twin)
