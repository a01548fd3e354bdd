"""Makes the names in a model fit to print."""

import re

_LONGEST_NAME = 50


def printable(text: str) -> str:
    """`text` on one line, with escapes in place of the control characters that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def shortened(name: str, width: int) -> str:
    """A name of at most `width` characters. It keeps more of the end, which tells a layer from its neighbours."""
    return name if len(name) <= width else f"{name[: width // 4]}...{name[width // 4 + 3 - width :]}"


def short_name(layer: str) -> str:
    """A layer's name in a few words. A long path is cut before its last numbered part, such as `block_3`.

    TFLite's converter joins the names of all the layers that it fused with semicolons, and the first is enough.
    """
    name = layer.partition(";")[0] or layer
    if len(name) <= _LONGEST_NAME:
        return name
    numbered = [found.start() for found in re.finditer(r"/(?=[^/]*[_.]\d[^/]*/)", name)]
    start = min([*numbered[-1:], len(name) + 3 - _LONGEST_NAME])
    end = f"...{name[start:]}"
    return end if len(end) <= _LONGEST_NAME else f"{end[: _LONGEST_NAME - 3]}..."
