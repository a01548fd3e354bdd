"""Reads ONNX models."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from strop.errors import InvalidModel
from strop.importers.onnx.model import OnnxModel
from strop.importers.onnx.parser import Parser
from strop.ir.model import Model


def read_model(data: memoryview, path: Path | None) -> Model:
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(data)
    except DecodeError:
        raise InvalidModel(f"{path or 'the data'} is not a whole ONNX model; download or export it again") from None
    return OnnxModel(Parser(proto, path).main_body())
