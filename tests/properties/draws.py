"""The random choices that both graph generators make."""

import math
import random
from dataclasses import dataclass

import numpy as np

SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 11, 13, 16, 17)
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 12, 15, 16, 17, 24, 31, 32, 33, 48, 65)
LARGEST = 30_000


@dataclass(eq=False)
class Tensor:
    """`array` is the oracle's value. `exact` says that every right implementation gives these very bits."""

    handle: object
    array: np.ndarray
    exact: bool = True
    quantization: tuple | None = None
    used: bool = False

    @property
    def shape(self):
        return self.array.shape

    @property
    def rank(self):
        return self.array.ndim

    @property
    def dtype(self):
        return self.array.dtype


@dataclass
class Case:
    """A model's file, inputs for it, and the oracle's outputs."""

    data: bytes
    inputs: list
    expected: list
    operators: list


class Misfit(Exception):
    """The operator that was drawn does not apply to the tensor, or the oracle refuses it."""


def need(condition):
    if not condition:
        raise Misfit


def is_tame(array):
    """Whether a tensor is small, and its rounding errors are small beside the contract's bound."""
    if not 0 < array.size <= LARGEST:
        return False
    return array.dtype.kind != "f" or bool(1e-2 < np.abs(array).max() < 1e3)


class Draws(random.Random):
    """Grows a graph from `steps`, functions of (graph, tensor) that add operators or raise Misfit."""

    def __init__(self, seed):
        super().__init__(seed)
        self.numbers, self.tensors, self.operators = np.random.default_rng(seed), [], []

    def grow(self, steps):
        wanted = self.randint(2, 8)
        for _ in range(100):
            x = self.tensors[-1] if self.chance(0.75) else self.choice(self.tensors)
            try:
                self.choice(steps)(self, x)
            except Misfit:
                continue
            if len(self.operators) >= wanted:
                break

    def results(self):
        """The tensors that nothing reads, and now and then another."""
        return [t for t in self.tensors if not t.used or self.chance(0.1)]

    def chance(self, probability=0.5):
        return self.random() < probability

    def shape(self, rank):
        while True:
            shape = [self.choice(SIZES) for _ in range(rank)]
            if math.prod(shape) <= 3000:
                return tuple(shape)

    def image(self):
        """Batch, height, width and channels."""
        return self.choice((1, 1, 1, 2, 3)), self.randint(1, 15), self.randint(1, 19), self.choice(CHANNELS)

    def array(self, shape, dtype="float32"):
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return np.asarray(self.numbers.standard_normal(shape), dtype)
        if dtype.kind == "b":
            return np.asarray(self.numbers.random(shape) < 0.5)
        limits = np.iinfo(dtype if dtype.itemsize < 4 else np.int8)
        return np.asarray(self.numbers.integers(limits.min, limits.max + 1, shape), dtype)

    def broadcastable(self, shape, widens=True):
        """A shape that broadcasts with `shape`: shorter, with ones, or longer where `shape` has ones."""
        if self.chance(0.3):
            return shape
        sizes = [1 if self.chance(0.35) else self.randint(1, 3) if n == 1 and widens else n for n in shape]
        return tuple(sizes[self.randint(0, len(sizes)) if self.chance() else 0 :])

    def refactored(self, size, rank):
        """A shape of `size` elements."""
        shape = [1] * rank
        for factor in range(2, size + 1):
            while size % factor == 0:
                shape[self.randrange(rank)] *= factor
                size //= factor
        return shape

    def axis(self, x):
        """It may count from the end."""
        need(x.rank)
        return self.randrange(-x.rank, x.rank)

    def axes(self, x):
        need(x.rank)
        return [axis - x.rank * self.chance(0.3) for axis in self.sample(range(x.rank), self.randint(1, x.rank))]

    def sibling(self, x, fits):
        """An earlier tensor of the type of `x` whose shape `fits`, or None."""
        found = [t for t in self.tensors if t.dtype == x.dtype and fits(t.shape)]
        return self.choice(found) if found and self.chance(0.6) else None


class Wild:
    """Mixed into a graph, it draws values of any magnitude, long axes and empty ones."""

    def __init__(self, seed):
        super().__init__(seed)
        self.magnitude = 10 ** self.choice((0, 0, self.uniform(-6, 6), self.uniform(-12, 12)))

    def first_shape(self):
        shape, kind = list(super().first_shape()), self.choice(("usual", "usual", "long", "long", "empty"))
        axis = self.choice((0, -1, self.randrange(len(shape))))
        if kind == "long":
            shape = [min(n, 2) for n in shape]
            shape[axis] = self.randint(500, LARGEST // math.prod(shape))
        elif kind == "empty":
            shape[axis] = 0
        return tuple(shape)

    def values(self, shape, dtype):
        array, kind = self.array(shape, dtype), self.choice(("usual", "spread", "offset", "outliers", "constant"))
        rare = self.numbers.random(shape) < 0.02
        if array.dtype.kind == "f":
            spread = 10 ** self.numbers.uniform(-5, 5, shape)
            wild = {"spread": array * spread, "offset": array + 100, "outliers": np.where(rare, 1e5, 1) * array}
            return np.asarray(wild.get(kind, array) * self.magnitude, dtype)
        if kind == "constant" and array.dtype.itemsize <= 2 and array.dtype.kind != "b":  # the largest sums
            return np.where(rare, array, self.choice((np.iinfo(dtype).min, np.iinfo(dtype).max))).astype(dtype)
        return array

    def is_well_conditioned(self, run, inputs, arrays, summed=None):
        """Whether `arrays`, which `run` gives, are finite, and barely show a change in the last bits of the inputs."""
        if any(array.size > LARGEST for array in arrays):
            return False
        if not (floats := [i for i, array in enumerate(arrays) if array.dtype.kind == "f" and array.size]):
            return True
        nudged = [x * (1 + self.array(x.shape) * 3e-7) if x.dtype.kind == "f" else x for x in inputs]
        others = run(list(map(np.asarray, nudged)))
        largest = min(np.abs(arrays[i]).max() for i in floats)
        if summed is not None and largest < 1e-2 * np.abs(summed).max(initial=0):  # its terms cancel
            return False
        return 1e-25 < largest < 1e30 and all(np.abs(others[i] - arrays[i]).max() < 1e-5 * largest for i in floats)


def broadcasts(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(reversed(a), reversed(b), strict=False))


def joins(a, b, axis):
    return len(a) == len(b) and np.delete(a, axis).tolist() == np.delete(b, axis).tolist()
