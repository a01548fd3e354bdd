"""A loaded model, ready to run."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from strop.importers import ModelSource, load_model
from strop.ir.graph import Value
from strop.ir.types import DATA_DEPENDENT, Array, TensorInfo
from strop.plan.step import Step
from strop.runtime.engine import Engine
from strop.runtime.inputs import Inputs, Shapes, checked_inputs, checked_shapes, implied_shapes, is_fixed
from strop.runtime.placement import backend_names, checked_options, create_backends
from strop.runtime.watch import Watch


class Session:
    """A model compiled for this machine. Any number of threads may share one."""

    def __init__(
        self,
        model: ModelSource,
        backends: str | Sequence[str] | None = None,
        *,
        threads: int | None = None,
        device: str | None = None,
        fp16: bool = False,
        fast_math: bool = False,
        shapes: Shapes | None = None,
        tuning: str | os.PathLike[str] | None = None,
    ) -> None:
        names, options = backend_names(backends), checked_options(threads, device, fp16, fast_math)
        watch = Watch()
        with watch.timing("import"):
            loaded = load_model(model)
        self.engine = Engine(loaded, create_backends(names, options), watch)
        self.inputs, self.outputs = loaded.inputs, loaded.outputs
        self._declared = loaded.inputs
        if shapes is not None:
            self._bind(shapes)
        elif all(map(is_fixed, loaded.inputs)):
            self._bind(implied_shapes(loaded.inputs))

    def _bind(self, shapes: Shapes) -> None:
        sizes = checked_shapes(self._declared, shapes)
        self.inputs = tuple(replace(info, shape=shape) for info, shape in zip(self.inputs, sizes, strict=True))
        region = self.engine.bind(sizes)
        if region and region.rest is None:
            self.outputs = tuple(map(_with_shape_of, self.outputs, region.graph.outputs))

    @property
    def backends(self) -> list[str]:
        """The names of the backends in use, in order of preference."""
        return [backend.name for backend in self.engine.backends]

    @property
    def steps(self) -> list[Step]:
        """The kernels of the latest run, in order. Before any run, those that the inputs' shapes decide."""
        self.engine.check_open()
        if not self.engine.programs:
            self.engine.bind(implied_shapes(self.inputs))
        return [step for program in self.engine.programs for step in program.steps]

    def run(self, inputs: Inputs) -> list[Array]:
        """Run on one array, a list in model order or a mapping by name. Returns new arrays in model order."""
        return self.engine.run(checked_inputs(self._declared, inputs))

    def reset_state(self) -> None:
        """Put the tensors that a recurrent model keeps between runs back to their initial values."""
        self.engine.reset_state()

    def close(self) -> None:
        """Release memory and threads. Runs in progress end as usual; later ones are errors."""
        self.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _with_shape_of(info: TensorInfo, value: Value) -> TensorInfo:
    return info if DATA_DEPENDENT in value.shape else replace(info, shape=value.shape)
