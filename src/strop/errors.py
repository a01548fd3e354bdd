"""Strop's refusals. A message is one line that names the cause and, where there is one, the cure."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


INDEX_OUT_OF_RANGE = "an index is out of range in a gather or a scatter; check the model's integer inputs"
BOX_TOO_LARGE = "a box is too large to pool; check the model's boxes"
FLOAT16_OVERFLOW = (
    "a value does not fit float16, and a compiled file cannot change its precision; compile the model "
    "without fp16, or run it in a Session, which keeps such layers in float32"
)
MAX_ITERATIONS = 1_000_000
ENDLESS_LOOP = f"a loop of the model has not ended after {MAX_ITERATIONS} iterations; check the inputs"


class Error(Exception):
    """Every refusal: a bad model, input, option or file."""


class InvalidModel(Error):
    """The model breaks the rules of its format or of an operator."""


class NotAModel(InvalidModel):
    """The bytes are not a whole model of any format."""


class Unsupported(Error):
    """The model is valid, but needs something that Strop does not implement."""


class Unavailable(Error):
    """A backend cannot run on this machine."""


class Float16Overflow(Error):
    """A run with `fp16` met a value outside float16's range. A session that can compile again catches this."""


class ScheduleRefused(Error):
    """The device or its compiler turned down a schedule. The tuner discards the candidate."""


def require(condition: object, message: str) -> None:
    """Raise InvalidModel unless `condition` holds."""
    if not condition:
        raise InvalidModel(message)


def refusing_exhaustion(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Turn running out of memory or stack, which a model or a file of a few bytes can ask for, into an Error."""

    @functools.wraps(function)
    def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            return function(*args, **kwargs)
        except MemoryError:
            message = "out of memory; use smaller shapes or a machine with more"
        except RecursionError:
            message = "the model is nested too deeply for Python's stack; raise sys.setrecursionlimit"
        raise Error(message)  # outside the handler, whose traceback would keep the memory

    return guarded
