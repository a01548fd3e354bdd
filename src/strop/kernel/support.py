"""Which nodes a code generator can take."""

from collections.abc import Collection

from strop.ir.graph import Node
from strop.ir.types import DType
from strop.kernel.fusion import lone_formula
from strop.ops.base import Formula


def why_not_generated(node: Node, dtypes: Collection[DType], missing: Collection[str] = ()) -> str | None:
    """Why a generator that has `dtypes`, and every primitive but `missing`, cannot run `node`; None if it can."""
    if not isinstance(node.op, Formula):
        return f"{node.op.name} has no generated kernel"
    if any(value.type.size == 0 for value in (*node.inputs, node.output)):
        return "it has an empty tensor"
    parts = list(lone_formula(node).walk())
    for dtype in (*(value.dtype for value in node.inputs), *(part.dtype for part in parts)):
        if dtype not in dtypes:
            return f"it computes in {dtype}"
    return next((f"it needs '{part.kind}'" for part in parts if part.kind in missing), None)
