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


TRANSFORMS = {
    # Interpolation at 0, 1, -1 and infinity. G is doubled, so that integers stay whole and their results exact.
    2: Transform(
        ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
        ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
        ((1, 1, 1, 0), (0, 1, -1, -1)),
        gain=4,
    ),
    # At 0, 1, -1, 2, -2 and infinity; floats only. Its error is about 3e-6 of the largest output.
    4: Transform(
        (
            (4, 0, -5, 0, 1, 0),
            (0, -4, -4, 1, 1, 0),
            (0, 4, -4, -1, 1, 0),
            (0, -2, -1, 2, 1, 0),
            (0, 2, -1, -2, 1, 0),
            (0, 4, 0, -5, 0, 1),
        ),
        (
            (1 / 4, 0, 0),
            (-1 / 6, -1 / 6, -1 / 6),
            (-1 / 6, 1 / 6, -1 / 6),
            (1 / 24, 1 / 12, 1 / 6),
            (1 / 24, -1 / 12, 1 / 6),
            (0, 0, 1),
        ),
        ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1)),
    ),
}
