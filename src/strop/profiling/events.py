"""Arm NN's tree of events, and the merging of many runs' trees into one."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from strop.artifact.step import Step
from strop.ir.graph import layers_of
from strop.runtime.records import Phase

UNKNOWN = "Unknown"
_PREFIXES = {"CpuRef": "Ref", "CpuAcc": "Neon", "GpuAcc": "Cl"}


class Workload(NamedTuple):
    """A step as Arm NN's reports name it. `timer` names its kernel timer, where the backend has one."""

    name: str
    backend: str
    timer: str = ""

    @staticmethod
    def of(step: Step) -> "Workload":
        """Scripts find a workload by Arm NN's prefix and suffix, so the model's layer names stand between them."""
        kernel = "".join(word[:1].upper() + word[1:] for word in re.split(r"[\W_]", step.kernel))
        layers = ", ".join(dict.fromkeys(layer.name or layer.operator for layer in layers_of(step.nodes)))
        name = f"{_PREFIXES.get(step.backend, step.backend)}{kernel}{layers and f'({layers})'}Workload_Execute"
        timer = ""
        if step.backend == "CpuAcc":
            timer = f"NeonKernelTimer/0: {step.kernel}"
        elif step.launch:
            blocks, threads = step.launch
            timer = f"OpenClKernelTimer/0: {step.kernel} GWS[{blocks * threads},1,1] LWS[{threads},1,1]"
        return Workload(name, step.backend, timer)


class Event(NamedTuple):
    """A timed span of a run, with the spans inside it. Times are nanoseconds on the monotonic clock."""

    name: str
    start: int
    end: int
    children: Sequence["Event"] = ()
    backend: str = UNKNOWN
    timer: str = ""

    def walk(self) -> Iterator["Event"]:
        yield self
        for child in self.children:
            yield from child.walk()


def inference_event(workloads: Sequence[Workload], inputs: int, times: Sequence[int]) -> Event:
    """`times` holds the starts and ends of the inference, of its programs, and then of its executions.

    Strop has no such stage as some of Arm NN's events stand for. They are kept for its scripts, and take no time.
    """
    start, end, began, ended = times[:4]
    spans = list(zip(times[4::2], times[5::2], strict=True))
    copies = [Event("CopyMemGeneric_Execute", a, b, [Event("Synchronize buffers", b, b)]) for a, b in spans]
    steps = [Event(w.name, a, b, (), w.backend, w.timer) for w, (a, b) in zip(workloads, spans[inputs:], strict=False)]
    executed = [Event("Working Memory Allocation", began, began), *copies[:inputs], *steps]
    executed += copies[inputs + len(steps) :]
    stages = [Event("PrepareInputs", start, began), Event("PrepareOutputs", began, began)]
    return Event("EnqueueWorkload", start, end, [*stages, Event("Execute", began, ended, executed)])


def loading_events(phases: Sequence[Phase]) -> tuple[list[Event], list[Event]]:
    """An Optimizer and a LoadedNetwork event for each program that was compiled."""
    optimized = [
        Event("Optimizer", a.start, b.end, [Event("Optimizer_BindShapes", *a[1:]), Event("Optimizer_Simplify", *b[1:])])
        for a, b in itertools.pairwise(phases)
        if (a.name, b.name) == ("bind", "simplify")
    ]
    loaded = [
        Event("LoadedNetwork", start, end, [Event("LoadNetwork_CreateWorkloads", start, end)])
        for name, start, end in phases
        if name == "compile"
    ]
    return optimized, loaded


@dataclass
class Series:
    """One event's times in every run, in microseconds. A run with other steps, which lacks it, gives zeros."""

    name: str
    number: int
    backend: str = UNKNOWN
    timer: str = ""
    starts: list[float] = field(default_factory=list)
    stops: list[float] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)
    children: list["Series"] = field(default_factory=list)

    @property
    def key(self) -> str:
        return f"{self.name}_#{self.number}"


def merge(name: str, runs: Sequence[Event | None], numbers: Iterator[int]) -> Series:
    """Children are matched by name, not by position as in Arm NN, so that no time stands under another's name."""
    first = next(filter(None, runs), Event(name, 0, 0))
    series = Series(name, next(numbers), first.backend, first.timer)
    children: dict[tuple[str, int], list[Event | None]] = {}
    for position, event in enumerate(runs):
        start, end = (event.start, event.end) if event else (0, 0)
        series.starts.append(start / 1e3)
        series.stops.append(end / 1e3)
        series.durations.append((end - start) / 1e3)
        seen: Counter[str] = Counter()
        for child in event.children if event else ():
            seen[child.name] += 1
            if (key := (child.name, seen[child.name])) not in children:
                children[key] = [None] * len(runs)
            children[key][position] = child
    series.children = [merge(child, events, numbers) for (child, _), events in children.items()]
    return series
