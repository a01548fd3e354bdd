"""Running sums and products. Each is taken in order, so floats round as they do on CpuRef."""

from strop.backends.cpu.codegen.lines import value_at
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.tiling import exact_tiles
from strop.backends.cpu.kernels.standalone import StandaloneFamily, around
from strop.ir import expr
from strop.ir.index import Index, flatten, unflatten
from strop.ir.size import ceil_div, is_open
from strop.ops.cumulative import Cumulative

_VECTORS = 4
"""Side by side in a tile, where the axis is not the last."""


class CumulativeFamily(StandaloneFamily[Cumulative]):
    name = "cumulative"
    operators = (Cumulative,)
    reads_in_place = True

    @property
    def cycles(self) -> int:
        return self.anchor.output.type.size

    @property
    def tasks(self) -> int:
        outer, _, inner = around(self.anchor.output.shape, self.op.axis)
        return outer * ceil_div(inner, _VECTORS * self.machine.target.lanes)

    def phases(self) -> list[Phase]:
        phase = Phase(self.machine)
        outer, _, inner = around(self.anchor.output.shape, self.op.axis)
        for tiles in exact_tiles(inner, phase.target.lanes * (1 if is_open(inner) else _VECTORS)):
            with phase.loop_shared(outer * tiles.count, phase.share) as task:
                before, number = unflatten(task, (outer, tiles.count))
                self._accumulate(phase, before, tiles.first(phase, number), tiles.length)
        return [phase]

    def _accumulate(self, phase: Phase, before: Index, after: Index, width: int) -> None:
        op, output = self.op, self.anchor.output
        shape = around(output.shape, op.axis)
        total = [Lowering(phase).value(expr.identity(op.combine, output.dtype)).splat(width)]
        with phase.loop(shape[1], total) as step:
            place = flatten((before, shape[1] - 1 - step if op.reverse else step, after), shape)
            earlier = total[0]
            total[0] = earlier.binary(op.combine, value_at(phase, lambda i: self.read_flat(0, i), place, width))
            (phase.pointer(output) + place).store(earlier if op.exclusive else total[0])
