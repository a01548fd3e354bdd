"""Where measurements are made: in this process, or on a remote board."""

from collections.abc import Callable
from typing import ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Runner(Protocol):
    """On a board, a function is found by its name, so its module must import nothing of the compiler."""

    def call(self, function: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
        """Call the function there, and bring its result here."""

    def keep(self, make: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
        """Make an object there. Only its methods may be used here, and it may be an argument of later calls."""


class _ThisProcess:
    def call(self, function: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
        return function(*args, **keywords)

    keep = call


HERE: Runner = _ThisProcess()
