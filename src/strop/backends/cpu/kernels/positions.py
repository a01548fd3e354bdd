"""The positions at which a condition holds."""

from strop.backends.cpu.codegen.lines import loop_where
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.kernels.standalone import StandaloneFamily
from strop.ir.types import I32
from strop.ops.selection import Positions


class PositionsFamily(StandaloneFamily[Positions]):
    name = "positions"
    operators = (Positions,)
    reads_in_place = True

    @property
    def cycles(self) -> int:
        return self.anchor.inputs[0].type.size

    def phases(self) -> list[Phase]:
        phase = Phase(self.machine)
        total, positions = map(phase.pointer, self.anchor.outputs)
        with phase.loop_shared(1, phase.share):
            count = [phase.constant(0)]
            with loop_where(phase, self.anchor.inputs[0].type.size, lambda i: self.read_flat(0, i), count) as position:
                positions.at(count[0]).store(phase.index(position).cast(I32))
                count[0] += 1
            total.store(count[0])
        return [phase]
