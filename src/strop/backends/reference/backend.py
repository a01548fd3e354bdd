"""The backend that runs everything, one node at a time."""

from strop.artifact.deferred import Deferred
from strop.artifact.schedule import Chooser
from strop.artifact.step import Step
from strop.ir.graph import Graph, Node
from strop.ops.stand_in import StandIn
from strop.plan.backend import Options
from strop.runtime.reference import Interpreter, runs_of_nodes


class CpuRef:
    """The reference backend."""

    name = "CpuRef"
    identity = "NumPy"
    takes_open_sizes = True

    def __init__(self, options: Options) -> None:
        pass

    def declines(self, node: Node) -> str | None:
        return "it is a stand-in" if isinstance(node.op, StandIn) else None

    def compile(self, graph: Graph, choose: Chooser) -> Interpreter:
        executable = Interpreter(Deferred(graph), all(node.op.is_storable for node in graph.nodes))
        runs = runs_of_nodes(graph)
        executable.steps = [Step(self.name, "+".join(dict.fromkeys(n.op.name for n in run)), run) for run in runs]
        return executable
