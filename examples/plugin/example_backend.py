"""A plug-in backend that runs one custom TFLite operator, `Threshold`, which zeroes values below a `level`.

strop run -m model.tflite --parse-unsupported -b examples/plugin -c Example,CpuAcc,CpuRef
"""

from collections.abc import Sequence

import numpy as np
from flatbuffers import flexbuffers

from strop.plugin import Chooser, Graph, Node, Options, StandIn, Stepwise


class Example:
    name = "Example"
    protocol_version = 1
    identity = "NumPy"

    def __init__(self, options: Options) -> None:
        pass

    def declines(self, node: Node) -> str | None:
        if not (isinstance(node.op, StandIn) and node.op.operator == "Threshold"):
            return "it runs only Threshold"
        return None if [value.type for value in node.inputs] == [node.outputs[0].type] else "its types differ"

    def compile(self, graph: Graph, choose: Chooser) -> Stepwise:
        levels = {node: flexbuffers.Loads(node.op.options)["level"] for node in graph.nodes}

        def compute(node: Node, inputs: list[np.ndarray]) -> Sequence[np.ndarray]:
            (x,) = inputs
            return [np.where(x < levels[node], np.zeros_like(x), x)]

        return Stepwise(self.name, graph, compute)


BACKEND = Example
