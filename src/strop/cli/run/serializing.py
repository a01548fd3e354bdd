"""`--serialize-to-armnn`: writes the model and its optimised graph to the temporary folder, and runs nothing."""

import tempfile
import time
from pathlib import Path
from typing import Any

from strop.api.dot import as_dot
from strop.api.session import Session
from strop.cli.terminal import say
from strop.errors import Error
from strop.exporters.armnn import serialized
from strop.files import writing
from strop.importers import model_data
from strop.importers.armnn.model import ArmModel
from strop.ir.model import Model


def serialize_to_armnn(path: str, model: Model, keywords: dict[str, Any]) -> None:
    """The folder and the files have ExecuteNetwork's names. A `.armnn` file is copied as it is."""
    network = model_data(path)[0].data if isinstance(model, ArmModel) else serialized(model, keywords["shapes"])
    with Session(model, **keywords) as session:
        graph = as_dot(session).encode()
    folder, (seconds, nanoseconds) = Path(tempfile.gettempdir(), "ArmNNSerializeNetwork"), divmod(time.time_ns(), 10**9)
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {folder} ({error.strerror}); set TMPDIR to another place") from None
    for noun, name, data in (("network", "network.armnn", network), ("graph", "optimized_networkgraph.dot", graph)):
        target = folder / f"{seconds}_{nanoseconds}_{name}"
        with writing(target, f"the {noun}") as file:
            file.write(data)
        say(f"Info: The {noun} has been serialized to {target}")
