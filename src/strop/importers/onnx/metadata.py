"""Reads an ONNX model's metadata: its header and its properties."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from strop.importers.onnx.messages import ModelProto
from strop.ir.metadata import Metadata, Normalization
from strop.ir.types import TensorInfo

_LABEL_KEYS = ("names", "labels", "classes", "class_names", "id2label")
"""Exporters' own keys. The standard has none."""
_PIXEL_RANGES = {
    "nominalrange_0_255": Normalization((0.0,), (1.0,)),
    "normalized_0_1": Normalization((0.0,), (255.0,)),
    "normalized_1_1": Normalization((127.5,), (127.5,)),
}
"""The values of the standard's Image.NominalPixelRange."""


def read_header(model: ModelProto) -> Metadata:
    properties = {str(entry.key): str(entry.value) for entry in model.metadata_props}
    name, description, author = (str(text) for text in (model.graph.name, model.doc_string, model.producer_name))
    header = Metadata(properties, name, description, str(model.model_version or ""), author)
    return replace(header, domain=str(model.domain), graph_description=str(model.graph.doc_string))


def with_image_facts(header: Metadata, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> Metadata:
    """`header` with the labels and the normalisation that its properties state. Labels go to the first output."""
    properties = {key.lower(): value for key, value in header.items()}
    pixels, names = _PIXEL_RANGES.get(properties.get("image.nominalpixelrange", "").lower()), _labels(properties)
    return replace(
        header,
        labels={outputs[0].name: names} if names else {},
        normalization={info.name: pixels for info in inputs if pixels and len(info.shape or ()) == 4},
    )


def _labels(properties: Mapping[str, str]) -> tuple[str, ...]:
    """A list of names or a dict of them by number, as JSON or as Python prints it."""
    for text in (properties[key] for key in _LABEL_KEYS if key in properties):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
                names = parse(text)
                if isinstance(names, dict):
                    by_number = {int(number): name for number, name in names.items()}
                    names = [by_number[number] for number in range(len(by_number))]
                if isinstance(names, list):
                    return tuple(map(str, names))
    return ()
