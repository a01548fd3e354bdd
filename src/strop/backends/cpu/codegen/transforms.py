"""Winograd's minimal filtering for 3x3 windows: y = A [(G w G') * (B x B')] A'."""

from dataclasses import dataclass

import numpy as np

from strop.ir.types import Array

Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Transform:
    """The matrices B, G and A for one output tile size. Integer results come out `gain` times too large."""

    inputs: Matrix
    weights: Matrix
    outputs: Matrix
    gain: int = 1

    def of_weights(self, weights: Array) -> Array:
        """From [outputs, 3, 3, inputs] to [position * outputs, 1, 1, inputs]."""
        both = np.kron(self.weights, self.weights).astype(np.float32)  # exact for 9-bit integers
        both /= self.gain if weights.dtype.kind == "f" else 1
        taps = weights.reshape(len(weights), 9, -1).transpose(1, 0, 2).reshape(9, -1).astype(np.float32)
        return np.asarray(both @ taps).reshape(-1, 1, 1, weights.shape[3])


def _four_by_four(a: float, b: float) -> Transform:
    """Interpolation at 0, a, -a, b, -b and infinity."""
    pairs = ((a, b), (-a, b), (b, a), (-b, a))
    ends = ((a * b) ** 2, 0, -(a * a + b * b), 0, 1)
    inputs = ((*ends, 0), *((0, -p * q * q, -q * q, p, 1, 0) for p, q in pairs), (0, *ends))
    inner = (tuple(p**k / (2 * p * p * (p * p - q * q)) for k in range(3)) for p, q in pairs)
    outputs = tuple((k == 0, *(p**k for p, _ in pairs), k == 3) for k in range(4))
    return Transform(inputs, ((1 / ends[0], 0, 0), *inner, (0, 0, 1)), outputs)


TRANSFORMS = {
    # Interpolation at 0, 1, -1 and infinity. G is doubled, so that integers stay whole and their results exact.
    2: Transform(
        ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
        ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
        ((1, 1, 1, 0), (0, 1, -1, -1)),
        gain=4,
    ),
    # Floats only. These points give a third of the error of the usual 1 and 2.
    4: _four_by_four(5 / 8, 3 / 2),
}
