"""The geometry that convolution and pooling share."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from strop.errors import require
from strop.ir.index import Guards, Index, variable, within
from strop.ir.size import ceil_div, is_open, larger, maybe
from strop.ir.types import Array, Shape, TensorType
from strop.ir.verify import check_type

T = TypeVar("T")


@dataclass(frozen=True)
class Window:
    """A window that slides over the spatial axes of a [batch, *spatial, channels] tensor."""

    size: Shape
    strides: Shape
    dilations: Shape
    pads: tuple[tuple[int, int], ...]

    @staticmethod
    def valid(size: Shape, strides: Shape | None = None, dilations: Shape | None = None) -> "Window":
        """A window without padding."""
        ones = (1,) * len(size)
        return Window(size, strides or ones, dilations or ones, ((0, 0),) * len(size))

    def __post_init__(self) -> None:
        ranks = {len(self.size), len(self.strides), len(self.dilations), len(self.pads)}
        require(len(ranks) == 1, "a window's size, strides, dilations and padding must cover the same axes")
        positive = all(0 < n < 2**31 for n in self.size + self.strides + self.dilations)
        require(positive, "a window's size, strides and dilations must be positive")
        require(all(amount >= 0 for pad in self.pads for amount in pad), "a window's padding cannot be negative")

    @property
    def spans(self) -> Shape:
        """How many input elements the dilated window reaches across, on each axis."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations, strict=True))

    @property
    def is_padded(self) -> bool:
        return any(amount != 0 for pad in self.pads for amount in pad)

    def same(self, spatial: Shape, extra_first: bool = False) -> "Window":
        """This window padded to give ceil(size / stride) outputs. An odd total puts the extra element last."""
        require(len(spatial) == len(self.size), f"a window of {list(self.size)} cannot slide over {list(spatial)}")
        pads = []
        for size, span, stride in zip(spatial, self.spans, self.strides, strict=True):
            total = larger((ceil_div(size, stride) - 1) * stride + span - size, 0)
            pads.append((total - total // 2, total // 2) if extra_first else (total // 2, total - total // 2))
        return Window(self.size, self.strides, self.dilations, tuple(pads))

    def output_shape(self, x: TensorType) -> Shape:
        """The spatial shape of the result."""
        require(len(x.shape) == len(self.size) + 2, f"a window of {list(self.size)} cannot slide over {x}")
        padded = tuple(size + sum(pad) for size, pad in zip(x.shape[1:-1], self.pads, strict=True))
        check_type(TensorType(x.dtype, (x.shape[0], *padded, x.shape[-1])))
        room = [size - span for size, span in zip(padded, self.spans, strict=True)]
        for free, stride, size in zip(room, self.strides, x.shape[1:-1], strict=True):
            # Where every other size fits, an empty axis gives an empty result.
            only_empty_misfits = maybe(size < 1) and larger(free // stride + 1, 0) == ceil_div(size, stride)
            require(only_empty_misfits or free >= 0, f"a window that spans {list(self.spans)} does not fit {x}")
        return tuple(larger(free // stride + 1, 0) for free, stride in zip(room, self.strides, strict=True))

    def trimmed(self, x: TensorType) -> "Window":
        """Without the outer taps that see only padding, where that leaves the outputs as they are."""
        if is_open(*x.shape[1:-1]) or 0 in x.shape[1:-1]:
            return self
        sizes, pads = [], []
        axes = zip(self.size, self.strides, self.dilations, self.pads, x.shape[1:-1], self.output_shape(x), strict=True)
        for size, stride, dilation, (before, after), length, outputs in axes:
            first = min(max(before - (outputs - 1) * stride, 0) // dilation, size - 1)
            last = min(max(size - 1 - (before + length - 1) // dilation, 0), after // dilation, size - 1 - first)
            sizes.append(size - first - last)
            pads.append((before - first * dilation, after - last * dilation))
        return Window(tuple(sizes), self.strides, self.dilations, tuple(pads))

    def along(self, axis: int) -> "Window":
        """The part of this window that moves along one axis. It leaves the others as they are."""

        def only(values: tuple[T, ...], neutral: T) -> tuple[T, ...]:
            return tuple(value if i == axis else neutral for i, value in enumerate(values))

        return Window(only(self.size, 1), only(self.strides, 1), only(self.dilations, 1), only(self.pads, (0, 0)))

    def taps(self, x: Array, fill: float) -> Iterator[tuple[Shape, Array]]:
        """Each position in the window, with the input element that it sees for every output."""
        outputs = self.output_shape(TensorType.of(x))
        padded = np.pad(x, ((0, 0), *self.pads, (0, 0)), constant_values=fill) if any(map(any, self.pads)) else x
        for tap in itertools.product(*map(range, self.size)):
            axes = zip(tap, self.dilations, self.strides, outputs, strict=True)
            yield tap, padded[(slice(None), *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes))]

    def reach(self, at: Sequence[Index], spatial: Shape) -> tuple[tuple[Index, ...], tuple[Index, ...], Guards]:
        """For the output at `at`: the window's variables, the input position, and the guards for lying inside."""
        taps = tuple(variable(f"tap{axis}", size) for axis, size in enumerate(self.size))
        axes = zip(at, taps, self.strides, self.dilations, self.pads, strict=True)
        source = tuple(i * stride + tap * dilation - pad[0] for i, tap, stride, dilation, pad in axes)
        return taps, source, tuple(g for i, size in zip(source, spatial, strict=True) for g in within(i, size))
