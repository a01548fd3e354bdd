"""`Call`, the argument of every lowering, and the table of lowerings.

A lowering is a function that expresses one TFLite operator in Strop's own operators.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from strop.errors import InvalidModel, Unsupported, require
from strop.importers.offsets import Offsets
from strop.importers.regions import Undecided
from strop.importers.tflite.document import Operator, Subgraph, Tensor
from strop.ir.equating import assume_equal
from strop.ir.graph import Value
from strop.ir.types import I8, I16, U8, Array, DType
from strop.ops.builder import Builder

QUANTIZED_TYPES = (I8, U8, I16)


class Scaling(NamedTuple):
    """The scale, zero point and type of a tensor that is quantised as a whole."""

    scale: float
    zero_point: int
    dtype: DType

    @staticmethod
    def of(tensor: Tensor) -> "Scaling":
        q = tensor.quantization
        if q is None or q.scale <= 0:
            raise InvalidModel(f"the {tensor.dtype} tensor {tensor.name!r} needs a scale and a zero point")
        if len(q.scales) > 1:
            raise Unsupported(f"the tensor {tensor.name!r} has a scale for each channel; only weights may")
        if abs(q.zero_point) > 2**16:
            raise InvalidModel(f"the zero point {q.zero_point} of {tensor.name!r} is out of range")
        return Scaling(q.scale, q.zero_point, tensor.dtype)


@dataclass
class Call:
    """One operator that is being lowered: its options, the graph values of its inputs, and the graph's builder.

    `updates` takes the next values of its variable tensors. `inline` lowers a subgraph in place, and raises
    Undecided if its shapes are not all static.
    """

    b: Builder
    operator: Operator
    values: Sequence[Value | None]
    updates: dict[Tensor, Value]
    inline: Callable[[Subgraph, Sequence[Value]], list[Value]]

    def __post_init__(self) -> None:
        self.kind, self.options = self.operator.kind, self.operator.options

    def optional(self, position: int) -> Value | None:
        return self.values[position] if position < len(self.values) else None

    def input(self, position: int = 0) -> Value:
        if (value := self.optional(position)) is None:
            raise InvalidModel(f"input {position} is missing")
        return value

    @property
    def inputs(self) -> list[Value]:
        return [self.input(position) for position in range(max(len(self.values), 1))]

    def tensor(self, position: int = 0) -> Tensor:
        self.input(position)
        tensor = self.operator.inputs[position]
        assert tensor is not None
        return tensor

    def await_all(self, *positions: int) -> None:
        """End the region, once, for those of these inputs whose contents only a run can tell."""
        if unknown := [value for value in map(self.input, positions) if self.b.numbers_in(value) is None]:
            raise Undecided(unknown)

    def known(self, *positions: int) -> list[Array]:
        """The contents of these inputs, which takes the value of any open size among them."""
        self.await_all(*positions)
        values = map(self.input, positions)
        return [np.array(self.b.numbers_in(v), v.dtype).reshape(v.shape) if v.data is None else v.data for v in values]

    def integers(self, position: int, count: int | None = None, offsets: Offsets | None = None) -> list[int]:
        """The contents of an input that holds sizes, which may be open, or axes. With `offsets`, symbols too."""
        value = self.input(position)
        require(value.dtype.kind in "iu", f"input {position} must hold integers, not {value.type}")
        fits = count is None or assume_equal(count, value.type.size)
        require(fits, f"input {position} must hold {count} integer(s), not {value.type}")
        if (numbers := offsets.of(value) if offsets else self.b.numbers_in(value)) is None:
            raise Undecided([value])
        return numbers

    def integer(self, position: int) -> int:
        return self.integers(position, 1)[0]

    @property
    def output(self) -> Tensor:
        require(self.operator.outputs, "it has no output")
        return self.operator.outputs[0]

    @property
    def quantized(self) -> bool:
        """Whether the first input stands for real numbers, as 8-bit or 16-bit integers."""
        tensor = self.tensor()
        return tensor.dtype in QUANTIZED_TYPES and tensor.quantization is not None and tensor.quantization.scale > 0

    def scaling(self, position: int = 0) -> Scaling:
        return Scaling.of(self.tensor(position))

    @property
    def result(self) -> Scaling:
        """The quantisation of the first output."""
        require(self.output.dtype.kind in "iu", f"a quantised operator cannot give {self.output.dtype}")
        return Scaling.of(self.output)


Lowering: TypeAlias = Callable[[Call], Value | Sequence[Value]]

_FAMILIES = """
linear binary movement conversion pooling reduction normalization unary resize indexing detection creation selection
recurrent lstm control stablehlo bits random mediapipe
"""
_registered: dict[str, Lowering] = {}


class _Lowerings(Mapping[str, Lowering]):
    """The lowerings by operator name. Their modules are imported on demand, the commonest first, for a quick start."""

    def __getitem__(self, kind: str) -> Lowering:
        for family in () if kind in _registered else _FAMILIES.split():
            import_module(f"{__package__}.operators.{family}")
            if kind in _registered:
                break
        return _registered[kind]

    def __iter__(self) -> Iterator[str]:
        for family in _FAMILIES.split():
            import_module(f"{__package__}.operators.{family}")
        return iter(_registered)

    def __len__(self) -> int:
        return sum(1 for _ in self)


LOWERINGS = _Lowerings()


L = TypeVar("L", bound=Lowering)


def lowers(*kinds: str) -> Callable[[L], L]:
    """Register a function that gives these operators' outputs in terms of Strop's own."""

    def register(lowering: L) -> L:
        _registered.update(dict.fromkeys(kinds, lowering))
        return lowering

    return register
