"""Assumes that two open sizes are equal, where an operator needs them to be."""

from strop.ir.size import Derived, Dim, Factor, Size, assumptions_about, evaluated, terms_of


class Rebind(Exception):
    """Two sizes were found to be equal, so the graph must be built again with one in place of the other."""


def assume_equal(a: int, b: int) -> bool:
    """Whether two sizes are equal in the present run. If so, that is assumed, which may raise Rebind."""
    if a == b or not isinstance(difference := a - b, Size):
        return a == b
    assumed = assumptions_about(difference)
    if evaluated(difference, assumed.hints):
        return False
    order = list(assumed.hints)

    def preference(factor: Factor) -> tuple[int, ...]:
        """A minimum or a maximum goes first, then a quotient, then the latest dimension."""
        return (0, order.index(factor)) if isinstance(factor, Dim) else (1 + (factor.kind != "floor"), 0)

    alone = [m[0] for m, c in difference.terms.items() if len(m) == 1 and abs(c) == 1]
    for factor in sorted(alone, key=preference, reverse=True):
        other = Size({(factor,): 1}) - difference * difference.terms[(factor,)]
        if not (_mentions(other, factor) or factor in assumed.equal or assumed.final):
            assumed.equal[factor] = other
            raise Rebind
    return bool(difference >= 0) and bool(difference <= 0)


def _mentions(size: int, factor: Factor) -> bool:
    factors = (other for monomial in terms_of(size) for other in monomial)
    return any(
        other == factor or (isinstance(other, Derived) and (_mentions(other.a, factor) or _mentions(other.b, factor)))
        for other in factors
    )


def assume_shapes_equal(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    return a == b or (len(a) == len(b) and all(map(assume_equal, a, b)))
