"""Compiles a graph: partitions it, has each backend compile its part, and wires the parts together."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from strop.artifact.deferred import Deferred
from strop.artifact.program import Description, PartitionData, ProgramData
from strop.artifact.schedule import Chooser, choose_default
from strop.ir.graph import Graph
from strop.ir.size import current_assumptions
from strop.ir.verify import verify
from strop.plan.backend import Backend
from strop.plan.composites import decomposed
from strop.plan.control import PythonControl
from strop.plan.partition import partition
from strop.runtime.executable import StoredExecutable
from strop.runtime.program import Program


def compile_program(
    graph: Graph, backends: Sequence[Backend], chooser: Callable[[Backend], Chooser] = lambda backend: choose_default
) -> Program:
    verify(graph)
    graph = decomposed(graph, backends)
    parts = partition(graph, backends, PythonControl(backends, lambda body: compile_program(body, backends, chooser)))
    if len(parts) == 1:  # given all the inputs, read or not, it can be called without going through the slots
        (only,) = parts
        if only.backend.name == "CpuAcc" and set(only.graph.outputs) == set(graph.outputs):
            parts = [replace(only, graph=Graph(graph.inputs, graph.outputs, only.graph.nodes))]
    if assumed := current_assumptions():  # a cached kernel could not repeat an assumption that it had made
        assumed.final, assumed.layer = True, ""
    choosers = [chooser(part.backend) if part.backend in backends else choose_default for part in parts]
    executables = [part.backend.compile(part.graph, choose) for part, choose in zip(parts, choosers, strict=True)]
    steps = [
        replace(step, reasons=tuple(dict.fromkeys(r for node in step.nodes for r in part.reasons.get(node, ()))))
        for part, executable in zip(parts, executables, strict=True)
        for step in executable.steps
    ]
    slots = {value: slot for slot, value in enumerate(graph.inputs)}
    wired = []
    for part, executable in zip(parts, executables, strict=True):
        inputs = tuple(slots[value] for value in part.graph.inputs)
        outputs = tuple(slots.setdefault(value, len(slots)) for value in part.graph.outputs)
        code = executable.code if isinstance(executable, StoredExecutable) else None
        wired.append(PartitionData(part.backend.name, inputs, outputs, tuple(v.type for v in part.graph.outputs), code))
    description = Description(graph, [part.graph for part in parts], steps)
    data = ProgramData(
        len(graph.inputs),
        wired,
        Deferred([slots[value] if value.data is None else value.data for value in graph.outputs]),
        tuple(value.type for value in graph.outputs),
        Deferred(description, keeps_weights=False, for_storing=Description.for_storing),
    )
    return Program(data, executables)
