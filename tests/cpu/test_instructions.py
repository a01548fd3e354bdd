"""The inner loops hold the intended instructions and keep their sums in registers, on every target."""

import re
from dataclasses import replace

import numpy as np
import pytest

from strop.backends.cpu.backend import CpuAcc
from strop.backends.cpu.codegen.jit import assembly
from strop.backends.cpu.codegen.phase import Machine
from strop.backends.cpu.target import TARGETS
from strop.ir.types import F32, I8, TensorType
from strop.ops.arithmetic import Mul
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv
from strop.ops.functions import Sigmoid
from strop.ops.window import Window
from strop.plan.backend import Options

FLOAT = {"x86_64": r"vfmadd\d+ps", "aarch64": r"fmla\s.*\.s\[\d\]", "arm": r"vmla.f32\s.*\[\d\]"}
INTEGER = {
    "avx512vnni": r"vpdpbusd\s.*zmm",
    "avx512": r"vpmaddwd\s.*zmm",
    "avxvnni": r"vpdpbusd\s.*ymm",
    "avx2": r"vpmaddwd\s.*ymm",
    "i8mm": r"smmla",
    "dotprod": r"sdot\s.*\.4b\[\d\]",
    "neon": r"sadalp",
    "armv7": r"vpadal",
}


def inner_loops(text):
    """The blocks that branch back to their own label."""
    blocks = re.findall(r"^(\.?LBB\w+):(.*?)(?=^\.?LBB|\Z)", text, re.M | re.S)
    return [body[: match.end()] for label, body in blocks if (match := re.search(rf"{re.escape(label)}\n", body))]


@pytest.mark.parametrize("dtype", [F32, I8], ids=str)
@pytest.mark.parametrize("name", TARGETS)
def test_the_best_tiles_use_the_dot_product_and_spill_nothing(name, dtype):
    target, b = TARGETS[name], Builder()
    x = b.input(TensorType(dtype, (1, 14, 14, 352)))
    graph = b.finish([b.add(Conv(Window.valid((1, 1))), x, constant(np.ones((192, 1, 1, 352), dtype)))])
    backend = CpuAcc(Options())
    backend.machine = Machine(target, 1)
    (kernel,) = backend.kernels(graph)[1]
    space, wanted = kernel.space(), FLOAT[target.architecture] if dtype == F32 else INTEGER[name]
    for tile in space.options["tile"][1:4]:
        (phase,) = kernel.emit(replace(space.default, tile=tile))
        text = assembly(phase.source(), target)
        loops = [loop for loop in inner_loops(text) if re.search(wanted, loop)]
        assert loops and max(len(re.findall(wanted, loop)) for loop in loops) >= 8, (tile, text)
        for loop in loops:
            assert not re.search(r"rsp|\[sp|, sp", loop), (tile, loop)
        assert name.startswith("avx512") or "zmm" not in text


@pytest.mark.parametrize(
    ("side", "inputs", "layers"),
    [(80, 64, [(3, 64, 1)]), (14, 112, [(1, 672, 1), (5, 672, 672)])],
    ids=["3x3", "block"],
)
@pytest.mark.parametrize("name", ["avx512", "avx2"])
def test_an_activation_with_many_constants_leaves_the_sums_in_registers(name, side, inputs, layers):
    target, b = TARGETS[name], Builder()
    x = b.input(TensorType(F32, (1, side, side, inputs)))
    for size, outputs, groups in layers:
        window = Window.valid((size, size)).same((side, side))
        x = b.add(Conv(window, groups), x, constant(np.ones((outputs, size, size, x.shape[3] // groups), F32)))
        x = b.add(Mul(), x, b.add(Sigmoid(), x))
    backend = CpuAcc(Options())
    backend.machine = Machine(target, 1)
    (kernel,) = backend.kernels(b.finish([x]))[1]
    (phase,) = kernel.emit(kernel.space().default)
    loops = inner_loops(assembly(phase.source(), target))
    products = [loop for loop in loops if "prefetch" in loop and len(re.findall(FLOAT["x86_64"], loop)) >= 8]
    assert products and not any(re.search(r"mm\d+, -?\d*\(%rsp\)", loop) for loop in products)
