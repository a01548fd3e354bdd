"""Puts a model's linked code, its constants and the functions that C calls into one object file."""

import numpy as np

from strop.artifact.alignment import ALIGNMENT
from strop.backends.cpu.c.entry import DECLARATIONS, run_function, shape_function, workspace_function
from strop.backends.cpu.c.exported import Exported
from strop.backends.cpu.codegen import worker
from strop.backends.cpu.target import Target
from strop.errors import Error
from strop.ir.types import Array

_TRIPLES = {"windows": "pc-windows-msvc", "macos": "apple-macosx11.0.0"}
_MOST_CONSTANT_BYTES = 2**31 - 2**26
"""Code reaches its constants with 32-bit offsets."""


def object_file(model: Exported, prefix: str, target: Target) -> bytes:
    """ELF, COFF or Mach-O, as the target's system has it. It is position-independent, and imports at most memcpy."""
    constants: dict[int, tuple[str, Array]] = {}

    def address_of(array: Array) -> str:
        name, _ = constants.setdefault(id(array), (f"@constant{len(constants)}", array))
        return f"ptrtoint (ptr {name} to i64)"

    parts = [
        DECLARATIONS,
        "@no_pool = private constant [2 x i64] zeroinitializer",
        run_function(model, prefix, address_of),
        workspace_function(model, prefix),
        shape_function(model, f"{prefix}_input_bytes", model.signature.types),
        shape_function(model, f"{prefix}_output_bytes", model.outputs),
        _state_function(prefix, [*map(address_of, model.description.state.get())]),
    ]
    if code := model.code:
        parts += map(_embedded, ("driver", "task", "image"), (code.driver.run, code.driver.task, code.image))
    if (size := sum(array.nbytes for _, array in constants.values())) > _MOST_CONSTANT_BYTES:
        raise Error(f"the weights take {size / 1e9:.1f} GB, more than an object file can hold; write a compiled file")
    for name, array in constants.values():
        parts.append(f"{name} = private constant {_bytes(np.asarray(array).tobytes())}, align {ALIGNMENT}")
    triple = target.triple if target.system == "linux" else f"{target.architecture}-{_TRIPLES[target.system]}"
    cpu = "x86-64" if target.architecture == "x86_64" else "generic"
    return bytes(worker.generate("\n".join(parts), (triple, cpu, "")))


def _embedded(name: str, code: bytes) -> str:
    """A function that is these bytes. As a prologue, they go to the section of code in every format of object."""
    return (
        f"define internal void @{name}(ptr) naked nounwind align {ALIGNMENT} prologue {_bytes(code)} {{ unreachable }}"
    )


def _bytes(data: bytes) -> str:
    escaped = "\\" + data.hex("\\") if data else ""
    return f'[{len(data)} x i8] c"{escaped}"'


def _state_function(prefix: str, addresses: list[str]) -> str:
    lines = [f"define ptr @{prefix}_initial_state(i32 %index) nounwind {{", "%found0 = add i64 0, 0"]
    for i, address in enumerate(addresses):
        lines.append(f"%is{i} = icmp eq i32 %index, {i}")
        lines.append(f"%found{i + 1} = select i1 %is{i}, i64 {address}, i64 %found{i}")
    return "\n".join([*lines, f"%state = inttoptr i64 %found{len(addresses)} to ptr", "ret ptr %state", "}"])
