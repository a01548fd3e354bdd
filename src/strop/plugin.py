"""All that a plug-in backend needs from Strop. docs/plugins.md describes the protocol."""

from strop.artifact.schedule import Chooser
from strop.artifact.step import Step
from strop.backends.stepwise import Stepwise
from strop.errors import Unavailable
from strop.ir.graph import Graph, Layer, Node, Value
from strop.ir.types import Quantization, TensorType
from strop.ops.stand_in import StandIn
from strop.plan.backend import Backend, Options
from strop.runtime.executable import Executable

__all__ = [
    "Backend", "Chooser", "Executable", "Graph", "Layer", "Node", "Options", "Quantization", "StandIn", "Step",
    "Stepwise", "TensorType", "Unavailable", "Value",
]  # fmt: skip
