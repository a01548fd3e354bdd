"""Refusals that are a `strop.Error`, and also the built-in exception that the original library raises."""

from collections.abc import Iterator
from contextlib import contextmanager

from strop.errors import Error


class RuntimeRefusal(Error, RuntimeError):
    """A `strop.Error` that is also a RuntimeError."""


class ValueRefusal(Error, ValueError):
    """A `strop.Error` that is also a ValueError."""


class TypeRefusal(Error, TypeError):
    """A `strop.Error` that is also a TypeError."""


@contextmanager
def refusing_with(kind: type[Error]) -> Iterator[None]:
    try:
        yield
    except (RuntimeRefusal, ValueRefusal, TypeRefusal):
        raise
    except (Error, OSError) as error:
        raise kind(str(error)) from None
