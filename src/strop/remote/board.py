"""The far end of a link: `python -m strop.remote.board` answers requests until its input ends."""

import io
import math
import os
import pickle
import signal
import sys
import tempfile
from contextlib import suppress
from typing import IO, Any

import numpy as np

from strop.artifact.alignment import aligned_empty
from strop.artifact.constants import Constant, stored_constant
from strop.errors import Error, refusing_exhaustion
from strop.ir.types import Array
from strop.remote.wire import GREETING, RELEASE, Request, Weights, receive, send


class _Board:
    """Weights wait in the file `spool`, so that only those in use take memory."""

    def __init__(self, spool: io.BufferedIOBase) -> None:
        self._spool = spool
        self._spooled: dict[bytes, tuple[int, Weights]] = {}
        self._kept: dict[int, object] = {}

    def store(self, weights: Weights) -> None:
        self._spooled[weights.key] = self._spool.seek(0, os.SEEK_END), weights._replace(data=b"")
        self._spool.write(weights.data)

    def _constant(self, key: bytes) -> Constant:
        def read() -> Array:
            offset, weights = self._spooled[key]
            memory = aligned_empty(math.prod(weights.shape) * weights.dtype.itemsize)
            self._spool.seek(offset)
            self._spool.readinto(memory.data)
            return np.ndarray(weights.shape, weights.dtype, memory.data)

        return stored_constant(key, read)

    @refusing_exhaustion
    def answer(self, request: Request) -> object:
        for number in request.dropped:
            self._kept.pop(number, None)
        find = {"kept": self._kept.__getitem__, "constant": self._constant, "array": lambda k: self._constant(k).array}

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: Any) -> object:
                return find[name[0]](name[1])  # type: ignore[operator]

        function, arguments, keywords = Unpickler(io.BytesIO(request.call)).load()
        result = function(*arguments, **keywords)
        if request.keep is None:
            return result
        self._kept[request.keep] = result
        return None


def serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    answers.write(b"\n" + GREETING + RELEASE + b"\n")
    answers.flush()
    with tempfile.TemporaryFile() as spool, suppress(EOFError, BrokenPipeError):
        board = _Board(spool)
        while True:
            if isinstance(message := receive(requests), Weights):
                board.store(message)
                continue
            try:
                answer: tuple[object, Error | None] = board.answer(message), None
            except Error as error:
                answer = None, error
            except Exception as error:
                answer = (
                    None,
                    Error(f"the board failed with {error!r}; check that it has the same Strop as this machine"),
                )
            send(answers, answer)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the other end decides
    channel, sys.stdout = sys.stdout, sys.stderr
    serve(sys.stdin.buffer, channel.buffer)
