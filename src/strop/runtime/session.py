"""A loaded model, ready to run."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from strop.backends import create_backend
from strop.importers import ModelSource, load_model
from strop.ir.model import Model
from strop.ir.types import Array, TensorType
from strop.passes import simplify
from strop.plan.backend import Options
from strop.plan.program import Program
from strop.plan.step import Step


class Session:
    def __init__(
        self,
        model: ModelSource,
        backends: Sequence[str] = ("CpuAcc", "CpuRef"),
        *,
        threads: int | None = None,
        device: str | None = None,
        fp16: bool = False,
        fast_math: bool = False,
    ) -> None:
        self._model = load_model(model)
        self._backends = [create_backend(name, Options(threads, device, fp16, fast_math)) for name in backends]
        self._programs: dict[object, tuple[Program, Model | None]] = {}
        self._state = list(self._model.state)
        self.inputs, self.outputs = self._model.inputs, self._model.outputs

    @property
    def steps(self) -> list[Step]:
        return [step for program, _ in self._programs.values() for step in program.steps]

    def run(self, inputs: Array | Sequence[Array] | Mapping[str, Array]) -> list[Array]:
        if isinstance(inputs, Mapping):
            inputs = [inputs[info.name] for info in self.inputs]
        arrays = [np.asarray(a, order="C") for a in ([inputs] if isinstance(inputs, np.ndarray) else inputs)]
        arrays += self._state
        model: Model | None = self._model
        while model is not None:
            types = tuple(map(TensorType.of, arrays))
            key = (model, types, *(arrays[i].tobytes() for i in model.deciding))
            if key not in self._programs:
                region = model.bind(types, {i: arrays[i].copy() for i in model.deciding})
                self._programs[key] = Program(simplify(region.graph), self._backends), region.rest
            program, model = self._programs[key]
            arrays = program.run(arrays)
        self._state = arrays[len(self.outputs) :]
        return arrays[: len(self.outputs)]

    def close(self) -> None:
        for program, _ in self._programs.values():
            program.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
