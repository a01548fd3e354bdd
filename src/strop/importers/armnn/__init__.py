"""The importer of Arm NN networks: `.armnn` files, and those built through `strop.compat.pyarmnn`."""

from pathlib import Path

from strop.errors import InvalidModel
from strop.importers.armnn.model import ArmModel
from strop.importers.armnn.reader import read_layers


def read_model(data: memoryview, path: Path | None) -> ArmModel:
    try:
        return ArmModel(read_layers(data))
    except InvalidModel as error:
        raise InvalidModel(f"{path or 'the model'} is damaged: {error}; download or export it again") from None
