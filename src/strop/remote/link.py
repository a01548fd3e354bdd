"""The near end of a link to a board."""

import io
import itertools
import operator
import os
import pickle
import shlex
import subprocess
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import Any, TypeAlias, cast

import numpy as np

from strop.artifact.constants import Constant, content_digest
from strop.artifact.deferred import PICKLE_PROTOCOL
from strop.artifact.program import GraphCode
from strop.errors import Error
from strop.ir.types import Array
from strop.remote.runner import HERE, P, Runner, T
from strop.remote.wire import GREETING, RELEASE, Request, Weights, receive, send
from strop.runtime.control import ControlExecutable
from strop.runtime.cpu.executable import NativeExecutable
from strop.runtime.program import Program
from strop.runtime.reference import Interpreter

Command: TypeAlias = str | Sequence[str]

_INLINE_BYTES = 4096
_SECONDS_TO_END = 2


class LinkDropped(Error):
    """The board no longer answers."""


class _Kept:
    """Stands for an object on the board, which lives as long as this does."""

    def __init__(self, link: "Link", number: int) -> None:
        self._link, self._number = link, number

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *arguments: self._link.call(operator.methodcaller(name, *arguments), self)


class Link:
    """A Runner on the machine whose Python `command` starts. One thread may use it. Each constant is sent once."""

    def __init__(self, command: Command) -> None:
        words = _words(command)
        self._name = shlex.join(words)
        try:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen([*words, "-m", "strop.remote.board"], stdin=pipe, stdout=pipe)
        except OSError as error:
            raise Error(f"cannot start the remote command {self._name!r}: {error.strerror}; check it") from None
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout
        self._sent: set[bytes] = set()
        self._numbers, self._dropped = itertools.count(), list[int]()
        self._is_in_step = True
        try:
            self._greet()
        except BaseException:
            self.close()
            raise

    def _greet(self) -> None:
        if (line := next((line for line in self._answers if line.startswith(GREETING)), None)) is None:
            raise Error(
                f"the remote command {self._name!r} ended without an answer; it must start a Python that has NumPy "
                "and this release of Strop (pip install --no-deps strop numpy)"
            )
        if line.endswith(b"\r\n"):
            raise Error(f"the remote command {self._name!r} goes through a terminal; leave out its -t")
        if (release := line.removeprefix(GREETING).strip()) != RELEASE:
            theirs, ours = release.decode(errors="replace"), RELEASE.decode()
            raise Error(f"the board has Strop {theirs}, and this machine has {ours}; install the same on both")

    def call(self, function: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
        return cast(T, self._ask((function, args, keywords), None))

    def keep(self, make: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
        self._ask((make, args, keywords), number := next(self._numbers))
        weakref.finalize(kept := _Kept(self, number), self._dropped.append, number)
        return cast(T, kept)

    def _ask(self, call: object, keep: int | None) -> object:
        stream = io.BytesIO()
        (pickler := _Pickler(stream)).dump(call)
        dropped = [self._dropped.pop() for _ in range(len(self._dropped))]
        lost = LinkDropped(f"the link to the board ({self._name}) has dropped")
        if not self._is_in_step:
            raise lost
        self._is_in_step = False  # and so it stays, if anything ends this exchange early
        try:
            for key, array in pickler.arrays.items():
                if key not in self._sent:
                    send(self._requests, Weights(key, array.dtype, array.shape, array.tobytes()))
                    self._sent.add(key)
            send(self._requests, Request(stream.getvalue(), keep, dropped))
            result, error = receive(self._answers)
        except (OSError, EOFError):
            raise lost from None
        self._is_in_step = True
        if error:
            raise error
        return result

    def close(self) -> None:
        self._is_in_step = False
        with suppress(OSError):
            self._requests.close()
        self._answers.close()
        try:
            self._process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def running(command: Command | None) -> AbstractContextManager[Runner]:
    """The board that the command reaches, or with None this process."""
    return nullcontext(HERE) if command is None else closing(Link(command))


def _words(command: Command) -> list[str]:
    try:
        if isinstance(command, str):
            command = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
        words = [*map(os.fspath, command)]
    except (TypeError, ValueError):
        words = []
    if not words:
        raise Error(f"remote is a command that starts the board's Python, as 'ssh pi@board python3', not {command!r}")
    return words


class _Pickler(pickle.Pickler):
    """Names constants and large arrays by key, and collects them in `arrays`. An executable travels as its code."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, PICKLE_PROTOCOL)
        self.arrays: dict[bytes, Array] = {}

    def persistent_id(self, thing: Any) -> tuple[str, object] | None:
        if type(thing) is _Kept:
            return "kept", thing._number
        if type(thing) is Constant:
            self.arrays[thing.key] = thing.array
            return "constant", thing.key
        if type(thing) is np.ndarray and thing.nbytes > _INLINE_BYTES and not thing.dtype.hasobject:
            self.arrays[key := content_digest(thing)] = thing
            return "array", key
        return None

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Program):
            return Program, (thing.data, thing.executables)
        if isinstance(thing, NativeExecutable):
            return NativeExecutable, (thing.code, thing.threads)
        if isinstance(thing, ControlExecutable):
            return ControlExecutable, (thing.graph, thing.bodies)
        if isinstance(thing, Interpreter):
            if not isinstance(thing.code, GraphCode):
                raise Error("a loop of the model changes its shapes as it runs, which needs the compiler on the board")
            return Interpreter, (thing.code.graph,)
        return NotImplemented
