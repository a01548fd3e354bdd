"""Writes HTML and SVG elements. Plain strings are escaped, so a layer's name cannot become markup."""

from html import escape

from strop.profiling.text import printable


class Markup(str):
    """A string of HTML, which is not escaped again."""


def tag(name: str, /, *content: str, **attributes: str | float) -> Markup:
    """An element. Underscores in an attribute's name become hyphens, and one at its end is dropped."""
    listed = "".join(f' {key.rstrip("_").replace("_", "-")}="{_value(value)}"' for key, value in attributes.items())
    inner = "".join(part if isinstance(part, Markup) else escape(printable(part)) for part in content)
    return Markup(f"<{name}{listed}>{inner}</{name}>")


def _value(value: str | float) -> str:
    return escape(printable(value)) if isinstance(value, str) else f"{value:.7g}"
