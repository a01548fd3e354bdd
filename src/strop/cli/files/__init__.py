"""The files that users hand to the command line: tensors, pictures, labels and test cases."""

from pathlib import Path

from strop.errors import Error


def read_text(path: str, cure: str = "save it as UTF-8") -> str:
    """A UTF-8 file, with or without a byte-order mark, and with any line ends."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeDecodeError:
        raise Error(f"{path} is not UTF-8 text; {cure}") from None


def unreadable(path: str, error: OSError) -> Error:
    return Error(f"cannot read {path}: {error.strerror}; check the path")
