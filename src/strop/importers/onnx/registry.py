"""The table of ONNX operators that have a lowering."""

from collections.abc import Callable
from typing import Any, TypeVar

from strop.importers.onnx.body import Lowering

LOWERINGS: dict[str, Lowering] = {}
"""By operator name, which has its domain and a dot before it unless that is the default one."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def lowers(*operators: str, raw: bool = False, moves: bool = False) -> Callable[[_Function], _Function]:
    """Register `function(b: Site, *inputs, **attributes)`, which returns the outputs.

    Its keyword-only parameters are the attributes that it supports: a model with any other is refused.
    It is given float16 inputs as float32, and never a sequence or a type such as int4, unless it is `raw`.
    `moves` says that each output element is an element of the first input, chosen by position or by order, so that
    the operator can work on quantised values as they are stored.
    """

    def register(function: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(operators, Lowering(function, raw, moves)))
        return function

    return register
