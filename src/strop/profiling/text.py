"""Makes the names in a model fit to print."""

import re

_LONGEST_NAME = 40


def printable(text: str) -> str:
    """`text` on one line, with escapes in place of the control characters that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def shortened(name: str, width: int) -> str:
    """A name of at most `width` characters. It keeps more of the end, which tells a layer from its neighbours."""
    return name if len(name) <= width else f"{name[: width // 4]}...{name[width // 4 + 3 - width :]}"


def short_name(layer: str) -> str:
    """A layer's name in a few words. Of a long path it keeps the last numbered part, such as `block_3`, or the end.

    TFLite's converter joins the names of all the layers that it fused with semicolons, and the first is enough.
    """
    name = layer.partition(";")[0] or layer
    if len(name) <= _LONGEST_NAME:
        return name
    parts = name.split("/")
    numbered = [position for position, part in enumerate(parts[:-1]) if re.search(r"[_.]\d", part)]
    start, end = numbered[-1] if numbered else max(len(parts) - 2, 0), len(parts)
    while end > start + 1 and len("/".join(parts[start:end])) > _LONGEST_NAME - 8:
        end -= 1
    kept = shortened("/".join(parts[start:end]), _LONGEST_NAME)
    return f"{'.../' * (start > 0)}{kept}{'/...' * (end < len(parts))}"
