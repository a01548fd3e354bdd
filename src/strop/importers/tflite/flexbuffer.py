"""Reads the options of a custom operator, which by convention are a FlexBuffers map."""

from typing import Any

from flatbuffers import flexbuffers

from strop.errors import InvalidModel, require

_LONGEST = 4096


def settings(data: bytes, **defaults: Any) -> dict[str, Any]:
    """The entries named, each converted to the type of its default. Pass a type for one that must be there.

    A tuple holds integers.
    """
    found = {}
    for name, default in defaults.items():
        kind = default if isinstance(default, type) else type(default)
        try:
            found[name] = _converted(flexbuffers.GetRoot(data).AsMap[name], kind)
        except KeyError:
            require(default is not kind, f"its option {name} is missing")
            found[name] = default
        except Exception:  # the decoder raises whatever a bad offset happens to cause
            raise InvalidModel(f"its option {name} is unreadable") from None
    return found


def _converted(entry: Any, kind: type) -> Any:
    if kind is tuple:
        items = entry.AsVector if entry.IsVector else entry.AsTypedVector
        return tuple(items[i].AsInt for i in range(min(len(items), _LONGEST)))
    return entry.AsString if kind is str else kind(entry.AsFloat if entry.IsFloat else entry.AsInt)
