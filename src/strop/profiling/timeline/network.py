"""One loaded model as the timeline sees it: its layers, a workload for each step, and its inferences."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from strop.ir.graph import Layer, layers_of
from strop.profiling.timeline.guids import PROCESS_GUIDS
from strop.profiling.timeline.messages import START_OF_LIFE, encode_messages
from strop.profiling.timeline.template import Participants, Port, Template
from strop.profiling.timeline.writer import Writer
from strop.runtime.program import Program
from strop.runtime.records import Inference, Subject, execution_spans

_TEMPLATES_KEPT = 16


class Network:
    """Encodes the timeline packets of one loaded model.

    A fused step's workload is a child of each of its layers. One that has no layer is the network's child.

    Methods return encoded packets, which are empty unless `enabled`.
    """

    def __init__(self, subject: Subject) -> None:
        model = subject.model
        sources, results = model.boundary
        inputs = [Layer(info.name, "Input", (), (name,)) for info, name in zip(model.inputs, sources, strict=True)]
        outputs = [Layer(info.name, "Output", (name,)) for info, name in zip(model.outputs, results, strict=True)]
        layers = [*inputs, *model.layers, *outputs]
        # Arm NN spends a second GUID on each layer, as it copies the graph.
        first = PROCESS_GUIDS.take(2 * len(layers) + 1)
        self.guid = first + 2 * len(layers)
        self._layers = dict(enumerate(layers, first))
        self._guids = {layer: guid for guid, layer in self._layers.items()}
        self._inputs, self._outputs = (
            range(first, first + len(inputs)),
            list(self._layers)[len(layers) - len(outputs) :],
        )
        self._preferred = subject.backend_names[0]
        self._workloads: WeakKeyDictionary[Program, dict[int, int]] = WeakKeyDictionary()
        self._workloads.update((program, {}) for program in subject.programs)
        self._templates: dict[tuple[int | None, ...], Template] = {}

    def structure(self, enabled: bool, with_start: bool = False) -> bytes:
        """The network, its layers and its workloads. Entities keep their GUIDs when this is sent again."""
        writer = Writer(PROCESS_GUIDS.take, enabled)
        writer.type(writer.entity(self.guid), "network")
        if with_start:
            writer.event(self.guid, START_OF_LIFE, time.perf_counter_ns(), threading.get_native_id())
            writer.mark(self.guid, "processId", str(os.getpid()))
        steps = self._steps_by_parent(list(self._workloads))
        producers: dict[str, int] = {}
        declared: set[tuple[Program, int]] = set()
        for guid, layer in self._layers.items():
            writer.mark(writer.entity(guid), "name", layer.name or "<Unnamed>")
            writer.type(guid, "layer")
            writer.link(self.guid, guid, "child")
            for name in layer.inputs:
                if name in producers:
                    writer.link(producers[name], guid, "connection")
            producers.update(dict.fromkeys(filter(None, layer.outputs), guid))
            self._adopt(writer, guid, steps[guid], declared)
        self._adopt(writer, self.guid, steps[self.guid], declared)
        return encode_messages(writer.messages)

    def new_workloads(self, inference: Inference, enabled: bool) -> bytes:
        """The workloads of programs that were compiled after loading, for new shapes."""
        programs = [run.program for run in inference.programs if run.program not in self._workloads]
        if not programs:
            return b""
        self._workloads.update((program, {}) for program in programs)
        writer = Writer(PROCESS_GUIDS.take, enabled)
        declared: set[tuple[Program, int]] = set()
        for parent, steps in self._steps_by_parent(programs).items():
            self._adopt(writer, parent, steps, declared)
        return encode_messages(writer.messages)

    def inference(self, inference: Inference, thread: int, enabled: bool) -> bytes:
        """No later packet refers to these, so a listener may miss them."""
        if not enabled:
            PROCESS_GUIDS.take(len(self._inputs) + len(self._outputs) + 1)
            return b""
        template = self._template([run.program for run in inference.programs])
        times = [inference.start, *execution_spans(inference, len(self._inputs), len(self._outputs)), inference.end]
        return template.fill(PROCESS_GUIDS.take(template.guid_count), times, thread)

    def _steps_by_parent(self, programs: Iterable[Program]) -> defaultdict[int, list[tuple[Program, int]]]:
        steps = defaultdict(list)
        for program in programs:
            for position, step in enumerate(program.steps):
                parents = [self._guids[layer] for layer in layers_of(step.nodes) if layer in self._guids]
                for parent in parents or [self.guid]:
                    steps[parent].append((program, position))
        return steps

    def _adopt(
        self, writer: Writer, parent: int, steps: list[tuple[Program, int]], declared: set[tuple[Program, int]]
    ) -> None:
        for program, position in steps:
            guids = self._workloads[program]
            if (program, position) in declared:
                writer.link(parent, guids[position], "child")
            else:
                guids[position] = writer.workload(parent, program.steps[position].backend, guids.get(position))
                declared.add((program, position))

    def _template(self, programs: list[Program]) -> Template:
        key = tuple(self._workloads[program].get(0) for program in programs)
        if key not in self._templates:
            if len(self._templates) == _TEMPLATES_KEPT:
                del self._templates[next(iter(self._templates))]
            backends = [step.backend for program in programs for step in program.steps] or [self._preferred]
            workloads = [guid for program in programs for _, guid in sorted(self._workloads[program].items())]
            inputs = [Port(layer, backends[0]) for layer in self._inputs]
            outputs = [Port(layer, backends[-1]) for layer in self._outputs]
            self._templates[key] = Template(Participants(self.guid, inputs, workloads, outputs))
        return self._templates[key]
