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
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv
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
