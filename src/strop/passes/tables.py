"""Replaces a chain of element-wise operators between two 8-bit tensors by one lookup table, a clamp, or nothing."""

from dataclasses import dataclass

import numpy as np

from strop.ir import expr
from strop.ir.expr import Table
from strop.ir.graph import Graph, Layer, Node, Value
from strop.ir.primitives import TRANSCENDENTAL
from strop.ir.types import I8, U8, Array
from strop.ops import interpreter
from strop.ops.arithmetic import Clamp, Lookup
from strop.ops.base import Elementwise
from strop.passes.rewriter import Rewriter, rewritten

_COSTLY = {"lookup", *TRANSCENDENTAL}
"""Anything else is cheaper as vector arithmetic than as a table."""
_MAX_LAYERS = 64


@dataclass(frozen=True)
class _Function:
    """A tensor as a function of the 8-bit tensor `argument`: `results` has an entry for each value, least first."""

    argument: Value
    results: Array
    costly: bool = False
    layers: tuple[Layer, ...] = ()


def merge_tables(graph: Graph) -> Graph:
    functions: dict[Value, _Function] = {}

    def merge(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
        if not isinstance(node.op, Elementwise) or (function := _composed(node, inputs, functions)) is None:
            return None
        result = _cheapest(b, function) if node.output.dtype in (I8, U8) else None
        if result is None:
            (result,) = b.copy(node, inputs)
        else:
            b.credit(result, function.layers)
        if result is not function.argument:
            functions[result] = function
        return result

    return rewritten(graph, merge)


def _every_value(x: Value) -> Array:
    return (np.arange(256) + expr.limits(x.dtype)[0]).astype(x.dtype)


def _composed(node: Node, inputs: list[Value], functions: dict[Value, _Function]) -> _Function | None:
    parts: list[_Function] = []
    arrays = []
    for value in inputs:
        if value.data is not None and value.type.size == 1:
            arrays.append(value.data.reshape(()))
        elif value.data is None and (value in functions or value.dtype in (I8, U8)):
            parts.append(functions.get(value) or _Function(value, _every_value(value)))
            arrays.append(parts[-1].results)
        else:
            return None
    if len({part.argument for part in parts}) != 1 or parts[0].argument.shape != node.output.shape:
        return None
    assert isinstance(node.op, Elementwise)
    formula = node.op.expression(*(expr.argument(i, value.dtype) for i, value in enumerate(inputs)))
    costly = any(part.costly for part in parts) or any(term.kind in _COSTLY for term in formula.walk())
    layers = tuple(dict.fromkeys((*(layer for part in parts for layer in part.layers), *node.layers)))
    return _Function(parts[0].argument, interpreter.apply(node.op, arrays)[0], costly, layers[-_MAX_LAYERS:])


def _cheapest(b: Rewriter, function: _Function) -> Value | None:
    x, results = function.argument, function.results
    if results.dtype == x.dtype:
        low, high = int(results.min()), int(results.max())
        if np.array_equal(results, _every_value(x).clip(low, high)):
            return x if high - low == 255 else b.add(Clamp(low, high), x)
    return b.add(Lookup(Table(np.array(results))), x) if function.costly else None
