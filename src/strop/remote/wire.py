"""What the two ends of a link say to each other: pickles, each after its length as a little-endian uint64."""

import pickle
from typing import IO, Any, NamedTuple

from strop.artifact.container import VERSION
from strop.artifact.deferred import PICKLE_PROTOCOL
from strop.ir.types import Shape
from strop.version import __version__

GREETING = b"strop-board "
RELEASE = f"{__version__} (format {VERSION})".encode()
"""The board's first line is the two. Whatever its login prints before that is ignored."""


class Weights(NamedTuple):
    """An array that later requests name by its key. The board does not answer."""

    key: bytes
    dtype: Any
    shape: Shape
    data: bytes


class Request(NamedTuple):
    """`call` is a pickle of a function, its arguments and its keywords. The answer is (result, error).

    With `keep`, the result stays on the board under that number. `dropped` are the numbers that are no longer needed.
    """

    call: bytes
    keep: int | None
    dropped: list[int]


def send(stream: IO[bytes], message: object) -> None:
    data = pickle.dumps(message, PICKLE_PROTOCOL)
    stream.write(len(data).to_bytes(8, "little"))
    stream.write(data)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """Raises EOFError if the stream ends before a whole message."""
    size = int.from_bytes(stream.read(8), "little")
    if not size or len(data := stream.read(size)) < size:
        raise EOFError
    return pickle.loads(data)
