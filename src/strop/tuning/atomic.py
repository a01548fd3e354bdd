"""Writes a file so that a reader, or a kill, sees either all of the old content or all of the new."""

import os
import secrets
import shutil
from pathlib import Path


def write_atomically(path: Path, data: bytes, durable: bool = True) -> None:
    """A `durable` write also survives a power cut. A file that is replaced keeps its permissions."""
    partial = path.with_name(f".strop-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
