"""Keeps names from a model as plain text."""


def printable(text: str) -> str:
    """`text` on one line, with escapes in place of the control characters that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
