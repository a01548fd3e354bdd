"""Loops whose bodies are graphs, and keep their shapes from one pass to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from strop.errors import ENDLESS_LOOP, MAX_ITERATIONS, Error
from strop.ir.graph import Graph
from strop.ir.op import Op
from strop.ir.types import Array, TensorType
from strop.ops import interpreter


@dataclass(frozen=True)
class Scan(Op):
    """Takes `states` tensors, `sequences` tensors and then any others that `step` reads.

    `step` takes the same, with one row of each sequence. It gives the next states, then a row of each further output.
    """

    step: Graph = field(repr=False)
    states: int
    sequences: int

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return (self.step,)

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        length, rows = inputs[self.states].shape[0], self.step.outputs[self.states :]
        return [*inputs[: self.states], *(TensorType(row.dtype, (length, *row.shape)) for row in rows)]

    def macs(self, *inputs: TensorType) -> int:
        return inputs[self.states].shape[0] * sum(node.macs for node in self.step.nodes)

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        end, run = self.states + self.sequences, partial(interpreter.evaluate, self.step)
        states, sequences = inputs[: self.states], inputs[self.states : end]
        outputs = [np.empty(t.shape, t.dtype) for t in self.infer(*map(TensorType.of, inputs))[self.states :]]
        for time in range(len(sequences[0])):
            results = run([*states, *(x[time, ...] for x in sequences), *inputs[end:]])
            states = tuple(results[: self.states])
            for output, row in zip(outputs, results[self.states :], strict=True):
                output[time] = row
        return [*states, *outputs]


@dataclass(frozen=True)
class Repeat(Op):
    """A while loop. It takes `states` tensors, the first of which is one bool, and then any others that `step` reads.

    For as long as that bool is true, `step` takes the same and gives the next states.
    """

    step: Graph = field(repr=False)
    states: int

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return (self.step,)

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return inputs[: self.states]

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        states = list(inputs[: self.states])
        for _ in range(MAX_ITERATIONS + 1):
            if not states[0].item():
                return states
            states = interpreter.evaluate(self.step, [*states, *inputs[self.states :]])
        raise Error(ENDLESS_LOOP)
