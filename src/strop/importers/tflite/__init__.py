"""The TFLite importer. It reproduces the arithmetic of LiteRT's reference kernels."""

from pathlib import Path

from strop.errors import InvalidModel
from strop.importers.tflite.model import TFLiteModel
from strop.importers.tflite.reader import read_document


def read_model(data: memoryview, path: Path | None) -> TFLiteModel:
    try:
        return TFLiteModel(read_document(data))
    except InvalidModel as error:
        raise InvalidModel(f"{path or 'the model'} is damaged: {error}; download or export it again") from None
