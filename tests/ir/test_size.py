"""Arithmetic on open sizes agrees with Python's on their values."""

import itertools
import operator
import random

import pytest

from strop.ir.equating import Rebind, assume_equal
from strop.ir.size import Assumptions, Dim, Specialise, bounds, ceil_div, evaluated, larger, size_of, smaller, surely

A, B = Dim("a", 9), Dim("b", 6)
VALUES = [{A: a, B: b} for a, b in itertools.product(range(10), range(7))]
BINARY = {operator.add: operator.add, operator.sub: operator.sub, operator.mul: operator.mul, smaller: min, larger: max}


def drawn(rng, depth):
    """A size, and a function that computes it from plain numbers."""
    if depth == 0:
        leaf = rng.choice([A, B, rng.randint(-4, 9)])
        return (size_of(leaf), lambda values: values[leaf]) if isinstance(leaf, Dim) else (leaf, lambda _: leaf)
    size, value = drawn(rng, depth - 1)
    if rng.random() < 0.35:
        function, by = rng.choice([operator.floordiv, operator.mod, ceil_div]), rng.randint(1, 5)
        return function(size, by), lambda values: function(value(values), by)
    (function, plain), (other, other_value) = rng.choice([*BINARY.items()]), drawn(rng, rng.randrange(depth))
    return function(size, other), lambda values: plain(value(values), other_value(values))


@pytest.mark.parametrize("seed", range(10))
def test_values_bounds_and_sure_comparisons_hold_at_every_size(seed):
    rng = random.Random(seed)
    for _ in range(60):
        (size, value), (other, other_value) = drawn(rng, 3), drawn(rng, 2)
        (low, high), is_less = bounds(size), surely(size <= other)
        for values in VALUES:
            assert low <= evaluated(size, values) == value(values) <= high, size
            assert not is_less or value(values) <= other_value(values), (size, other)


def test_asking_for_a_value_specialises():
    with pytest.raises(Specialise) as raised:
        int(size_of(A) * 2)
    assert raised.value.dims == [A]


def test_a_comparison_follows_the_present_run_and_is_recorded():
    with (assumed := Assumptions({A: 7, B: 2})).in_force():
        assert size_of(A) > size_of(B) + 1
    (margin,) = assumed.margins
    assert [evaluated(margin, values) >= 0 for values in VALUES] == [values[A] > values[B] + 1 for values in VALUES]


def test_sizes_that_must_be_equal_become_one():
    with Assumptions({A: 4, B: 4}).in_force():
        assert not assume_equal(size_of(A), size_of(B) + 1)
        with pytest.raises(Rebind):
            assume_equal(size_of(A), size_of(B))
        assert size_of(A) == size_of(B)
