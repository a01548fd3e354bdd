"""Fourier transforms. A tile of signals is transposed into scratch, where each has a lane, and back afterwards."""

import math
from collections.abc import Sequence
from functools import cached_property

from strop.backends.cpu.codegen.fft import Transform, radices
from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lines import clear
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.codegen.sweep import row_major, sweep
from strop.backends.cpu.codegen.tiling import overlapping_tiles
from strop.backends.cpu.kernels.standalone import StandaloneFamily
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import Index, flatten, unflatten
from strop.ir.size import bounds, ceil_div, is_open, maybe, smaller, typical
from strop.ir.types import TensorType
from strop.kernel.fusion import Group
from strop.ops.fourier import Fourier

_LARGEST_RADIX = 1024
"""A stage's work for each point grows with its radix."""
_MOST_POINTS = 1 << 20
"""In a tile of several signals, which bounds a thread's scratch."""


class FourierFamily(StandaloneFamily[Fourier]):
    name = "fourier"
    operators = (Fourier,)
    reads_in_place = True

    @classmethod
    def why_not(cls, group: Group, settings: Machine) -> str | None:
        if reason := super().why_not(group, settings):
            return reason
        length = cls([group], settings).op.length
        if is_open(length):
            return "its length is not known before the run"
        return (
            f"its length has a prime factor above {_LARGEST_RADIX}"
            if max([0, *radices(length)]) > _LARGEST_RADIX
            else None
        )

    @cached_property
    def _signals(self) -> list[int]:
        """The output's shape, with a size of 1 along the transform and for the parts."""
        return [1 if axis == self.op.axis else size for axis, size in enumerate(self.anchor.output.shape[:-1])] + [1]

    @cached_property
    def _across(self) -> int:
        """The axis that the lanes lie along: the last that fills them, or else the longest."""
        lanes = self.machine.target.lanes
        return max(range(len(self._signals)), key=lambda axis: (min(typical(self._signals[axis]), lanes), axis))

    @cached_property
    def _width(self) -> int:
        lanes = self.machine.target.lanes * 4 // self.anchor.output.dtype.itemsize
        most = min(bounds(self._signals[self._across])[1], _MOST_POINTS // self.op.length)
        return min(lanes, 1 << max(most, 1).bit_length() - 1)

    @property
    def tasks(self) -> int:
        return ceil_div(math.prod(self._signals), self._width)

    @property
    def cycles(self) -> int:
        return self.tasks * self.op.length * (sum(radices(self.op.length)) + 4)

    def phases(self) -> list[Phase]:
        phase, across = Phase(self.machine), self._across
        for tiles in overlapping_tiles(self._signals[across], self._width):
            grid = (*self._signals[:across], tiles.count, *self._signals[across + 1 :])
            with phase.loop_shared(math.prod(grid), phase.share) as task:
                corner = list(unflatten(task, grid))
                corner[across] = tiles.first(phase, corner[across])
                self._emit_tile(phase, corner, tiles.length)
        return [phase]

    def _emit_tile(self, phase: Phase, corner: list[Index], width: int) -> None:
        op, output = self.op, self.anchor.output
        buffers = [phase.scratch_tensor(TensorType(output.dtype, (op.length, 2, width))) for _ in range(2)]
        self._fill(phase, phase.pointer(buffers[0]), corner, width)
        result = buffers[
            Transform(phase, output.dtype, op.length, width, op.inverse).emit([*map(phase.pointer, buffers)])
        ]

        def element(index: Sequence[Index]) -> Expr:
            signal, point, part = index
            return expr.load(result, flatten((point, part, signal), result.shape)) * (
                1 / op.length if op.inverse else 1
            )

        strides, into = row_major(output.shape), phase.pointer(output) + flatten(corner, output.shape)
        shape = width, output.shape[op.axis], output.shape[-1]
        sweep(phase, shape, element, into, (strides[self._across], strides[op.axis], 1))

    def _fill(self, phase: Phase, buffer: Pointer, corner: list[Index], width: int) -> None:
        """The signals, cut or padded. Half a spectrum gets its other half."""
        op, x = self.op, self.anchor.inputs[0]
        is_half, parts = op.inverse and op.one_sided, x.shape[-1]
        points, strides = smaller(x.shape[op.axis], op.length // 2 + 1 if is_half else op.length), (2 * width, width, 1)

        def element(index: Sequence[Index]) -> Expr:
            at = list(corner)
            for axis, step in zip((op.axis, -1, self._across), index, strict=True):
                at[axis] += step
            return self.read(0, *at)

        if maybe(parts < 2) or maybe(points < op.length):
            clear(phase, buffer, op.length * 2 * width)
        sweep(phase, (points, parts, width), element, buffer, strides)
        if is_half and op.length > 2:
            with phase.loop((op.length - 1) // 2) as i:
                source, target = buffer + (i + 1) * strides[0], buffer + (op.length - 1 - i) * strides[0]
                target.store(source.load(width))
                (target + width).store((source + width).load(width) * -1)
