"""Builds the Attention operator for a match."""

import math
from dataclasses import dataclass, replace

from strop.ir.graph import Node, Value, layers_of
from strop.ir.size import is_open
from strop.ir.types import Shape
from strop.ops.arithmetic import Add, Maximum, Mul, Neg, Not, Select, Sub
from strop.ops.attention import Attention
from strop.ops.builder import constant
from strop.ops.functions import Tanh
from strop.ops.movement import Broadcast, Reshape, Transpose
from strop.passes.attention.matching import Match, Step
from strop.passes.patterns import scaling, unreshaped
from strop.passes.rewriter import Rewriter


def rebuilt(b: Rewriter, match: Match) -> Value:
    """What the match's last node computes."""
    with b.layer(*layers_of([match.first, *(step.node for step in match.steps), *match.after])):
        scores = _Scores(b, _shape_of_scores(match), Attention(1.0, safe=match.safe))
        q, k, v = _operands(b, match, scores)
        for step in match.steps:
            scores.apply(step)
        op = replace(scores.op, fill=-math.inf) if match.zeroed else scores.op
        op, inputs = op.given(q, k, v, bias=scores.bias, mask=scores.mask)
        y, shape = b.add(op, *inputs), match.last.output.shape
        return (
            _swapped(b, b.reshape(y, (*shape[:-2], shape[-1], shape[-2]))) if match.transposed else b.reshape(y, shape)
        )


def _shape_of_scores(match: Match) -> Shape:
    """[batch, heads, queries, keys]. Many exporters multiply with batch and heads in one axis."""
    shape = match.first.output.shape
    views = [shape, *(step.node.output.shape for step in match.steps), unreshaped(match.first.inputs[0]).shape]
    for view in views:
        if len(view) == 4 and view[2] == shape[-2] and view[0] * view[1] == math.prod(shape[:-2]):
            return (*view[:2], *shape[-2:])
    batch, heads = math.prod(shape[:-3]), math.prod(shape[-3:-2])
    return (batch * heads, 1, *shape[-2:]) if is_open(heads) else (batch, heads, *shape[-2:])  # kernels fix the heads


def _operands(b: Rewriter, match: Match, scores: "_Scores") -> tuple[Value, Value, Value]:
    """The queries, keys and values. Their factors go to `scores`, and a group's keys and values are not repeated."""
    q, keys = (scores.unscaled(b[x]) for x in match.first.inputs)
    v = b[match.last.inputs[not match.transposed]]
    k, v = _swapped(b, keys), _swapped(b, v) if match.transposed else v
    first, last, (batch, heads) = match.first.output.shape, match.last.output.shape, scores.shape[:2]
    q, k = _expanded(b, q, first[:-2]), _expanded(b, k, first[:-2])
    v = _expanded(b, v, last[:-2])
    (few_keys, repeats), (few_values, same) = _unrepeated(b, k), _unrepeated(b, v)
    if repeats == same and isinstance(heads, int) and heads % repeats == 0:
        k, v, groups = few_keys, few_values, heads // repeats
    else:
        groups = heads
    return (
        b.reshape(q, (batch, heads, *q.shape[-2:])),
        b.reshape(k, (batch, groups, *k.shape[-2:])),
        b.reshape(v, (batch, groups, *v.shape[-2:])),
    )


def _expanded(b: Rewriter, x: Value, leading: Shape) -> Value:
    return _broadcast(b, x, (*leading, *x.shape[-2:]))


def _unrepeated(b: Rewriter, x: Value) -> tuple[Value, int]:
    """The matrices that `x` repeats, each several times in a row, and how many times."""
    node = b.source(x)
    while node and isinstance(node.op, Reshape):
        node = b.source(node.inputs[0])
    match node:
        case Node(Broadcast((*outer, repeats, rows, columns)), (few,)) if (rows, columns) == x.shape[-2:]:
            if few.shape == (*outer, 1, rows, columns) and isinstance(repeats, int) and repeats:
                return few, repeats
    return x, 1


def _swapped(b: Rewriter, x: Value) -> Value:
    """The transpose of each matrix in `x`, which undoes the transposes that led to it where it can."""
    match b.source(x):
        case Node(Transpose((*outer, rows, columns)), (source,)):
            return b.transpose(source, (*outer, columns, rows))
        case Node(Reshape(), (source,)) if source.shape[-2:] == x.shape[-2:]:
            return b.reshape(_swapped(b, source), (*x.shape[:-2], x.shape[-1], x.shape[-2]))
    return b.transpose(x, (*range(x.rank - 2), -1, -2))


@dataclass
class _Scores:
    """The operator and its extras that give the scores so far. `shape` is theirs, of rank 4."""

    b: Rewriter
    shape: Shape
    op: Attention
    bias: Value | None = None
    mask: Value | None = None

    def unscaled(self, x: Value) -> Value:
        """`x` without the numbers that it was multiplied by, before or after it was rearranged."""
        node = self.b.source(x)
        if (scaled := scaling(node)) and 0 < scaled[1] < math.inf:
            self.op = replace(self.op, scale=self.op.scale * scaled[1])
            return self.unscaled(scaled[0])
        if node and isinstance(node.op, Reshape | Transpose):
            source = self.unscaled(node.inputs[0])
            return x if source is node.inputs[0] else self.b.add(node.op, source)
        return x

    def apply(self, step: Step) -> None:
        b, op, node = self.b, self.op, step.node
        if isinstance(node.op, Tanh):
            self.op = replace(op, softcap=1.0)
        elif scaled := scaling(node):
            factor = scaled[1]
            self.op = replace(op, scale=op.scale * factor, softcap=op.softcap * factor, fill=op.fill * factor)
            self.bias = self.bias and b.add(Mul(), self.bias, factor)
        elif not isinstance(node.op, Reshape):
            self._mask_as_bias(step.scores)
            self._mask_or_bias(step)

    def _mask_or_bias(self, step: Step) -> None:
        b, view = self.b, step.node.output.shape
        if step.mask:
            condition, keeps, fill = step.mask
            self.mask = self._laid_out(b[condition] if keeps else b.add(Not(), b[condition]), view)
            self.op = replace(self.op, fill=fill)
        elif step.floor is not None:
            self.bias = self.bias and b.add(Maximum(), self.bias, step.floor)
        else:
            (term,) = (b[x] for x in step.node.inputs if x is not step.scores)
            term = self._laid_out(b.add(Neg(), term) if isinstance(step.node.op, Sub) else term, view)
            self.bias = b.add(Add(), self.bias, term) if self.bias else term

    def _mask_as_bias(self, like: Value) -> None:
        if self.mask:
            self.bias = self.b.add(Select(), self.mask, self.bias or constant(0, like.dtype), self.op.fill)
            self.mask, self.op = None, replace(self.op, fill=-math.inf)

    def _laid_out(self, x: Value, view: Shape) -> Value:
        """`x`, which broadcasts to the scores in the shape `view`, as small a tensor as broadcasts to `shape`."""
        b, own = self.b, (1,) * (len(view) - x.rank) + x.shape
        whole, small, start = list(own), [], 0
        for axis, size in enumerate(self.shape[:3]):
            ends = [end for end in range(start, len(view)) if math.prod(view[start:end]) == size]
            if not ends:
                return b.reshape(_broadcast(b, x, (*view[:-1], own[-1])), (*self.shape[:3], own[-1]))
            end = ends[-1] if axis == 2 else ends[0]
            varies = any(n != 1 for n in own[start:end])
            whole[start:end] = view[start:end] if varies else own[start:end]
            small.append(size if varies else 1)
            start = end
        return b.reshape(_broadcast(b, x, tuple(whole)), (*small, own[-1]))


def _broadcast(b: Rewriter, x: Value, shape: Shape) -> Value:
    return b.reshape(x, shape) if x.type.size == math.prod(shape) else b.add(Broadcast(shape), x)
