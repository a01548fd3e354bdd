"""The best few elements of each row, or the whole row in order."""

from strop.backends.cpu.codegen.lines import value_at
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.ranking import Ranking, sort_key
from strop.backends.cpu.kernels.standalone import StandaloneFamily, around
from strop.ir.expr import Expr
from strop.ir.index import Index, flatten, unflatten
from strop.ir.types import I64
from strop.ops.selection import TopK


class TopKFamily(StandaloneFamily[TopK]):
    name = "top_k"
    operators = (TopK,)

    @property
    def cycles(self) -> int:
        return self.anchor.inputs[0].type.size + 30 * self.anchor.outputs[0].type.size

    @property
    def tasks(self) -> int:
        outer, _, inner = around(self.anchor.inputs[0].shape, self.op.axis)
        return outer * inner

    def phases(self) -> list[Phase]:
        phase, op, x = Phase(self.machine), self.op, self.anchor.inputs[0]
        outer, size, inner = around(x.shape, op.axis)
        ranking, (values, positions) = Ranking(phase, x.dtype, size), map(phase.pointer, self.anchor.outputs)
        with phase.loop_shared(outer * inner, phase.share) as row:
            before, after = unflatten(row, (outer, inner))

            def element(i: Index) -> Expr:
                return self.read_flat(0, flatten((before, i, after), (outer, size, inner)))

            order = ranking.best(size, lambda i: sort_key(element(i), op.largest), op.count)
            with phase.loop(op.count) as rank:
                position, place = (order + rank).load(), flatten((before, rank, after), (outer, op.count, inner))
                (values + place).store(value_at(phase, element, phase.bounded(position, size)))
                (positions + place).store(position.cast(I64))
        return [phase]
