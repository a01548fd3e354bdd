"""What is fuzzed: for each kind of file, whole examples, the ways to damage one, and how a user would use it."""

import argparse
import io
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

import strop
from benchmarks.fuzz.armnn_files import armnn_file
from benchmarks.fuzz.mutations import in_bytes, in_json, in_protobuf, in_text, in_words
from strop.cli import timeline, tuning
from strop.cli.files.pictures import Normalisation, read_picture
from strop.cli.files.tensors import read_tensor, write_tensor
from strop.importers import load_model
from strop.importers.armnn.schema import KINDS
from strop.ir.types import F32, I8, Quantization, TensorInfo
from strop.profiling.report.file import profile_json, read_profile
from strop.profiling.report.page import html_page
from strop.profiling.report.perfetto import perfetto_trace
from strop.profiling.report.terminal import report_lines
from tests.profiling import profiles
from tests.properties.onnx_graphs import onnx_case
from tests.properties.tflite_graphs import tflite_case

LARGEST_EXAMPLE = 12_000
"""In bytes."""
MOST_WORK = 10**9
"""In multiply-accumulates. A model that rightly takes longer than the time limit is compiled, but not run."""


@dataclass(frozen=True)
class Target:
    """`examples(count, folder)` gives (suffix, bytes). `use(path)` raises strop.Error, or says how far it came."""

    examples: Callable[[int, Path], list[tuple[str, bytes]]]
    mutations: Sequence[Callable[[random.Random, bytes], bytes]]
    use: Callable[[Path], str]
    share: float


def _graphs(suffix, draw):
    def examples(count, folder):
        files = (draw(seed).data for seed in range(10_000, 10_000 + 3 * count))
        return [(suffix, data) for data in sorted(files, key=len)[:count]]

    return examples


def _arm_networks(count, folder):
    rng, found = random.Random(0), []
    for kind in rng.sample(list(KINDS.values()), min(count, len(KINDS))):
        for _ in range(count):
            data = armnn_file(rng, kind)
            with suppress(strop.Error):
                strop.Session(data, "CpuRef")
                break
        found.append((".armnn", data))
    return found


def _run_model(path):
    with strop.Session(path, ["CpuAcc", "CpuRef"], threads=1, cache=path.parent / "kernels") as session:
        if sum(node.macs for program in session.engine.programs for node in program.graph.nodes) > MOST_WORK:
            return "compiled"
        try:
            inputs = [_sample(info) for info in session.inputs]
        except (MemoryError, ValueError):
            return "compiled"
        session.run(inputs)
    return "ran"


def _sample(info):
    shape = [2 if isinstance(size, str) else size for size in (("n",) if info.shape is None else info.shape)]
    values = np.array([1, 2, 0, 1, 3, 2, 1], info.dtype)
    array = np.zeros(shape, info.dtype)
    array.flat[:1000] = values
    return array


def _small_model():
    network = strop.Network()
    x = network.input("x", (1, 6, 6, 3))
    y = network.add("CONV_2D", x, np.ones((4, 3, 3, 3), F32), np.zeros(4, F32))
    network.output(network.add("SOFTMAX", y))
    return load_model(network)


def _tuning_files(count, folder):
    strop.tune(_small_model(), path := folder / "example.json", "rapid", backends=["CpuAcc"], threads=1, cache=False)
    return [(".json", path.read_bytes())]


def _use_tuning(path):
    tuning.run(argparse.Namespace(action="show", files=[str(path)]))
    with strop.Session(_small_model(), "CpuAcc", threads=1, tuning=path, cache=path.parent / "kernels") as session:
        session.run(np.ones((1, 6, 6, 3), F32))
    return "ran"


def _profile():
    fallback = profiles.step(["c"], 0.5, backend="CpuRef", reasons=("CpuAcc: it computes in float64",))
    return profiles.profile(profiles.step(["a", "b"], 2.0), fallback, outside=0.1)


def _use_profile(path):
    profile = read_profile(path)
    for result, baseline in ((profile, None), (_profile(), profile)):
        "".join((*report_lines(result, baseline, None, 100), html_page(result, baseline))).encode()
    perfetto_trace(profile)
    return "read"


def _captures(count, folder):
    path = folder / "example.bin"
    options = {"external_profiling": True, "timeline": True, "file_only": True, "counter_period_us": 10_000}
    with strop.Runtime(**options, outgoing_capture=path) as runtime:
        runtime.load(_small_model(), backends="CpuRef").run(np.ones((1, 6, 6, 3), F32))
    return [(".bin", path.read_bytes())]


def _use_capture(path):
    for counters in (False, True):
        status = timeline.run(argparse.Namespace(capture=path, counters=counters))
    return "refused" if status else "read"


_SHAPE = (1, 2, 2, 3)
_INPUTS = (TensorInfo("x", _SHAPE, F32), TensorInfo("q", ("n", *_SHAPE[1:]), I8, Quantization((0.5,), (3,))))


def _tensor_files(count, folder):
    array, files = np.arange(12, dtype=F32).reshape(_SHAPE) / 4, []
    for name, header in [(f"example.{kind}", "x") for kind in ("npy", "npz", "pb", "txt")] + [("example.txt", None)]:
        write_tensor(str(folder / name), header, array)
        files.append((Path(name).suffix, (folder / name).read_bytes()))
    for suffix in ("png", "bmp", "jpeg", "gif", "ppm", "tiff", "webp"):
        Image.new("RGB", (3, 3), "teal").save(stream := io.BytesIO(), suffix)
        files.append((f".{suffix}", stream.getvalue()))
    texts = (repr(array), " ".join(map(str, array.flat)).replace(".", ","))
    return [*files[:5] * 3, *files[5:], (".bin", array.tobytes()), *((".txt", text.encode()) for text in texts)]


def _use_tensor(path):
    for info in _INPUTS:
        if path.suffix in (".npy", ".npz", ".pb", ".txt", ".bin"):
            read_tensor(str(path), info, real=True)
        else:
            read_picture(str(path), info, Normalisation())
    return "read"


_FLATBUFFER = (*[in_words] * 4, in_bytes)
TARGETS = {
    "tflite": Target(_graphs(".tflite", tflite_case), _FLATBUFFER, _run_model, 0.25),
    "onnx": Target(_graphs(".onnx", onnx_case), (*[in_protobuf] * 4, in_bytes), _run_model, 0.25),
    "armnn": Target(_arm_networks, _FLATBUFFER, _run_model, 0.12),
    "tuning": Target(_tuning_files, (in_json, in_json, in_text, in_bytes), _use_tuning, 0.08),
    "profile": Target(
        lambda *_: [(".json", profile_json(_profile()).encode())], (in_json, in_text), _use_profile, 0.08
    ),
    "capture": Target(_captures, (in_words, in_bytes), _use_capture, 0.08),
    "tensor": Target(_tensor_files, (in_text, in_bytes, in_words), _use_tensor, 0.14),
}
