"""Generated code needs no symbol from outside, on any system and architecture."""

from dataclasses import replace

import numpy as np
import pytest

from strop.backends.cpu import driver
from strop.backends.cpu.backend import CpuAcc
from strop.backends.cpu.codegen.function import Function
from strop.backends.cpu.codegen.jit import assembly, compile_function
from strop.backends.cpu.codegen.linker import LinkError
from strop.backends.cpu.codegen.phase import Machine
from strop.backends.cpu.target import SYSTEMS, TARGETS, Target
from strop.errors import InvalidModel
from strop.ir.primitives import MEANINGS
from strop.ir.types import F32, F64, I64, U64, TensorType
from strop.ops.arithmetic import Cast
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv
from strop.ops.window import Window
from strop.plan.backend import Options
from tests.cpu.test_expressions import Primitive

OLDEST_X86 = Target("portable", "x86_64", (), 4, 16, "widening")
EVERYWHERE = [replace(t, system=s) for t in (OLDEST_X86, TARGETS["avx2"], TARGETS["neon"]) for s in SYSTEMS]
EVERYWHERE.append(replace(TARGETS["armv7"], system="linux"))
DISTINCT = {(target.name, target.calling_convention): target for target in EVERYWHERE}


def sources(graph, target):
    backend = CpuAcc(Options())
    backend.machine = Machine(target, 2)
    return [phase.source() for k in backend.kernels(graph)[1] for phase in k.emit(k.space().default)]


def every_primitive():
    b, outputs = Builder(), []
    for dtype in (F32, F64, I64, U64):
        x, y = (b.input(TensorType(dtype, (5,))) for _ in range(2))
        outputs += [b.add(Cast(other), x) for other in {F32, F64, I64, U64} - {dtype}]
        for kind in MEANINGS.keys() - {"select", "fma", *["erf"] * (dtype == F64)}:
            unary = kind in "neg abs not floor ceil trunc rint sqrt exp log tanh erf sin cos".split()  # noqa: SIM905
            try:
                outputs.append(b.add(Primitive(kind), *((x,) if unary else (x, y))))
            except InvalidModel:
                continue
    return b.finish(outputs)


@pytest.mark.parametrize("target", DISTINCT.values(), ids=map("-".join, DISTINCT))
def test_every_primitive_and_the_driver_link(target):
    texts = [*sources(every_primitive(), target), *driver.driver_sources(target)]
    assert len(texts) > 100 and all(compile_function(text, target) for text in texts)


@pytest.mark.parametrize("target", EVERYWHERE, ids=lambda target: f"{target.name}-{target.system}")
def test_a_frame_of_several_pages_needs_no_helper(target):
    f = Function(target)
    (f.local(I64, 5000) + 7).pinned().store_pointer(f.local(I64))
    f.write(f"store volatile {f.local(I64, 5000)}, ptr %into")
    assert compile_function(f.text("ptr %into"), target)


def test_a_long_depthwise_filter_links_for_windows_and_leaves_x18_alone():
    b = Builder()
    x = b.input(TensorType(F32, (1, 1, 200, 64)))
    graph = b.finish([b.add(Conv(Window.valid((1, 75)), 64), x, constant(np.ones((64, 1, 75, 1), F32)))])
    windows, arm = replace(TARGETS["avx2"], system="windows"), replace(TARGETS["neon"], system="macos")
    assert all(compile_function(text, windows) for text in sources(graph, windows))
    assert not any("x18" in assembly(text, arm) for text in sources(graph, arm))


def test_a_call_of_a_library_is_found():
    f = Function(OLDEST_X86)
    f.declare("declare void @sinf()")
    f.write("call void @sinf()")
    with pytest.raises(LinkError, match="calls sinf"):
        compile_function(f.text(""), OLDEST_X86)
