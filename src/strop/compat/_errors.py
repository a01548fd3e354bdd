"""Refusals that are a `strop.Error`, and also the built-in exception that the original library raises."""

from collections.abc import Iterator
from contextlib import contextmanager

from strop.errors import Error


class RuntimeRefusal(Error, RuntimeError):
    pass


class ValueRefusal(Error, ValueError):
    pass


class TypeRefusal(Error, TypeError):
    pass


@contextmanager
def refusing_with(kind: type[Error]) -> Iterator[None]:
    try:
        yield
    except (RuntimeRefusal, ValueRefusal, TypeRefusal):
        raise
    except (Error, OSError) as error:
        raise kind(str(error)) from None
