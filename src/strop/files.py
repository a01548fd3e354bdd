"""The one way to write a file: a reader, a full disk or a kill sees all of the old content or all of the new."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from strop.errors import Error

FilePath: TypeAlias = str | os.PathLike[str]

_DESCRIPTOR_PATHS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/")


def checked_path(path: FilePath, noun: str) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
        raise Error(f"{noun} is given by its path, not {path!r}")
    return Path(path)


@contextmanager
def writing(path: str | os.PathLike[str], noun: str, durable: bool = True) -> Iterator[BinaryIO]:
    """A stream whose bytes become the file when the block ends well. `noun`, as "the profile", names it in an Error.

    A link is followed, and a file that is replaced keeps its permissions. A `durable` write also survives a power cut.
    """
    try:
        with _replacing(Path(os.path.realpath(path)), durable) if _is_replaceable(path) else open(path, "wb") as file:
            yield file
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        raise
    except OSError as error:
        mistaken = isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError | PermissionError)
        cure = "choose another path" if mistaken else "make room, or choose another path"
        raise Error(f"cannot write {noun} {path}: {error.strerror or error}; {cure}") from None


def _is_replaceable(path: str | os.PathLike[str]) -> bool:
    """A pipe, a device and an open descriptor are not. Nor is a read-only file, or one in a read-only folder."""
    try:
        regular = stat.S_ISREG(os.stat(path).st_mode)
    except FileNotFoundError:
        return bool(os.path.basename(path))
    writable = os.access(path, os.W_OK) and os.access(os.path.dirname(os.path.realpath(path)), os.W_OK)
    return regular and writable and not os.path.abspath(path).startswith(_DESCRIPTOR_PATHS)


@contextmanager
def _replacing(path: Path, durable: bool) -> Iterator[BinaryIO]:
    import shutil  # it is slow to import, and a program that only reads does not need it

    partial = path.with_name(f".strop-{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            with suppress(OSError):  # there is no older file, or its file system has no permissions
                shutil.copymode(path, partial)
                if sys.platform != "win32":
                    status = path.stat()
                    os.chown(partial, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        try:
            partial.replace(path)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            shutil.copyfile(partial, path)  # a single file that is mounted into a container cannot be renamed over
    finally:
        partial.unlink(missing_ok=True)
