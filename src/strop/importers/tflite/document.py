"""The contents of a TFLite file as plain objects. The reader and `strop.Network` both produce these."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from strop.ir.graph import Layer
from strop.ir.types import Array, DType, Quantization, Shape, TensorInfo
from strop.ops.noise import Stream

OPAQUE: DType = np.dtype(object)
"""The type of a tensor that NumPy does not hold as numbers, such as a string or a resource."""


@dataclass(frozen=True)
class Packing:
    """How a matrix's `data` holds it: as rows of bytes, each with integers of `bits` bits, the lowest bits first.

    An element is `(integer - zero_point) * scale`. Each `block` of a row shares these two, which broadcast to
    [rows, blocks].
    """

    bits: int
    block: int
    scales: Array
    zero_points: Array


@dataclass(eq=False)
class Tensor:
    """A tensor's declaration, with its contents if it is a constant.

    `signature`, if there is one, is `shape` with -1 for each free dimension. `stored_as` names the file's element type
    where `dtype` differs from it. `halves` are the float16 weights that a DEQUANTIZE widens to this tensor.
    """

    name: str
    dtype: DType
    shape: Shape
    quantization: Quantization | None = None
    data: Array | None = field(default=None, repr=False)
    signature: Shape = ()
    is_variable: bool = False
    stored_as: str = ""
    packing: Packing | None = field(default=None, repr=False)
    halves: Array | None = field(default=None, repr=False)

    @property
    def info(self) -> TensorInfo:
        sizes = self.signature if len(self.signature) == len(self.shape) else self.shape
        shape = tuple(
            self.shape[axis] if size >= 0 else f"dim{axis}" if axis else "batch" for axis, size in enumerate(sizes)
        )
        return TensorInfo(self.name, shape, self.dtype, self.quantization)


@dataclass(eq=False)
class Operator:
    """One operator of a subgraph.

    `kind` is a builtin's name or a custom operator's code. `options` go by the schema's field names.
    """

    kind: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    custom_options: bytes = b""
    intermediates: tuple[Tensor, ...] = ()
    name: str = ""
    version: int = 1
    subgraphs: tuple["Subgraph", ...] = field(default=(), repr=False)

    @cached_property
    def layer(self) -> Layer:
        inputs, outputs = (tuple(t.name for t in side if t) for side in (self.inputs, self.outputs))
        return Layer(self.name or (outputs and outputs[0]) or self.kind, self.kind, inputs, outputs)

    @property
    def writes(self) -> list[Tensor]:
        """Its outputs, and the variables that it may update."""
        return [*self.outputs, *(tensor for tensor in self.inputs if tensor and tensor.is_variable)]

    @cached_property
    def stream(self) -> Stream:
        """Where a random operator draws from. As in LiteRT, each seed is cut to an int32, and two zeros mean none."""
        low, high = (((self.options[name] + 2**31) % 2**32 - 2**31) % 2**64 for name in ("seed", "seed2"))
        return Stream(high << 64 | low or None)


@dataclass(eq=False)
class Subgraph:
    """Operators in the order in which they run, and their tensors."""

    tensors: list[Tensor] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)

    def reachable(self) -> list["Subgraph"]:
        """This subgraph and all that it runs, each once."""
        found = [self]
        for subgraph in found:
            called = dict.fromkeys(inner for operator in subgraph.operators for inner in operator.subgraphs)
            found += [inner for inner in called if inner not in found]
        return found


@dataclass(frozen=True)
class Signature:
    """A named entry point, with its own names for its subgraph's inputs and outputs."""

    subgraph: Subgraph
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]


@dataclass(eq=False)
class Document:
    """A whole file. The first subgraph is the main one. `file` holds the bytes, for the metadata."""

    subgraphs: list[Subgraph]
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    file: Array | None = field(default=None, repr=False)
