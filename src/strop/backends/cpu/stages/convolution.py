"""A fused group around a convolution with constant weights, as the stages see it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from strop.backends.cpu.codegen.fixed_point import shifted
from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.packing import BF16, BiasPacking, fits_bfloat16, fits_float16
from strop.backends.cpu.codegen.paired import pairs_fit
from strop.backends.cpu.codegen.phase import Packed, Phase
from strop.backends.cpu.codegen.tiles import LONGEST_SUM
from strop.ir import expr
from strop.ir.expr import Expr, Ranged
from strop.ir.graph import Value
from strop.ir.index import Guards, Index, Var, unflatten, variable
from strop.ir.types import F16, F32, F64, I8, I16, I32, I64, U8, U32, Array, DType, Shape
from strop.kernel.fusion import Group
from strop.ops.arithmetic import Add, Clamp, Mul
from strop.ops.base import Movement
from strop.ops.contraction import Conv
from strop.ops.functions import PRelu
from strop.ops.movement import Reshape

_sixteen_bit_types: WeakKeyDictionary[Value, str | None] = WeakKeyDictionary()


@dataclass(frozen=True)
class Encoding:
    """How a stage wants its activations: as `dtype`, and if they are integers, less `shift`."""

    dtype: DType
    shift: int = 0

    def of(self, x: Expr) -> Expr:
        if x.dtype == F32 and self.dtype == BF16:
            bits = x.bitcast(U32)
            return (expr.where(x.equals(x), bits + 0x7FFF + (bits >> 16 & 1), 0x7FC00000) >> 16).cast(BF16)
        if x.kind == "load" and {x.dtype, self.dtype} == {I8, U8}:
            return (x.cast(U8) ^ 0x80).cast(self.dtype)
        return (shifted(x, -self.shift) if self.shift else x).cast(self.dtype)


@dataclass(frozen=True)
class Strided:
    """Elements of a stored tensor, at `offset + index * strides`."""

    tensor: Value
    offset: int
    strides: Shape


def strided(group: Group, value: Value, shape: Shape) -> Strided | None:
    """Where `value`, viewed as `shape`, lies in memory, if it can be read there with its last axis contiguous."""
    axes = [variable(f"i{axis}", size) for axis, size in enumerate(shape)]
    flat = sum((index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(axes)), Index())
    element = group.read(value, unflatten(flat, value.shape))
    if element.kind != "load" or element.attribute.guards:
        return None
    factors = dict(element.attribute.index.terms)
    strides = [factors.pop(index.terms[0][0], 0) if index.terms else 0 for index in axes]
    if factors or (shape[-1] != 1 and strides[-1] != 1):
        return None
    return Strided(element.attribute.tensor, element.attribute.index.offset, tuple(strides))


class Convolution:
    """A convolution and its epilogue.

    `result` is the group's output at `pixel` and `channel`, given `total`: the sum of products and `bias`.
    """

    def __init__(self, group: Group) -> None:
        assert group.anchor is not None and isinstance(group.anchor.op, Conv)
        self.group, self.op, self.sums = group, group.anchor.op, group.anchor.output
        self.input, self.weights = group.anchor.inputs
        self.window, self.groups = self.op.window, self.op.groups
        self.batch, self.height, self.width, self.outputs = self.sums.shape
        self.is_float = self.input.dtype in (F16, F32)
        self.macs = group.anchor.macs
        self.pixel, self.channel = Var("pixel", math.prod(self.sums.shape[:3])), Var("channel", self.outputs)

    @staticmethod
    def of(group: Group) -> "Convolution | None":
        """None for other groups, and for the convolutions that only the general loop nest computes."""
        anchor = group.anchor
        if anchor is None or not isinstance(anchor.op, Conv) or anchor.inputs[1].data is None:
            return None
        conv = Convolution(group)
        if conv.input.dtype == F64 or (conv.input.dtype == I16 and conv.op.zero_point):
            return None
        joined = conv.groups == 1 and conv.window.dilations[1] == 1
        if conv.is_float and max(conv.window.size[: 1 if joined else 2]) > LONGEST_SUM:  # a stage sums taps in one loop
            return None
        if conv.op.wide and conv.largest_sum >= 2**31:
            return None
        return conv if conv.is_depthwise or conv.groups == 1 or conv.weights.shape[3] > 1 else None

    @property
    def weight_data(self) -> Array:
        assert self.weights.data is not None
        return self.weights.data

    @property
    def sixteen_bit_type(self) -> str | None:
        """The name of one that holds every float weight exactly."""
        if self.weights not in _sixteen_bit_types:
            data = self.weight_data
            _sixteen_bit_types[self.weights] = (
                "bfloat16" if fits_bfloat16(data) else "float16" if fits_float16(data) else None
            )
        return _sixteen_bit_types[self.weights]

    @cached_property
    def weight_range(self) -> tuple[int, int]:
        if self.weights.dtype.itemsize == 1:
            low, high = expr.limits(self.weights.dtype)
            return int(low), int(high)
        return int(self.weight_data.min()), int(self.weight_data.max())

    @property
    def weight_centre(self) -> int:
        """What to subtract from weights that span at most 256 values, so that they fit int8."""
        return max(self.weight_range[1] - 127, 0) + min(self.weight_range[0] + 128, 0)

    @cached_property
    def pairs_fit(self) -> bool:
        """Whether the centred weights, and the centre that window sums are multiplied by, suit `paired.py`."""
        least = self.weight_data.reshape(self.outputs, -1) == self.weight_centre - 128
        return abs(self.weight_centre) < 128 and pairs_fit(least)

    @cached_property
    def largest_sum(self) -> int:
        """A bound on the magnitude of any partial sum of integer products."""
        if self.input.dtype == I16:
            return 2**15 * int(np.abs(self.weight_data.astype(I32)).sum((1, 2, 3), I64).max())
        return 255 * max(map(abs, self.weight_range)) * math.prod(self.weights.shape[1:])

    @cached_property
    def reaches(self) -> Array:
        """For each output channel, a bound on the magnitude of its integer `total`."""
        farthest = max(abs(int(limit) - self.op.zero_point) for limit in expr.limits(self.input.dtype))
        magnitudes = np.abs(self.weight_data.astype(I32)).sum((1, 2, 3), I64)
        return np.asarray(magnitudes * farthest + np.abs(self.bias.astype(I64)))

    @property
    def is_depthwise(self) -> bool:
        """Integer sums must be exact in float32, where a depthwise stage computes them."""
        one_input = self.weights.shape[3] == 1 and self.groups > 1
        return one_input and math.prod(self.window.size) <= 256 and (self.is_float or self.largest_sum < 2**24)

    @property
    def is_pointwise(self) -> bool:
        window = self.window
        return window.size == window.strides == (1, 1) and not window.is_padded and self.groups == 1

    @cached_property
    def has_long_epilogue(self) -> bool:
        nodes = self.group.nodes
        after = nodes[[node.output for node in nodes].index(self.sums) + 1 :]
        costs = [1 if isinstance(node.op, Add | Clamp | Mul | PRelu | Movement) else 8 for node in after]
        return sum(costs) >= 8

    @cached_property
    def _biased(self) -> tuple[Value, Value | None]:
        """The sums with a constant for each channel added, where the model does that first, and those constants."""
        value = self.sums
        while not self.op.wide and len(users := [node for node in self.group.nodes if value in node.inputs]) == 1:
            (node,) = users
            if not isinstance(node.op, Reshape):
                others = [v for v in node.inputs if v.data is not None]
                if isinstance(node.op, Add) and others and node.output.shape[-1:] == (self.outputs,):
                    per_channel = others[0].type.size == 1 or others[0].shape[-1] == others[0].type.size
                    if per_channel:
                        return node.output, others[0]
                break
            value = node.output
        return self.sums, None

    @property
    def bias_tensor(self) -> Value | None:
        return self._biased[1]

    @property
    def bias(self) -> Array:
        if self.bias_tensor is None or self.bias_tensor.data is None:
            return np.zeros(self.outputs, self.sums.dtype if self.is_float else I32)
        return np.broadcast_to(self.bias_tensor.data.ravel(), self.outputs)

    def bias_in(self, phase: Phase, spare: int, make: Callable[[], Array] | None = None) -> Pointer:
        """The bias, or what `make` makes of an integer one, followed by some `spare` elements."""
        if self.is_float and self.bias_tensor:
            return phase.pointer(Packed(self.bias_tensor, BiasPacking(self.outputs, spare, self.sums.dtype)))
        return phase.pointer(phase.table((self, "bias"), lambda: np.pad(make() if make else self.bias, (0, spare))))

    @cached_property
    def total(self) -> Expr:
        if not self.is_float:
            reach = self.largest_sum + int(np.abs(self.bias.astype(I64)).max())
            if reach < 2**31:
                return expr.argument(Ranged("total", -reach, reach), I32)
        return expr.argument("total", self.sums.dtype if self.is_float else I32)

    @cached_property
    def result(self) -> Expr:
        output = self.group.output
        at = unflatten(Index.of(self.pixel) * self.outputs + Index.of(self.channel), output.shape)
        return self.group.read(output, at, given={self._biased[0]: self.total.cast(self.sums.dtype)})

    def element(self, index: Sequence[Index], guards: Guards, encoding: Encoding) -> Expr:
        """The input at `index`, encoded; padding unless `guards` hold."""
        padding = encoding.of(expr.const(self.op.zero_point, self.input.dtype))
        return expr.where(expr.holds(guards), encoding.of(self.group.read(self.input, index, guards)), padding)
