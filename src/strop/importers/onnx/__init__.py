"""Reads ONNX models."""

from pathlib import Path

from google.protobuf.message import DecodeError

from strop.errors import InvalidModel, NotAModel
from strop.importers.files import MAPPED_FROM_BYTES, WeightFiles
from strop.importers.onnx.messages import ModelProto
from strop.importers.onnx.metadata import read_header
from strop.importers.onnx.model import OnnxModel
from strop.importers.onnx.parser import Parser
from strop.importers.onnx.weights import with_packed_weights
from strop.importers.onnx.wire import split_weights
from strop.ir.model import Model


def read_model(data: memoryview, path: Path | None, files: WeightFiles | None = None) -> Model:
    proto = ModelProto()
    try:
        structure, weights = split_weights(data)
        proto.ParseFromString(structure)
    except DecodeError:
        raise NotAModel(f"{path or 'the data'} is not a whole ONNX model; download or export it again") from None
    if len(data) < MAPPED_FROM_BYTES:  # a copy is aligned
        weights = {position: memoryview(bytes(raw)) for position, raw in weights.items()}
    try:
        return OnnxModel(
            with_packed_weights(Parser(proto, files or WeightFiles(path)).main_body(weights)), read_header(proto)
        )
    except UnicodeDecodeError:
        raise InvalidModel(f"{path or 'the model'} has a name that is not UTF-8; download or export it again") from None
