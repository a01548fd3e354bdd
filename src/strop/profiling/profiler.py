"""The event profiler of one session."""

import itertools
from array import array
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary, ref

from strop.errors import Error
from strop.profiling.details import Details, step_details
from strop.profiling.event_json import json_report
from strop.profiling.event_text import text_report
from strop.profiling.events import Event, Series, Workload, inference_event, loading_events, merge
from strop.runtime.program import Program
from strop.runtime.records import BATCH, Inference, Subject, execution_spans


class _Plan(NamedTuple):
    """The names and details of a program's steps. It holds no code or weights, so it may outlive the program."""

    workloads: list[Workload]
    details: list[Details]


class Profiler:
    """Records a session's runs, and reports them in Arm NN's formats.

    Off until `enabled` is set. Runs accumulate until `clear`, and can be reported after the session has closed.
    """

    def __init__(self, subject: Subject) -> None:
        self._subject, self._watch = ref(subject), subject.watch
        self._inputs, self._outputs = len(subject.model.inputs), len(subject.model.outputs)
        self._plans: WeakKeyDictionary[Program, _Plan] = WeakKeyDictionary()
        self._loaded: list[_Plan] = []
        self._runs: list[tuple[list[_Plan], array[int]]] = []
        self._noted: deque[Inference] = deque()
        self._enabled = False

    @property
    def enabled(self) -> bool:
        return self._enabled

    @enabled.setter
    def enabled(self, on: bool) -> None:
        self._enabled = bool(on)
        if on:
            self._watch.attach(self)
            if subject := self._subject():
                self._loaded = [self._plan(program) for program in subject.programs]
        else:
            self._watch.detach(self)
            self._digest()

    def clear(self) -> None:
        """Forget the runs so far."""
        self._noted.clear()
        self._runs = []

    def as_json(self, *, details: bool = False, events: bool = True) -> str:
        """Arm NN's JSON. `details` adds each step's tensors and settings; `events=False` leaves only those."""
        if details and not (self._enabled or self._digested()):
            raise Error("network details need profiling; set session.profiler.enabled = True")
        return json_report(self._roots() if events else [], self._details() if details else {})

    def as_text(self) -> str:
        """Arm NN's text report."""
        return text_report([*itertools.chain(*loading_events(self._watch.phases))], self.inferences())

    def inferences(self) -> list[Event]:
        """Each run's tree of events, oldest first."""
        return [
            inference_event([workload for plan in plans for workload in plan.workloads], self._inputs, times)
            for plans, times in self._digested()
        ]

    def merged(self) -> Series:
        """The inference root of the JSON."""
        return self._roots()[-1]

    def ran(self, inference: Inference) -> None:
        self._noted.append(inference)
        if len(self._noted) >= BATCH:
            self._digest()

    def closed(self) -> None:
        self._digest()

    def _digest(self) -> None:
        """Threads that do this at once may store runs out of order."""
        while True:
            try:
                inference = self._noted.popleft()
            except IndexError:
                return
            runs = inference.programs
            times = array("q", (inference.start, inference.end, runs[0].start, runs[-1].end))
            times.fromlist(execution_spans(inference, self._inputs, self._outputs))
            self._runs.append(([self._plan(run.program) for run in runs], times))

    def _digested(self) -> list[tuple[list[_Plan], "array[int]"]]:
        self._digest()
        return sorted(self._runs, key=lambda run: run[1][0])

    def _plan(self, program: Program) -> _Plan:
        if (plan := self._plans.get(program)) is None:
            plan = _Plan([*map(Workload.of, program.steps)], [*map(step_details, program.steps)])
            self._plans[program] = plan
        return plan

    def _roots(self) -> list[Series]:
        numbers = itertools.count(1)
        roots = (*loading_events(self._watch.phases), self.inferences())
        names = ("optimize_measurements", "loaded_network_measurements", "inference_measurements")
        return [merge(name, events, numbers) for name, events in zip(names, roots, strict=True)]

    def _details(self) -> dict[str, list[Details]]:
        """As `merge` does, tell workloads of one name apart by their order in a run, and keep the first seen."""
        found: dict[str, list[Details]] = {}
        runs: Iterable[Sequence[_Plan]] = [plans for plans, _ in self._digested()] or [self._loaded]
        for plans in runs:
            seen: Counter[str] = Counter()
            for workload, details in (pair for plan in plans for pair in zip(*plan, strict=True)):
                seen[workload.name] += 1
                if len(found.setdefault(workload.name, [])) < seen[workload.name]:
                    found[workload.name].append(details)
        return found
