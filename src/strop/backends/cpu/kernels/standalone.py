"""What the families share that each take one operator without a formula."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar, cast

from strop.artifact.schedule import Schedule, Space
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.kernels.base import CpuFamily
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import Index, unflatten
from strop.ir.op import Op
from strop.ir.size import larger, smaller, typical
from strop.ir.types import BOOL, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, DType, Shape
from strop.kernel.fusion import Group

DTYPES = frozenset({BOOL, I8, U8, I16, U16, I32, U32, I64, U64, F32, F64})
"""The types that generated code has."""
Operator = TypeVar("Operator", bound=Op)


@dataclass(frozen=True)
class ThreadsSchedule(Schedule):
    threads: int


class StandaloneFamily(CpuFamily, Generic[Operator]):
    """Its kernel computes one of `operators`, with no epilogue. The only choice is the number of threads."""

    dtypes: ClassVar[frozenset[DType]] = DTYPES

    @classmethod
    def why_not(cls, group: Group, settings: Machine) -> str | None:
        node = group.anchor
        if not (node and isinstance(node.op, cls.operators)):
            return "it is another operator"
        return next((f"it computes in {v.dtype}" for v in node.inputs if v.dtype not in cls.dtypes), None)

    @property
    def op(self) -> Operator:
        return cast(Operator, self.anchor.op)

    @property
    def tasks(self) -> int:
        """How many threads the work can be divided among."""
        return 1

    @abstractmethod
    def phases(self) -> list[Phase]: ...

    def emit(self, schedule: ThreadsSchedule) -> list[Phase]:
        return self.phases()

    def space(self) -> Space[ThreadsSchedule]:
        options = self.thread_options if typical(self.tasks) > 1 else (self.default_threads,)
        return Space(ThreadsSchedule(self.default_threads), {"threads": options})

    def worth(self, schedule: Any) -> int:
        return smaller(super().worth(schedule), larger(self.tasks, 1))

    def read(self, number: int, *index: Index | int) -> Expr:
        """An element of the operator's input of this number."""
        return self.groups[0].read(self.anchor.inputs[number], [Index() + i for i in index])

    def read_flat(self, number: int, position: Index) -> Expr:
        """The same, at a row-major position."""
        (group,), value = self.groups, self.anchor.inputs[number]
        if group.computes(value):
            return group.read(value, unflatten(position, value.shape))
        return expr.load(group.storage.get(value, value), position)


def around(shape: Sequence[int], axis: int) -> Shape:
    """The sizes before an axis as one, the axis, and those after it as one."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
