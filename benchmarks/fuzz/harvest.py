"""A pytest plug-in that keeps the small models of the tests, which cover every operator, as examples to damage.

FUZZ_EXAMPLES=FOLDER pytest -p benchmarks.fuzz.harvest tests/importers
"""

import hashlib
import os
from importlib import import_module
from pathlib import Path

import pytest

from benchmarks.fuzz.targets import LARGEST_EXAMPLE


@pytest.fixture(scope="session", autouse=True)
def keep_models():
    folder = Path(os.environ["FUZZ_EXAMPLES"])
    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("tflite", "onnx", "armnn"):
            importer = import_module(f"strop.importers.{name}")
            patch.setattr(importer, "read_model", _keeping(importer.read_model, folder, name))
        yield


def _keeping(read_model, folder, suffix):
    def read(data, path):
        model = read_model(data, path)
        if len(data) <= LARGEST_EXAMPLE:  # a few for each set of operators
            operators = hashlib.sha256(repr(sorted({layer.operator for layer in model.layers})).encode()).hexdigest()
            (folder / f"{operators[:12]}-{hashlib.sha256(data).digest()[0] % 6}.{suffix}").write_bytes(data)
        return model

    return read
