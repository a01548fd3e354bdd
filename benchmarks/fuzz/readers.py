"""The hand-written readers, as the guided fuzzer sees them: their code, how each is used, and its mutations."""

import argparse
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.fuzz.mutations import in_protobuf, in_words
from strop.cli import timeline
from strop.errors import refusing_exhaustion
from strop.importers import load_model
from strop.ir.types import TensorType

MOST_ELEMENTS = 1 << 16
"""Of one input. A larger model is read but not bound, since it may rightly take longer than the time limit."""


@dataclass(frozen=True)
class Reader:
    """`modules` are those of `package` that read bytes. The rest of an importer's package lowers the operators."""

    package: str
    modules: tuple[str, ...]
    mutation: Callable[[random.Random, bytes], bytes]
    use: Callable[[Path], str]
    share: float


@refusing_exhaustion
def _bind_model(path):
    model = load_model(path)
    dict(model.metadata)
    model.check()
    types = [TensorType(info.dtype, _some_shape(info.shape)) for info in model.inputs]
    if not model.static_inputs and all(type_.size <= MOST_ELEMENTS for type_ in types):
        model.bind([*types, *(TensorType(array.dtype, array.shape) for array in model.state)], {})
    return "read"


def _some_shape(declared):
    return (2,) if declared is None else tuple(2 if isinstance(size, str) else size for size in declared)


def _print_capture(path):
    for counters in (False, True):
        status = timeline.run(argparse.Namespace(capture=path, counters=counters))
    return "refused" if status else "read"


READERS = {
    "tflite": Reader(
        "importers.tflite", ("reader", "flatbuffer", "flexbuffer", "weights", "metadata"), in_words, _bind_model, 0.3
    ),
    "onnx": Reader("importers.onnx", ("wire", "parser", "tensors", "metadata"), in_protobuf, _bind_model, 0.3),
    "armnn": Reader("importers.armnn", ("reader",), in_words, _bind_model, 0.25),
    "capture": Reader("profiling.timeline", ("decoder",), in_words, _print_capture, 0.15),
}
