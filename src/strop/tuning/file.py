"""Reads and updates tuning files. A file that cannot be understood is never written to."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from strop.errors import Error
from strop.files import FilePath, checked_path, writing
from strop.tuning.document import decode, encode
from strop.tuning.entries import Entry, Key, Tuning

MAX_BYTES = 64 << 20
LOCK_SECONDS = 60


def read_tuning(path: FilePath, missing_ok: bool = False) -> Tuning:
    file = checked_path(path, "a tuning file")
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Error(f"{path} is not a regular file; name a tuning file, such as model.tuning.json")
        if status.st_size > MAX_BYTES:
            raise Error(f"{path} is over {MAX_BYTES >> 20} MB, too large for a tuning file; check the path")
        return decode(file.read_bytes(), str(path))
    except FileNotFoundError:
        if missing_ok:
            return Tuning()
        raise Error(f"the tuning file {path} does not exist; make it with `strop tune`, or check the path") from None
    except OSError as error:
        raise Error(f"cannot read the tuning file {path}: {error.strerror}; check the path") from None


@contextmanager
def editing(path: FilePath) -> Iterator[Tuning]:
    """The file's present content, which is written back afterwards. Other processes wait their turn."""
    import filelock  # slow to import, and a session only reads

    file = Path(os.path.realpath(checked_path(path, "a tuning file")))
    try:
        file.parent.stat()  # filelock would make a mistyped folder
        if not file.is_file():
            read_tuning(path, missing_ok=True)
        elif not os.access(file, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with filelock.FileLock(file.with_name(f".{file.name}.lock"), timeout=LOCK_SECONDS):
            tuning = read_tuning(path, missing_ok=True)
            yield tuning
            with writing(path, "the tuning file") as stream:
                stream.write(encode(tuning))
    except filelock.Timeout:
        raise Error(f"another process has held the tuning file {path} for {LOCK_SECONDS} s; end it") from None
    except OSError as error:
        raise Error(f"cannot write the tuning file {path}: {error.strerror}; choose another path") from None


def update_tuning(path: FilePath, tuning: Tuning) -> Tuning:
    """Merge `tuning` into the file, which is made if need be. Returns all that the file then holds."""
    with editing(path) as stored:
        stored.merge(tuning)
    return stored


def replace_entries(path: FilePath, new: dict[Key, Entry], known: Tuning) -> None:
    """Put `new` in the place of `known`'s entries, there and in the file, unless another process did better since."""
    with editing(path) as stored:
        for key in new:
            if stored.entries.get(key) == known.entries.get(key):
                stored.entries.pop(key, None)
        stored.merge(Tuning(new))
    known.entries.update(new)
