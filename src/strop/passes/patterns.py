"""Small questions about the node that computes a value, for the passes that look for patterns."""

from strop.ir.graph import Node, Value
from strop.ops.arithmetic import Div, Mul
from strop.ops.movement import Reshape


def number(value: Value) -> float | None:
    """The value of a constant of one float."""
    return (
        float(value.data.item())
        if value.data is not None and value.data.size == 1 and value.dtype.kind == "f"
        else None
    )


def with_number(node: Node) -> tuple[Value, float] | None:
    """The operands of a commutative node, if one of them is a number that leaves the other's shape as it is."""
    for x, y in (node.inputs, node.inputs[::-1]):
        if (found := number(y)) is not None and x.shape == node.output.shape:
            return x, found
    return None


def scaling(node: Node | None) -> tuple[Value, float] | None:
    """The tensor and the factor, if `node` multiplies or divides by a number."""
    match node:
        case Node(Mul()):
            return with_number(node)
        case Node(Div(), (x, y)) if (divisor := number(y)) and x.shape == node.output.shape:
            return x, 1 / divisor
    return None


def unreshaped(value: Value) -> Value:
    while (node := value.producer) and isinstance(node.op, Reshape):
        value = node.inputs[0]
    return value
