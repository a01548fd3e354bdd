"""The table of ONNX operators that have a lowering."""

from collections.abc import Callable
from typing import Any, TypeVar

from strop.importers.onnx.body import Lowering

LOWERINGS: dict[str, Lowering] = {}
"""By operator name, which has its domain and a dot before it unless that is the default one."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def lowers(
    *operators: str, raw: bool = False, moves: bool = False, typed_as: tuple[int | None, ...] = ()
) -> Callable[[_Function], _Function]:
    """Register `function(b: NodeBuilder, *inputs, **attributes)`, which returns the outputs.

    Its keyword-only parameters are the attributes that it supports: a model with any other is refused.
    It is given float16 inputs as float32, a narrow type such as int4 in the type that holds it, and never a sequence,
    unless it is `raw`.
    `moves` says that each output element is an element of the first input, chosen by position or by order, so that
    the operator can work on quantised values as they are stored.
    `typed_as` is for an operator that the standard lacks: for each output, the input whose type it has, or None.
    Without it, such an operator's float results are float16 if any input is.
    """

    def register(function: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(operators, Lowering(function, raw, moves, typed_as)))
        return function

    return register
