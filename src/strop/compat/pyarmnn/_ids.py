"""Pairs a model with the integer ids by which Arm NN's API refers to inputs, outputs and layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from strop.api.inputs import implied_shapes
from strop.compat._errors import RuntimeRefusal
from strop.compat.pyarmnn._tensors import TensorInfo
from strop.compiler.binding import bound_region
from strop.importers.armnn.model import ArmModel
from strop.ir.model import Model
from strop.ir.types import DATA_DEPENDENT, Shape


@dataclass
class ModelWithIds:
    """A model, its input shapes, and its binding ids.

    `guids` are those of the model's inputs and then its layers, where they do not simply count from 0.
    """

    model: Model
    shapes: Sequence[Shape]
    input_ids: Sequence[int]
    output_ids: Sequence[int]
    guids: Sequence[int] = ()

    @staticmethod
    def of_layers(model: ArmModel) -> "ModelWithIds":
        input_ids, output_ids = ([layer.binding for layer in side] for side in (model.sources, model.sinks))
        guids = [layer.guid for layer in (*model.sources, *model.body)]
        return ModelWithIds(model, implied_shapes(model.inputs), input_ids, output_ids, guids)

    @cached_property
    def inputs(self) -> list[TensorInfo]:
        sides = zip(self.model.inputs, self.shapes, strict=True)
        return [TensorInfo._of(info.name, shape, info.dtype, info.quantization) for info, shape in sides]

    @cached_property
    def outputs(self) -> list[TensorInfo]:
        sides = zip(self.model.outputs, self._output_shapes(), strict=False)
        return [TensorInfo._of(info.name, shape, info.dtype, info.quantization) for info, shape in sides]

    def _output_shapes(self) -> list[Shape]:
        """Files often leave them out, or free."""
        model = self.model
        if not model.static_inputs:
            types = zip(model.inputs, self.shapes, strict=True)
            arrays = [np.broadcast_to(np.zeros((), info.dtype), shape) for info, shape in types]
            region = bound_region(model, [*arrays, *model.state])
            shapes = [value.shape for value in region.graph.outputs]
            if region.rest is None and not any(DATA_DEPENDENT in shape for shape in shapes):
                return shapes
        if not all(info.is_fixed for info in model.outputs):
            raise RuntimeRefusal("the shapes of this model's outputs depend on its inputs' values; use strop.Session")
        return implied_shapes(model.outputs)
