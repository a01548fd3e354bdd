"""Intel's matrix unit, AMX. Each of its eight registers holds up to 16 rows of 64 bytes."""

import numpy as np

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.vector import Vec, constant
from strop.ir.types import U8

ROWS, ROW_BYTES = 16, 64
SUMS = range(4)
"""The registers for sums. Each holds 16 output channels of `ROWS` pixels."""
INPUTS, WEIGHTS = 4, (5, 6, 7)

PRODUCTS = {"vpdpbusd": ("amx-int8", "tdpbusd"), "bf16": ("amx-bf16", "tdpbf16ps")}
"""By the name of the vector dot product that takes the same operands: the feature, and the instruction."""


class MatrixUnit:
    """Writes the unit's instructions at the present place in a phase. Strides are in bytes."""

    def __init__(self, phase: Phase) -> None:
        self._phase = phase

    def configure(self, pixels: Vec, steps: int) -> None:
        """For products of so many pixels by `steps` steps of four bytes. This clears every register."""
        phase, fields = self._phase, np.zeros(64, np.uint8)
        fields[0] = 1  # the palette
        row_bytes, rows = fields[16:32].view(np.uint16), fields[48:56]
        row_bytes[:], row_bytes[INPUTS], rows[:] = ROW_BYTES, 4 * steps, steps
        config = phase.scratch(U8, fields.size)
        config.store(constant(phase, fields, U8))
        for register in (*SUMS, INPUTS):
            (config + 48 + register).store(pixels.cast(U8))
        self.execute("ldtilecfg", config)

    def execute(self, instruction: str, *operands: int | Pointer | Vec) -> None:
        """An int names a register. A load or a store takes a register, an address and a stride."""
        spelt = [f"i8 {operand}" if isinstance(operand, int) else str(operand) for operand in operands]
        self._phase.declare(f"declare void @llvm.x86.{instruction}({', '.join(each.split()[0] for each in spelt)})")
        self._phase.write(f"call void @llvm.x86.{instruction}({', '.join(spelt)})")
