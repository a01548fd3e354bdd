"""The part of a compiled model that goes into a C library, and the reasons why a model cannot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from strop.artifact.compiled import CompiledModel
from strop.artifact.native import NativeCode
from strop.artifact.program import ControlCode, ModelData, ProgramData, RegionData
from strop.artifact.signature import Signature
from strop.errors import Error
from strop.ir.graph import layers_of
from strop.ir.types import Array, TensorType

_MOST_LAYERS_LISTED = 20


class Result(IntEnum):
    """What `PREFIX_run` returns. The header has them as STROP_OK and so on."""

    OK = 0
    BAD_DIMS = 1
    BAD_VALUES = 2
    INDEX_OUT_OF_RANGE = 3
    ENDLESS_LOOP = 4
    BOX_TOO_LARGE = 5
    FLOAT16_OVERFLOW = 6


@dataclass(frozen=True)
class Exported:
    """A model that is one native partition, or none at all if it computes nothing.

    The caller's arrays are numbered: the inputs, and then the outputs. A state is one of the last of each.
    `arrays` are the numbers of those that the code takes. `copies` has the outputs that the code does not write, each
    with the number of the array that it equals, or with its constant value.
    """

    description: ModelData
    signature: Signature
    outputs: tuple[TensorType, ...]
    code: NativeCode | None
    arrays: Sequence[int]
    copies: dict[int, int | Array]


def exported(compiled: CompiledModel) -> Exported:
    (build,), description = compiled.builds, compiled.model
    assert description is not None
    _check_is_native(build.regions)
    region = build.regions[-1]  # any before it are for the model's default shapes alone
    if not region.is_last or any(region.signature.types[i].dtype.kind == "b" for i in description.static_inputs):
        raise Error(
            "the model picks a branch or a shape by values that it gets in a run, and a C object holds only one "
            "program; write a compiled file instead"
        )
    program = region.program
    if not program.partitions:
        return Exported(description, region.signature, program.output_types, None, (), _copies(program, {})[1])
    (partition,) = program.partitions
    code = partition.code
    assert isinstance(code, NativeCode)
    # Memory is named by the slot of an input, or for what the code stores by numbers that follow those.
    memories = [*partition.inputs, *range(program.inputs, program.inputs + len(code.stored))]
    held = [memories[view.array] for view in code.views] if code.views else memories[code.inputs :]
    homes, copies = _copies(program, dict(zip(partition.outputs, held, strict=True)))
    arrays = [homes[memory] for memory in memories]
    return Exported(description, region.signature, program.output_types, code, arrays, copies)


def _copies(program: ProgramData, memory_of: dict[int, int]) -> tuple[dict[int, int], dict[int, int | Array]]:
    """The caller's array that is each memory, and the copies. Of several equal outputs, the first is written."""
    homes = {slot: slot for slot in range(program.inputs)}
    copies: dict[int, int | Array] = {}
    for number, output in enumerate(program.outputs.get(), program.inputs):
        if not isinstance(output, int):
            copies[number] = output
        elif (home := homes.setdefault(memory_of.get(output, output), number)) != number:
            copies[number] = home
    return homes, copies


def _programs(regions: Sequence[RegionData]) -> Iterator[ProgramData]:
    for region in regions:
        yield region.program
        yield from _programs(region.successors)


def _foreign_layers(program: ProgramData) -> Iterator[str]:
    """Those that are not native code. For a loop or a branch that Python drives, they are the ones inside it."""
    for partition, graph in zip(program.partitions, program.description.get().partitions, strict=True):
        code = partition.code
        if not isinstance(code, NativeCode):
            bodies = code.bodies if isinstance(code, ControlCode) else ()
            names = [f"{layer.name!r} ({layer.operator})" for layer in layers_of(graph.nodes)]
            own = (f"{name} on {partition.backend}" for name in names or [node.op.name for node in graph.nodes])
            yield from [layer for body in bodies for layer in _foreign_layers(body)] or own


def _check_is_native(regions: Sequence[RegionData]) -> None:
    layers = dict.fromkeys(layer for program in _programs(regions) for layer in _foreign_layers(program))
    if layers:
        more = len(layers) - _MOST_LAYERS_LISTED
        listed = ", ".join([*layers][:_MOST_LAYERS_LISTED]) + f" and {more} more" * (more > 0)
        raise Error(
            f"a C object holds only CpuAcc's code, and the model runs {listed}; 'strop inspect -c CpuAcc,CpuRef' "
            "says why. Write a compiled file instead"
        )
