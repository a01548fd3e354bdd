"""Keeps a small constant matrix small, where a model casts or dequantises it for MatMul, Gemm or Gather."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from strop.importers.onnx.body import Body, Lowering, Operation
from strop.importers.onnx.operators import packed
from strop.importers.onnx.operators.packed import PackedMatrix
from strop.ir.size import ceil_div
from strop.ir.types import F16, F32, I8, U8, Array, DType
from strop.ops.builder import constant

_INTEGERS = {"int8": (8, I8), "uint8": (8, U8), "int4": (4, I8), "uint4": (4, U8), "int2": (2, I8), "uint2": (2, U8)}
"""The bits of each type, and the bytes that it is packed in."""
_FLOATS = {1: F32, 10: F16}
"""By ONNX's code."""


@dataclass(frozen=True)
class _Matrix:
    """A constant matrix as the model stores it. Each tile of `blocks` integers has one scale and zero point."""

    stored: Array
    dtype: DType
    parameters: tuple[Array, ...] = ()
    blocks: tuple[int, ...] = (1, 1)

    @cached_property
    def transposed(self) -> "_Matrix":
        return _Matrix(self.stored.T, self.dtype, tuple(x.T for x in self.parameters), self.blocks[::-1])

    @cached_property
    def packed(self) -> PackedMatrix | None:
        """None unless the blocks lie along the rows. Bytes and float16 remain views of the file."""
        rows, columns = self.stored.shape
        if not self.parameters:
            return PackedMatrix((constant(self.stored),), 16, 0, columns, self.dtype)
        (bits, byte), (scales, zero_points) = _INTEGERS[self.stored.dtype.name], self.parameters
        block = self.blocks[1] if self.blocks[1] < columns else columns + -columns % (8 // bits)
        if 1 < self.blocks[0] < rows or block * bits % 8:
            return None
        weights = self.stored if bits == 8 else self.stored.view(U8)
        weights = np.pad(weights, ((0, 0), (0, excess))) if (excess := -columns % block) else weights
        if bits < 8:
            fields = (weights[:, i :: 8 // bits] & 2**bits - 1 for i in range(8 // bits))
            weights = np.ascontiguousarray(sum(field << bits * i for i, field in enumerate(fields))).view(byte)
        parts = (weights, scales.astype(F32, copy=False), zero_points.astype(byte, copy=False))
        return PackedMatrix(tuple(map(constant, parts)), bits, block, columns, self.dtype)


@dataclass(frozen=True)
class _Scope:
    """What a body's names stand for, where that is known before any run."""

    constants: dict[str, Array]
    matrices: dict[str, _Matrix]


def with_packed_weights(body: Body, outer: _Scope | None = None) -> Body:
    """The body, with the operations on such matrices lowered by `operators.packed`."""
    scope, defaults = _Scope({}, {}), set(body.defaults)
    for name, value in body.constants.items():
        if value.data is not None and name not in defaults:
            scope.constants[name] = value.data
            if value.dtype == F16 and value.rank == 2 and value.type.size:
                scope.matrices[name] = _Matrix(value.data, F16)
    if outer:
        scope.constants.update((name, outer.constants[name]) for name in body.captured if name in outer.constants)
        scope.matrices.update((name, outer.matrices[name]) for name in body.captured if name in outer.matrices)
    operations = []
    dequantized: set[str] = set()
    for operation in body.operations:
        operation = _with_inner_bodies(operation, scope)
        first = operation.inputs[0] if operation.inputs else ""
        if _swaps_axes(operation) and first in scope.constants and scope.constants[first].ndim == 2:
            scope.constants[operation.outputs[0]] = scope.constants[first].T
        if matrix := _matrix_from(operation, scope):
            scope.matrices[operation.outputs[0]] = matrix
        elif operation.operator.endswith("DequantizeLinear") or (operation.lowering.moves and first in dequantized):
            dequantized.update(operation.outputs)
        elif first not in dequantized:  # bytes by bytes are summed as integers
            operation = _on_packed_weights(operation, scope) or operation
        operations.append(operation)
    return _without_unread(replace(body, operations=operations), scope)


def _with_inner_bodies(operation: Operation, scope: _Scope) -> Operation:
    inner = {name: with_packed_weights(x, scope) for name, x in operation.attributes.items() if isinstance(x, Body)}
    captured = dict.fromkeys(name for body in inner.values() for name in body.captured)
    return (
        replace(operation, attributes={**operation.attributes, **inner}, captured=(*captured,)) if inner else operation
    )


def _swaps_axes(operation: Operation) -> bool:
    return operation.operator == "Transpose" and operation.attributes.get("perm", (1, 0)) == (1, 0)


def _matrix_from(operation: Operation, scope: _Scope) -> _Matrix | None:
    """The result of an operation that only converts or transposes a constant matrix."""
    settings = operation.attributes
    if operation.operator in ("DequantizeLinear", "com.microsoft.DequantizeLinear"):
        arrays = [scope.constants[name] for name in operation.inputs if name in scope.constants]
        return _dequantized(settings, *arrays) if 2 <= len(arrays) == len(operation.inputs) <= 3 else None
    if operation.operator not in ("Cast", "Transpose") or not (source := scope.matrices.get(operation.inputs[0])):
        return None
    if operation.operator == "Transpose":
        return source.transposed if _swaps_axes(operation) else None
    return replace(source, dtype=F32) if settings["to"] == 1 and not source.parameters else None


def _dequantized(
    settings: Mapping[str, Any], stored: Array, scales: Array, zero_points: Array | None = None
) -> _Matrix | None:
    """None for whatever is unusual or malformed, which is left to DequantizeLinear's own lowering."""
    dtype = _FLOATS.get(settings["output_dtype"]) if settings.get("output_dtype") else scales.dtype
    axis, block = settings.get("axis", 1), settings.get("block_size", 0)
    usual = stored.ndim == 2 and stored.size and stored.dtype.name in _INTEGERS and axis in (-2, -1, 0, 1)
    if not usual or dtype is None or not {dtype, scales.dtype} <= {F16, F32} or not isinstance(block, int) or block < 0:
        return None
    if scales.size == 1:
        blocks = stored.shape
    else:
        blocks = tuple((block or 1) if i == axis % 2 else 1 if block else size for i, size in enumerate(stored.shape))
    grid = tuple(ceil_div(size, block) for size, block in zip(stored.shape, blocks, strict=True))
    if scales.size != 1 and scales.shape != (grid if block else (stored.shape[axis],)):
        return None
    if zero_points is None:
        return _Matrix(stored, dtype, (scales.reshape(grid), np.zeros((1, 1), U8)), blocks)
    fits = zero_points.size == scales.size and zero_points.dtype == stored.dtype
    return _Matrix(stored, dtype, (scales.reshape(grid), zero_points.reshape(grid)), blocks) if fits else None


def _on_packed_weights(operation: Operation, scope: _Scope) -> Operation | None:
    settings, inputs = dict(operation.attributes), list(operation.inputs)
    if operation.operator in ("MatMul", "Gemm") and (matrix := scope.matrices.get(inputs[1])):
        matrix, inputs[1] = matrix if settings.pop("transB", 0) else matrix.transposed, ""
        lowering = Lowering(packed.product)
    elif operation.operator == "Gather" and settings.pop("axis", 0) == 0 and (matrix := scope.matrices.get(inputs[0])):
        inputs[0], lowering = "", Lowering(packed.rows)
    elif operation.operator == "com.microsoft.GatherBlockQuantized" and (matrix := _table(operation, scope)):
        settings, inputs, lowering = {}, ["", inputs[1]], Lowering(packed.rows)
    else:
        return None
    if matrix.packed is None:
        return None
    return replace(operation, inputs=(*inputs,), attributes=settings | {"matrix": matrix.packed}, lowering=lowering)


def _table(operation: Operation, scope: _Scope) -> _Matrix | None:
    """The table of a GatherBlockQuantized, if it is of 4-bit integers. One of bytes is packed already."""
    settings, names = operation.attributes, (*operation.inputs[:1], *operation.inputs[2:])
    blocks = {"axis": settings.get("quantize_axis", 1), "block_size": settings.get("block_size", 128)}
    matrix = _matrix_from(replace(operation, operator="DequantizeLinear", inputs=names, attributes=blocks), scope)
    return matrix if matrix and matrix.stored.dtype != U8 and settings.get("gather_axis", 0) == 0 else None


def _without_unread(body: Body, scope: _Scope) -> Body:
    """Frees the constants that were repacked. An operation that is no longer needed stays a layer, but does nothing."""
    read, operations = {*body.outputs, *body.defaults}, []
    for operation in reversed(body.operations):
        if all(name not in read and (name in scope.matrices or name in scope.constants) for name in operation.outputs):
            operation = replace(operation, inputs=(), outputs=(), attributes={}, lowering=Lowering(lambda b: []))
        read.update(operation.reads)
        operations.append(operation)
    constants = {name: value for name, value in body.constants.items() if name in read}
    captured = tuple(name for name in body.captured if name in read)
    return replace(body, constants=constants, operations=operations[::-1], captured=captured)
