"""A session's steps as a Graphviz graph, in the form of Arm NN's SerializeToDot."""

import re

from strop.api.session import Session
from strop.ir.concrete import concrete_type
from strop.ir.graph import Value, layers_of
from strop.ir.size import Sizes
from strop.ir.spelling import spelt
from strop.profiling.text import printable

_HEADER = """digraph Optimized {
    node [shape="record"];
    edge [fontsize=8 fontcolor="blue" fontname="arial-bold"];
"""


def as_dot(session: Session) -> str:
    """One node for each input, step and output of the latest run."""
    steps, programs = session.steps, session.engine.programs
    first, last = (steps[i].backend if steps else session.backends[0] for i in (0, -1))
    nodes = [_node("Input", info.name, first) for info in session.inputs]
    edges: list[str] = []
    sources: list[int | None] = list(range(len(nodes)))
    makers: dict[Value, int | None] = {}

    def connect(value: Value, source: int | None, sizes: Sizes) -> None:
        if source is not None:
            edges.append(f"{source} -> {len(nodes)} [label=< {spelt(concrete_type(value.type, sizes).shape)} >]")

    for program, sizes in zip(programs, (route.sizes for route in session.engine.latest), strict=True):
        makers = dict(zip(program.graph.inputs, sources, strict=False))
        for step in program.steps:
            for value in step.graph.inputs:
                connect(value, makers.get(value), sizes)
            makers |= {value: len(nodes) for node in step.nodes for value in node.outputs}
            operators = "+".join(layer.operator for layer in layers_of(step.nodes)) or step.kernel
            nodes.append(_node(operators, ", ".join(step.layers), step.backend, step.kernel))
        sources = [makers.get(value) for value in program.graph.outputs]
    for info, value, source in zip(
        session.outputs, programs[-1].graph.outputs if programs else (), sources, strict=False
    ):
        connect(value, source, sizes)
        nodes.append(_node("Output", info.name, last))
    statements = [*(f"{number} {node}" for number, node in enumerate(nodes)), *edges]
    return _HEADER + "".join(f"    {statement};\n" for statement in statements) + "}\n"


def _node(kind: str, name: str, backend: str, kernel: str = "") -> str:
    fields = {"Kernel": kernel, "LayerName": name, "LayerType": kind, "BackendID": backend}
    lines = "".join(f"{key} : {_escaped(value)}\\l" for key, value in fields.items() if value)
    return f'[label="{{{_escaped(kind)}|{lines}}}"]'


def _escaped(text: str) -> str:
    return re.sub(r'([\\"{}|<>])', r"\\\1", printable(text))
