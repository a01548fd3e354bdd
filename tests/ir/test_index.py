import itertools

import numpy as np
import pytest

from strop.ir.index import Index, Quotient, Var, flatten, unflatten, variable, within

EXTENTS = {"i": 6, "j": 4, "k": 5}


def value_of(index, at):
    def atom_value(atom):
        if isinstance(atom, Var):
            return at[atom.name]
        return divmod(value_of(atom.of, at), atom.by)[not isinstance(atom, Quotient)]

    return index.offset + sum(atom_value(atom) * factor for atom, factor in index.terms)


def random_expression(rng, leaves, depth):
    """The same arithmetic on whatever `leaves` holds: indices or integers."""
    if depth == 0:
        return leaves[rng.choice(list(leaves))] * int(rng.integers(-3, 13)) + int(rng.integers(-5, 6))
    left, by = random_expression(rng, leaves, depth - 1), int(rng.choice([1, 2, 3, 4, 6, 8, 12]))
    match rng.integers(4):
        case 0:
            return left // by
        case 1:
            return left % by
        case 2:
            return left // by * by + left % by
    return left * by + random_expression(rng, leaves, depth - 1)


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_the_normal_form_keeps_values_and_bounds(first_seed):
    at = dict(zip(EXTENTS, np.array(list(itertools.product(*map(range, EXTENTS.values())))).T, strict=True))
    variables = {name: variable(name, extent) for name, extent in EXTENTS.items()}
    for seed in range(first_seed, first_seed + 100):
        index, expected = (random_expression(np.random.default_rng(seed), leaves, 3) for leaves in (variables, at))
        np.testing.assert_array_equal(value_of(index, at), expected)
        assert index.low <= expected.min() and expected.max() <= index.high


def test_reshapes_cancel():
    flat = variable("flat", 120)
    assert flatten(unflatten(flat, (6, 4, 5)), (6, 4, 5)) == flat
    axes = tuple(variable(name, extent) for name, extent in EXTENTS.items())
    assert unflatten(flatten(axes, (6, 4, 5)), (6, 4, 5)) == axes


def test_guards_that_always_hold_are_dropped():
    i = variable("i", 6)
    assert within(i, 6) == ()
    assert within(i - 1, 6) == (i - 1,)
    assert within(Index((), 7), 6) == (Index((), -2),)
