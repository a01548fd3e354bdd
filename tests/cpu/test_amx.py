"""The AMX kernels, with the unit's instructions spelt out in vectors, so that any x86-64 processor can check them.

On a processor with AMX, the other conformance tests run the real instructions.
"""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import strop
from strop.backends.cpu import backend, target
from strop.backends.cpu.codegen import dot
from strop.backends.cpu.codegen.amx import INPUTS, MatrixUnit
from strop.backends.cpu.stages.amx_dense import AmxDense
from strop.ir.types import I8, I32, I64, U8, U16

pytestmark = pytest.mark.skipif("avx2" not in target.runnable_targets(), reason="needs AVX2")


def plain_dot(sums, x, w):
    products, depth = x.cast(I32) * w.cast(I32), x.width // sums.width
    for first in range(depth):
        sums += products.shuffle(range(first, products.width, depth))
    return sums


def emulate(self, instruction, *operands):
    phase = self._phase
    if instruction == "ldtilecfg":
        phase.config, phase.registers = operands[0], [phase.scratch(U8, 1024) for _ in range(8)]
        return
    register, *others = operands
    with phase.loop_between(0, (phase.config + 48 + register).load().cast(I64), 16) as row:
        here = phase.registers[register] + 64 * row
        if instruction == "tilezero":
            here.store(phase.constant(0, U8, 64))
        elif instruction == "tdpbusd":
            here = here.pinned(I32)
            with phase.loop_between(0, (phase.config + 48 + others[1]).load().cast(I64), 16) as step:
                x = (phase.registers[INPUTS] + 64 * row + 4 * step).load(4).shuffle([*range(4)] * 16)
                w = (phase.registers[others[1]] + 64 * step).pinned(I8).load(64)
                here.store(plain_dot(here.load(16), x, w))
        else:
            there = others[0].pinned(U8).at(phase.index(row) * others[1])
            source, into = (there, here) if instruction == "tileloadd64" else (here, there)
            with phase.loop_between(0, (phase.config + 16 + 2 * register).pinned(U16).load().cast(I64), 64) as byte:
                (into + byte).store((source + byte).load())


@pytest.fixture
def emulated(monkeypatch):
    """A list that grows with each panel that is written for the unit."""
    wide = replace(target.TARGETS["avx2"], lanes=16, registers=32, dot="vpdpbusd")
    panels, compute = [], AmxDense.compute
    monkeypatch.setattr(backend, "select_target", lambda _: wide)
    for name in ("vpdpbusd", "vpdpwssd"):
        monkeypatch.setitem(dot.DOTS, name, replace(dot.DOTS[name], apply=plain_dot))
    monkeypatch.setattr("strop.backends.cpu.stages.amx_dense.PRODUCTS", {"vpdpbusd": ("avx2", "tdpbusd")})
    monkeypatch.setattr(MatrixUnit, "execute", emulate)
    monkeypatch.setattr(AmxDense, "compute", lambda *given: panels.append(1) or compute(*given))
    return panels


@pytest.mark.parametrize(
    ("shape", "weights", "attributes", "weights_zero", "is_open"),
    [
        ((1, 64, 3, 19), (80, 64, 1, 1), "group = 1", 0, True),
        ((2, 24, 5, 7), (21, 24, 1, 3), "pads = [0, 1, 0, 1]", 3, False),
        ((1, 60, 4, 41), (32, 30, 2, 3), "group = 2, strides = [1, 2], dilations = [2, 1]", 0, True),
        ((1, 16, 1, 700), (16, 16, 1, 5), "group = 1", 0, False),
    ],
)
def test_products_match_the_reference(emulated, shape, weights, attributes, weights_zero, is_open):
    rng, (*outer, width) = np.random.default_rng(0), shape
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18]>
        g (uint8[{", ".join(map(str, outer))}, {"width" if is_open else width}] x) => (int32[?, ?, ?, ?] y)
            <uint8 x_zero = {{7}}, int8 w_zero = {{{weights_zero}}}> {{
            y = ConvInteger<{attributes}>(x, w, x_zero, w_zero)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(rng.integers(-128, 128, weights, np.int8), "w"))
    session, reference = (strop.Session(model.SerializeToString(), name, cache=False) for name in ("CpuAcc", "CpuRef"))
    for each in (width, 5, 16, 17, 33) if is_open else (width,):
        x = rng.integers(0, 256, (*outer, each), np.uint8)
        np.testing.assert_array_equal(session.run(x), reference.run(x))
    assert emulated
