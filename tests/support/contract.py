"""The numeric contract, as assertions."""

import numpy as np

FLOAT_TOLERANCE = 1e-4


def assert_meets_contract(actual, expected):
    """Integers are equal; floats are within 1e-4 of the largest finite magnitude of that output in the oracle."""
    assert len(actual) == len(expected)
    for got, want in zip(actual, map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "fc":
            largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            np.testing.assert_allclose(got, want, rtol=0, atol=FLOAT_TOLERANCE * largest)
        else:
            np.testing.assert_array_equal(got, want)


def relative_error(actual, expected):
    """The greatest difference, as a part of that output's greatest magnitude."""
    pairs = [[np.asarray(array, np.float64).ravel() for array in pair] for pair in zip(actual, expected, strict=True)]
    return float(np.max([np.abs(got - want).max() / max(np.abs(want).max(), 1e-30) for got, want in pairs]))


def random_array(rng, dtype, shape):
    """Standard normal floats, or integers over a byte's range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    low, high = {"b": (0, 2), "u": (0, 256), "i": (-128, 128)}[dtype.kind]
    return rng.integers(low, high, shape).astype(dtype)
