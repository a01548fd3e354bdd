"""Writes a model as a `.armnn` file, in the layout of Arm NN 20.08."""

from collections.abc import Sequence

from strop.exporters.armnn.from_graph import layers_of_model
from strop.exporters.armnn.from_tflite import layers_of_tflite
from strop.exporters.armnn.writer import encoded
from strop.importers.tflite.model import TFLiteModel
from strop.ir.model import Model
from strop.ir.types import Shape


def serialized(model: Model, shapes: Sequence[Shape]) -> bytes:
    """The file for these input shapes. Inputs and outputs keep their names, and their positions are their binding ids.

    Raises Unsupported with the name of each kind of layer that the format cannot hold.
    """
    return encoded(
        layers_of_tflite(model, shapes) if isinstance(model, TFLiteModel) else layers_of_model(model, shapes)
    )
