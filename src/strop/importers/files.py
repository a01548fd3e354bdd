"""Brings a model's file into memory."""

import mmap
import os
from pathlib import Path

from strop.errors import Error, InvalidModel

MAPPED_FROM_BYTES = 256 << 20
"""A smaller file is copied, so that writing to it later cannot change a model that is loaded."""


def contents(path: Path) -> memoryview:
    try:
        with path.open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) >= MAPPED_FROM_BYTES:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            data = file.read(size)
    except OSError as error:
        raise Error(f"cannot read the model {path}: {error.strerror}; check the path") from None
    except ValueError:
        raise Error(f"{str(path)!r} is not a valid path; check it") from None
    if not data:
        raise InvalidModel(f"the model {path} is empty; download or export it again")
    return memoryview(data)
