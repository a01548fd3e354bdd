"""Which nodes a code generator can take."""

import functools
from collections.abc import Collection

from strop.ir import expr
from strop.ir.graph import Node
from strop.ir.index import variable
from strop.ir.types import DType
from strop.kernel.fusion import Group
from strop.ops.base import Elementwise, Formula, Movement, Reduction


def why_not_generated(node: Node, dtypes: Collection[DType], missing: Collection[str] = ()) -> str | None:
    """Why a generator that has `dtypes`, and every primitive but `missing`, cannot run `node`; None if it can."""
    if not isinstance(node.op, Formula):
        return f"{node.op.name} has no generated kernel"
    values = (*node.inputs, node.output)
    if any(value.type.size == 0 for value in values):
        return "it has an empty tensor"
    steps = _steps(node)
    for dtype in (*(value.dtype for value in values), *(dtype for _, dtype in steps)):
        if dtype not in dtypes:
            return f"it computes in {dtype}"
    return next((f"it needs '{kind}'" for kind, _ in steps if kind in missing), None)


def _steps(node: Node) -> tuple[tuple[str, DType], ...]:
    """The primitives in the node's formula, with their types, beyond those that every generator has."""
    if isinstance(node.op, Movement | Reduction):
        return ()
    if isinstance(node.op, Elementwise):
        return _elementwise_steps(node.op, tuple(value.dtype for value in node.inputs))
    index = [variable(f"i{axis}", size) for axis, size in enumerate(node.output.shape)]
    return tuple((part.kind, part.dtype) for part in Group([node], None, {}).element(index).walk())


@functools.lru_cache(256)
def _elementwise_steps(op: Elementwise, dtypes: tuple[DType, ...]) -> tuple[tuple[str, DType], ...]:
    result = op.expression(*(expr.argument(i, dtype) for i, dtype in enumerate(dtypes)))
    return tuple((part.kind, part.dtype) for part in result.walk())
