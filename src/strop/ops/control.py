"""Loops and branches whose bodies are graphs. Their shapes are the same in every pass and in either branch."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np

from strop.errors import ENDLESS_LOOP, MAX_ITERATIONS, Error
from strop.ir.graph import Graph
from strop.ir.op import Op
from strop.ir.types import Array, TensorType
from strop.ops import interpreter

Runner: TypeAlias = Callable[[list[Array]], list[Array]]
"""Runs a body: from its inputs to its outputs."""


@dataclass(frozen=True)
class Control(Op):
    """An operator that decides how often each of its `graphs` runs."""

    graphs: tuple[Graph, ...] = field(repr=False)

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return self.graphs

    @abstractmethod
    def run(self, bodies: Sequence[Runner], inputs: Sequence[Array]) -> Sequence[Array]:
        """The operator's meaning, given a way to run each of its graphs."""

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        return self.run([partial(interpreter.evaluate, graph) for graph in self.graphs], inputs)

    @property
    def macs_per_pass(self) -> int:
        """Of all its graphs together."""
        return sum(node.macs for graph in self.graphs for node in graph.nodes)


@dataclass(frozen=True)
class Scan(Control):
    """A counted loop. It takes `states` tensors, `sequences` tensors and then any others that its body reads.

    The body takes the same, with one row of each sequence. It gives the next states, then a row of each further output.
    """

    states: int
    sequences: int

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        length, rows = inputs[self.states].shape[0], self.graphs[0].outputs[self.states :]
        return [*inputs[: self.states], *(TensorType(row.dtype, (length, *row.shape)) for row in rows)]

    def macs(self, *inputs: TensorType) -> int:
        return inputs[self.states].shape[0] * self.macs_per_pass

    def run(self, bodies: Sequence[Runner], inputs: Sequence[Array]) -> Sequence[Array]:
        end = self.states + self.sequences
        states, sequences = inputs[: self.states], inputs[self.states : end]
        outputs = [np.empty(t.shape, t.dtype) for t in self.infer(*map(TensorType.of, inputs))[self.states :]]
        for time in range(len(sequences[0])):
            results = bodies[0]([*states, *(x[time, ...] for x in sequences), *inputs[end:]])
            states = results[: self.states]
            for output, row in zip(outputs, results[self.states :], strict=True):
                output[time] = row
        return [*states, *outputs]


@dataclass(frozen=True)
class Repeat(Control):
    """A while loop. It takes `states` tensors, the first of which is one bool, and then any others that its body reads.

    For as long as that bool is true, the body takes the same, and gives the next states and then a row of each further
    output. These outputs have `capacity` rows: later ones are dropped, and those that no pass wrote are unspecified.
    """

    states: int
    capacity: int = 0

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        rows = self.graphs[0].outputs[self.states :]
        return [*inputs[: self.states], *(TensorType(row.dtype, (self.capacity, *row.shape)) for row in rows)]

    def run(self, bodies: Sequence[Runner], inputs: Sequence[Array]) -> Sequence[Array]:
        states, others = inputs[: self.states], inputs[self.states :]
        outputs = [np.zeros(t.shape, t.dtype) for t in self.infer(*map(TensorType.of, inputs))[self.states :]]
        for number in range(MAX_ITERATIONS + 1):
            if not states[0].item():
                return [*states, *outputs]
            before, results = states, bodies[0]([*states, *others])
            states = results[: self.states]
            for output, row in zip(outputs, results[self.states :], strict=True):
                output[number : number + 1] = row
            if number.bit_count() == 1 and self.pure and all(map(_identical, before, states)):
                raise Error("a loop of the model would never end, since its body changes nothing; check the inputs")
        raise Error(ENDLESS_LOOP)


def _identical(a: Array, b: Array) -> bool:
    return a is b or a.tobytes() == b.tobytes()


class Branch(Control):
    """Takes one bool, and then the inputs of both graphs. The first graph runs if it is true, and else the second."""

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return [value.type for value in self.graphs[0].outputs]

    def run(self, bodies: Sequence[Runner], inputs: Sequence[Array]) -> Sequence[Array]:
        return bodies[0 if inputs[0].item() else 1](list(inputs[1:]))
