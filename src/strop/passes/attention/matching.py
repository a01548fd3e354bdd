"""Follows a softmax back to the product of queries and keys, and on to the product with the values."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from strop.ir.graph import Node, Value
from strop.ops.arithmetic import Add, Cast, Clamp, Maximum, NotEqual, Select, Sub
from strop.ops.contraction import MatMul
from strop.ops.functions import Tanh
from strop.ops.movement import Reshape, Transpose
from strop.ops.normalization import Softmax
from strop.passes.patterns import number, scaling, with_number

Readers: TypeAlias = Callable[[Value], list[Node]]
"""The nodes that read a value. An input or output of the graph counts as having none."""

ABSORBING = -1e30
"""A bias below this leaves nothing of the score that it is added to, so adding it is the same as masking with it."""
_HIDING = -1e4
"""A score below this has a weight of exactly zero beside any ordinary score."""
_MOST_STEPS = 16


class Mismatch(Exception):
    """Says why a softmax is not part of an attention."""


@dataclass(frozen=True)
class Step:
    """A node between the first product and the softmax. Its input `scores` comes from that product."""

    node: Node
    scores: Value

    @property
    def mask(self) -> tuple[Value, bool, float] | None:
        """For a Select: its condition, whether that is true for the scores that stay, and what replaces the others."""
        if not isinstance(self.node.op, Select):
            return None
        condition, then, otherwise = self.node.inputs
        fill = number(otherwise if then is self.scores else then)
        return None if fill is None else (condition, then is self.scores, fill)

    @property
    def floor(self) -> float | None:
        """The least score that the node lets through, if that is all it does."""
        match self.node.op:
            case Clamp(low, high) if high == math.inf:
                return low
            case Maximum() if operands := with_number(self.node):
                return operands[1]
        return None


@dataclass(frozen=True)
class Match:
    """The nodes of one spelled-out attention.

    `after` holds the softmax and the nodes up to the product with the values.

    With `transposed`, that product is of the transposed values by the transposed weights. With `safe`, a query that
    sees no key gives zeros. With `zeroed`, the weights that the last mask hides are set to zero after the softmax.
    """

    first: Node
    steps: tuple[Step, ...]
    after: tuple[Node, ...]
    transposed: bool = False
    safe: bool = False
    zeroed: bool = False

    @property
    def last(self) -> Node:
        return self.after[-1]


def matched(softmax: Node, readers: Readers) -> Match:
    assert isinstance(softmax.op, Softmax)
    if softmax.op.axis != softmax.output.rank - 1:
        raise Mismatch("the softmax is not along the last axis")
    first, steps = _back_to_product(softmax.inputs[0], readers, _MOST_STEPS)
    _check_order(steps)
    match = Match(first, steps, (softmax,))
    while not isinstance(match.last.op, MatMul):
        match = _extended(match, readers)
    return match


def _named(node: Node) -> str:
    return node.layers[0].operator if node.layers else node.op.name


def _keeps_rows(node: Node) -> bool:
    return isinstance(node.op, Reshape) and node.output.rank > 1 and node.output.shape[-1:] == node.inputs[0].shape[-1:]


def _back_to_product(scores: Value, readers: Readers, budget: int) -> tuple[Node, tuple[Step, ...]]:
    if (node := scores.producer) is None or not budget:
        raise Mismatch("its scores are not a product of queries and keys")
    if len(readers(scores)) != 1:
        raise Mismatch(f"the scores from {_named(node)} are also used elsewhere")
    if isinstance(node.op, MatMul) and scores.type.size != 0:
        return node, ()
    mismatch = Mismatch(f"its scores come from {_named(node)}, not from a float product of queries and keys")
    for step in (Step(node, x) for x in node.inputs if x.data is None and x.dtype == scores.dtype):
        if _is_understood(step):
            try:
                first, steps = _back_to_product(step.scores, readers, budget - 1)
                return first, (*steps, step)
            except Mismatch as other:
                mismatch = other
    raise mismatch


def _is_understood(step: Step) -> bool:
    node = step.node
    if _keeps_rows(node):
        return True
    if step.scores.type.size != node.output.type.size or node.inputs.count(step.scores) != 1:
        return False
    if scaled := scaling(node):
        return 0 < scaled[1] < math.inf
    if (floor := step.floor) is not None:
        return floor <= ABSORBING
    return (
        isinstance(node.op, Add | Tanh)
        or bool(step.mask)
        or (isinstance(node.op, Sub) and node.inputs[0] is step.scores)
    )


def _check_order(steps: tuple[Step, ...]) -> None:
    """Attention caps, adds a bias and masks, in that order. A mask that absorbs the scores may count as a bias."""
    acting = [step for step in steps if not isinstance(step.node.op, Reshape) and not scaling(step.node)]
    if any(isinstance(step.node.op, Tanh) for step in acting[1:]):
        raise Mismatch("its scores are capped after a mask or a bias")
    if any(step.mask and step.mask[2] > ABSORBING for step in acting[:-1]):
        raise Mismatch("its scores change again after a mask")


def _extended(match: Match, readers: Readers) -> Match:
    """The match with the next step that the weights take."""
    weights = match.last.output
    match nodes := readers(weights):
        case [Node(NotEqual(), (a, b), (is_nan,)), Node(Select(), (condition, zero, kept)) as select] if (
            a is b is kept and condition is is_nan and number(zero) == 0 and readers(is_nan) == [select]
        ):
            return replace(match, after=(*match.after, *nodes), safe=True)
        case [node]:
            longer = replace(match, after=(*match.after, node))
        case _:
            raise Mismatch("its weights are also an output, or used elsewhere")
    match node.op:
        case MatMul() if node.inputs[match.transposed] is weights is not node.inputs[not match.transposed]:
            same_batch = math.prod(node.output.shape[:-2]) == math.prod(match.first.output.shape[:-2])
            if (
                same_batch
                and node.output.shape[:-2] == weights.shape[:-2]
                and weights.dtype == match.first.output.dtype
            ):
                return longer
        case Cast(to) if to.kind == "f":  # a model in float16 rounds its weights; Attention is more exact
            return longer
        case Reshape() if _keeps_rows(node) and not match.transposed:
            return longer
        case Transpose(axes) if axes == (*range(len(axes) - 2), len(axes) - 1, len(axes) - 2):
            return replace(longer, transposed=not match.transposed)
        case Select() if match.steps and (mask := match.steps[-1].mask) and mask[2] <= _HIDING:
            if len(match.after) == 1 and Step(node, weights).mask == (*mask[:2], 0):
                return replace(longer, safe=True, zeroed=True)
    raise Mismatch(f"its weights go to {_named(node)}, not to a float product with the values")
