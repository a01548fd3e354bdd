"""Writes the ONNX importer's standard.json from the onnx package: python -m tests.support.onnx_standard."""

import json
from pathlib import Path

from strop.importers.onnx import operators, standard

FILE = Path(standard.__file__).with_name("standard.json")


def text():
    lines = (
        f"{json.dumps(name)}:{json.dumps(_versions(name), separators=(',', ':'))}"
        for name in sorted(operators.LOWERINGS)
        if "." not in name
    )
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _versions(name):
    versions = {}
    for opset in range(standard.OLDEST_OPSET, standard.NEWEST_OPSET + 1):
        if (full := standard.full_schema(name, opset)) and [standard.summarised(full)] != [*versions.values()][-1:]:
            versions[opset] = standard.summarised(full)
    return versions


if __name__ == "__main__":
    FILE.write_text(text(), encoding="utf-8")
