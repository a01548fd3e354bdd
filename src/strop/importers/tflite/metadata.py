"""Reads a TFLite file's metadata: its named entries, the TFLITE_METADATA table, and the ZIP archive at its end."""

import io
import logging
import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress

from strop.errors import InvalidModel, require
from strop.importers.tflite.flatbuffer import Table
from strop.importers.tflite.reader import inline_or_appended
from strop.ir.metadata import Metadata, Normalization

# Slots and numbers of TFLite's metadata_schema.fbs.
_TEXTS = {"name": 0, "description": 1, "version": 2, "author": 4, "license": 5}
_SUBGRAPHS, _INPUTS, _OUTPUTS, _PROCESS_UNITS, _ASSOCIATED_FILES = 3, 2, 3, 4, 6
_NORMALIZATION = 1
_LABEL_FILES = (2, 3)

_MOST_FILE_BYTES = 256 << 20

logger = logging.getLogger(__name__)


def read_metadata(data: memoryview, inputs: Sequence[str], outputs: Sequence[str]) -> Metadata:
    """`inputs` and `outputs` name the main subgraph's, in order. The model runs without metadata that is damaged."""
    try:
        return _metadata(data, inputs, outputs)
    except (InvalidModel, zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError) as error:
        logger.warning("the model's metadata is damaged, and is not used: %s", error)
        return Metadata()


def _metadata(data: memoryview, inputs: Sequence[str], outputs: Sequence[str]) -> Metadata:
    root = Table(data, 0)
    buffers, entries = root.tables(4), {}
    for entry in root.tables(6):
        require(entry.scalar(1, "I") < len(buffers), "it refers to a buffer that does not exist")
        entries[entry.text(0)] = inline_or_appended(data, buffers[entry.scalar(1, "I")], 0, 1)
    properties, files = _texts(entries), _files(data)
    if "TFLITE_METADATA" not in entries:
        return Metadata(properties, description=root.text(3), files=files)
    model = Table(entries["TFLITE_METADATA"], 0)
    about = {key: model.text(slot) for key, slot in _TEXTS.items()}
    normalization, labels = {}, {}
    for subgraph in model.tables(_SUBGRAPHS)[:1]:
        for name, tensor in zip(inputs, subgraph.tables(_INPUTS), strict=False):
            if found := _normalization(tensor):
                normalization[name] = found
        for name, tensor in zip(outputs, subgraph.tables(_OUTPUTS), strict=False):
            if names := _labels(tensor, files):
                labels[name] = names
    properties |= {key: text for key, text in about.items() if text}
    return Metadata(
        properties, about["name"], about["description"], about["version"], about["author"], labels, normalization, files
    )


def _texts(entries: Mapping[str, memoryview]) -> dict[str, str]:
    """The entries that hold text, such as min_runtime_version. The others are binary tables."""
    texts = {}
    for name, content in entries.items():
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := str(content, "utf-8").rstrip("\0")):
                texts[name] = text
    return texts


def _files(data: memoryview) -> dict[str, bytes]:
    if b"PK\x05\x06" not in bytes(data[-22:]):  # the record that ends an archive
        return {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        require(sum(member.file_size for member in archive.infolist()) <= _MOST_FILE_BYTES, "its files are too large")
        return {name: archive.read(name) for name in archive.namelist()}


def _normalization(tensor: Table) -> Normalization | None:
    for unit in tensor.tables(_PROCESS_UNITS):
        if unit.scalar(0, "B") == _NORMALIZATION and (options := unit.table(1)):
            mean, std = options.numbers(0, "f"), options.numbers(1, "f")
            require(mean and std and all(std) and math.isfinite(sum(mean + std)), "its mean or std cannot be used")
            return Normalization(mean, std)
    return None


def _labels(tensor: Table, files: Mapping[str, bytes]) -> tuple[str, ...]:
    """From the tensor's first label file. Any others are translations."""
    for file in tensor.tables(_ASSOCIATED_FILES):
        if file.scalar(2, "b") in _LABEL_FILES and file.text(0) in files:
            return tuple(files[file.text(0)].decode("utf-8-sig", "replace").splitlines())
    return ()
