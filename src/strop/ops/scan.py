"""A step repeated along sequences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np

from strop.ir.graph import Graph
from strop.ir.op import Op
from strop.ir.types import Array, TensorType
from strop.ops import interpreter

Run: TypeAlias = Callable[[Sequence[Array]], Sequence[Array]]


@dataclass(frozen=True)
class Scan(Op):
    """Takes `states` tensors, `sequences` tensors and then any others that `step` reads.

    `step` takes the same, with one row of each sequence. It gives the next states, then a row of each further output.
    """

    step: Graph = field(repr=False)
    states: int
    sequences: int
    compiled_step: Run | None = field(default=None, repr=False)

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        length, rows = inputs[self.states].shape[0], self.step.outputs[self.states :]
        return [*inputs[: self.states], *(TensorType(row.dtype, (length, *row.shape)) for row in rows)]

    def macs(self, *inputs: TensorType) -> int:
        return inputs[self.states].shape[0] * sum(node.macs for node in self.step.nodes)

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        end, run = self.states + self.sequences, self.compiled_step or partial(interpreter.evaluate, self.step)
        inputs = tuple(np.require(array, requirements=("C", "A")) for array in inputs)
        states, sequences = inputs[: self.states], inputs[self.states : end]
        outputs = [np.empty(t.shape, t.dtype) for t in self.infer(*map(TensorType.of, inputs))[self.states :]]
        for time in range(len(sequences[0])):
            results = run([*states, *(x[time, ...] for x in sequences), *inputs[end:]])
            states = tuple(results[: self.states])
            for output, row in zip(outputs, results[self.states :], strict=True):
                output[time] = row
        return [*states, *outputs]
