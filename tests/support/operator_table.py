"""Writes docs/operators.md from the importers' tables: python -m tests.support.operator_table."""

import functools
import inspect
import textwrap
from collections import defaultdict
from pathlib import Path

from onnx import defs

from strop.backends.cpu.kernels import FAMILIES
from strop.importers.armnn import model as armnn
from strop.importers.onnx import functions, operators, standard
from strop.importers.tflite import model as tflite
from strop.importers.tflite import schema
from strop.ir.op import Op
from strop.ops.base import Formula
from strop.ops.composite import Composite
from strop.ops.control import Control
from strop.ops.counted import Counted

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"

NO_LOWERING = ("CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES", "CALL_ONCE", "VAR_HANDLE")

INTRODUCTION = """\
# Operators

This page lists the operators that Strop runs, and the backends that run each. `strop inspect MODEL` lists those of a
model. `python -m tests.support.operator_table` writes the page from the code, and a test keeps it current.

Every operator below runs on CpuRef. CpuAcc and GpuAcc generate kernels for those with no mark. Those marked ‡ have
kernels on CpuAcc only, and of those marked †, some or all forms run on CpuRef. An operator also runs there if it has an
empty tensor, or computes in a type that the backend lacks, such as float16 or a complex number. So a list of backends
that ends in CpuRef runs every model that CpuRef runs. `strop inspect MODEL -c CpuAcc,CpuRef` shows where each layer
goes, and why.

A model with other operators is refused when it loads, in one error that lists them all.
"""


def page():
    onnx = {name: lowering.function for name, lowering in operators.LOWERINGS.items()}
    others = {s.name: s for s in defs.get_all_schemas() if not s.domain and s.name not in onnx}
    expanded = {name for name, s in others.items() if functions.is_function(name, s.since_version)}
    sections = [
        INTRODUCTION,
        "## TFLite\n\n`CALL_ONCE` and `VAR_HANDLE` are resolved as the model loads.\n",
        _table(tflite.LOWERINGS),
        _listed("Builtin operators that Strop lacks", {*schema.OPERATORS} - {*tflite.LOWERINGS, *NO_LOWERING}),
        f"## ONNX\n\nOpsets {standard.OLDEST_OPSET} to {standard.NEWEST_OPSET}; see [ONNX models](onnx.md).\n",
        _table(onnx),
        _listed("Expanded from the standard's own definitions", expanded),
        _listed("Operators of the default domain that Strop lacks", others.keys() - expanded),
        "## Arm NN\n\nThe layers of `.armnn` files and of `strop.compat.pyarmnn`.\n",
        _table(armnn.LOWERINGS),
    ]
    return "\n".join(sections)


def _table(lowerings):
    """A family is the module that holds the lowering."""
    families = defaultdict(list)
    for name, lowering in sorted(lowerings.items()):
        family = getattr(lowering, "func", lowering).__module__.rpartition(".")[2]
        families[family].append(f"`{name}`{mark_of(lowering)}")
    rows = (f"| {family} | {', '.join(names)} |\n" for family, names in sorted(families.items()))
    return "| Family | Operators |\n|---|---|\n" + "".join(rows)


def _listed(title, names):
    return textwrap.fill(f"{title}: {', '.join(f'`{name}`' for name in sorted(names))}.", 120) + "\n"


def mark_of(lowering):
    """By the core operators that a lowering's code names, or the code that it calls."""
    on_cpus = (Control, Counted, *(operator for family in FAMILIES for operator in family.operators))
    kinds = _without_a_formula(lowering)
    return "" if not kinds else "‡" if all(issubclass(kind, on_cpus) for kind in kinds) else "†"


def _without_a_formula(lowering):
    seen, waiting, found = set(), [lowering], []
    while waiting:
        if id(thing := waiting.pop()) in seen:
            continue
        seen.add(id(thing))
        kind = thing if inspect.isclass(thing) else type(thing)
        if issubclass(kind, Op):
            if not issubclass(kind, Formula | Composite) and not inspect.isabstract(kind):
                found.append(kind)
        elif isinstance(thing, functools.partial):
            waiting += [thing.func, *thing.args]
        elif inspect.isfunction(thing) and thing.__module__.startswith("strop."):
            waiting += _named_in(thing)
    return found


def _named_in(function):
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    names = [name for code in codes for name in code.co_names]
    found = [function.__globals__.get(name) for name in names]
    members = [vars(module).get(name) for module in filter(inspect.ismodule, found) for name in names]
    return [*found, *members, *(cell.cell_contents for cell in function.__closure__ or ())]


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
