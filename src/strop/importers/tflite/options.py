"""Validates operator options that are given in Python, and fills in the defaults that a file would have."""

import difflib
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from strop.errors import InvalidModel, require
from strop.importers.tflite import schema
from strop.importers.tflite.quantized import single

_ONE_BY_DEFAULT = ("stride_w", "stride_h", "stride_d")


def close_match(name: object, known: Iterable[str]) -> str:
    """A suggestion to end a refusal with, if there is one."""
    spellings = {candidate.lower(): candidate for candidate in known}
    found = difflib.get_close_matches(str(name).lower(), spellings, 1)
    return f"; did you mean {spellings[found[0]]}?" if found else ""


def checked_options(kind: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], bytes]:
    """A builtin's options, or a custom operator's bytes: `custom_options`, or else the others as a FlexBuffer."""
    if kind not in schema.OPERATORS:
        try:
            plain = {name: np.asarray(value).tolist() for name, value in given.items()}
            return {}, bytes(given["custom_options"] if "custom_options" in given else flexbuffers.Dumps(plain))
        except (TypeError, ValueError) as error:
            raise InvalidModel(f"the options of {kind} must be numbers, text or lists ({error})") from None
    fields = {field.name: field for field in schema.options_of(kind)[1]}
    for name in given:
        require(name in fields, f"{kind} has no option {name!r}; it has {', '.join(fields) or 'none'}")
    options = {name: 1 if name in _ONE_BY_DEFAULT else field.default for name, field in fields.items()}
    if kind == "SOFTMAX":
        options["beta"] = 1.0
    return options | {name: _checked(kind, fields[name], value) for name, value in given.items()}, b""


def _checked(kind: str, field: schema.Field, value: Any) -> Any:
    if choices := schema.ENUMS.get(field.kind):
        known = isinstance(value, str) and value in choices
        require(known, f"the {field.name} of {kind} is one of {', '.join(choices)}, not {value!r}")
        return value
    try:
        match field.kind:
            case "bool":
                return {False: False, True: True}[value]
            case "float":
                return single(value + 0)
            case "floats":
                return tuple(single(number + 0) for number in value)
            case "ints" | "longs":
                return tuple(map(operator.index, value))
            case "int" | "long" | "byte":
                return operator.index(value)
    except (TypeError, ValueError, KeyError):
        raise InvalidModel(f"the {field.name} of {kind} takes {field.kind}, not {value!r}") from None
    return value
