"""Compiles functions of LLVM IR to linked machine code, here or on worker processes.

LLVM runs one call at a time in a process, so it takes processes to use more than one core.
"""

import hashlib
import logging
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from strop.backends.cpu.armv7.helpers import helper_source
from strop.backends.cpu.armv7.linker import link_armv7
from strop.backends.cpu.codegen import worker
from strop.backends.cpu.codegen.linker import link
from strop.backends.cpu.target import Target
from strop.runtime.cpus import usable_cpus

_MOST_WORKERS = 8
"""The process that writes the IR keeps no more than this many busy."""
_LARGEST_BATCH = 8
_IDLE_SECONDS = 2.0
_RECENT_KEPT = 512

logger = logging.getLogger(__name__)
_recent: dict[bytes, bytes] = {}


def _processor(target: Target) -> tuple[str, str, str]:
    # Apple's systems, Windows and Android keep x18 for themselves.
    features = (*target.features, *["reserve-x18"] * (target.architecture == "aarch64"))
    cpu = "x86-64" if target.architecture == "x86_64" else "generic"
    return target.triple, cpu, ",".join(f"+{feature}" for feature in features)


def compile_function(source: str, target: Target) -> bytes:
    return start_compiling(source, target, aside=False)()


def start_compiling(source: str, target: Target, aside: bool) -> Callable[[], bytes]:
    """Compile IR that defines one function, on a worker if `aside`. The result waits for the code."""
    digest, request = hashlib.sha256(f"{target}{source}".encode()).digest(), (source, _processor(target))
    if (known := _recent.get(digest)) is not None:
        return lambda: known
    answer = _workers.submit(digest, request) if aside else None

    def result() -> bytes:
        code = _linked((answer and answer.result()) or worker.generate(*request), target)
        if len(_recent) >= _RECENT_KEPT:
            _recent.clear()
        _recent[digest] = code
        return code

    return result


def _linked(elf: bytes, target: Target) -> bytes:
    if target.architecture == "arm":
        return link_armv7(elf, lambda name: compile_function(helper_source(name, target), target))
    return link(elf)


def assembly(source: str, target: Target) -> str:
    return str(worker.generate(source, _processor(target), as_text=True))


class _Workers:
    """Each worker is a process with a thread here that feeds it. They start when needed, and end when idle.

    An answer of None leaves the work to the caller, which then also meets any error at first hand.
    """

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[tuple[object, Future[bytes | None]]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._running = self._most = 0
        self._answers: WeakValueDictionary[bytes, Future[bytes | None]] = WeakValueDictionary()
        # In a frozen or embedding program, the executable is the user's program.
        self._usable = Path(sys.executable or "").name.lower().startswith("python") and not hasattr(sys, "frozen")

    def submit(self, digest: bytes, request: object) -> Future[bytes | None] | None:
        with self._lock:
            if (earlier := self._answers.get(digest)) is not None:
                return earlier
            if not self._running:
                self._most = min(usable_cpus(), _MOST_WORKERS)
            if not self._usable or self._most == 1:
                return None
            with suppress(RuntimeError):  # no more threads can be started
                if self._running < self._most:
                    threading.Thread(target=self._feed, name="strop-compiler", daemon=True).start()
                    self._running += 1
            if not self._running:
                return None
            answer: Future[bytes | None] = Future()
            self._answers[digest] = answer
            self._requests.put((request, answer))
            return answer

    def _next(self) -> tuple[object, Future[bytes | None]] | None:
        with suppress(queue.Empty):
            return self._requests.get(timeout=_IDLE_SECONDS)
        with self._lock:
            with suppress(queue.Empty):
                return self._requests.get_nowait()
            self._running -= 1
        return None

    def _feed(self) -> None:
        process = None
        while job := self._next():
            # Each exchange waits for the GIL, which the thread that writes the IR holds. So a backlog goes in batches.
            jobs = [job]
            with suppress(queue.Empty):
                for _ in range(min(self._requests.qsize() // (2 * self._running), _LARGEST_BATCH - 1)):
                    jobs.append(self._requests.get_nowait())
            codes = [None] * len(jobs)
            try:
                if self._usable:
                    process = process or self._start()
                    assert process.stdin and process.stdout
                    _send(process, [request for request, _ in jobs])
                    codes = pickle.load(process.stdout)
            except Exception as error:
                if self._usable:
                    logger.info("compiling on one core, since a worker process failed: %r", error)
                self._usable = False
            for (_, answer), code in zip(jobs, codes, strict=True):
                answer.set_result(code)
        if process:
            with process:
                process.kill()

    @staticmethod
    def _start() -> "subprocess.Popen[bytes]":
        command = [sys.executable, "-S", worker.__file__]
        pipe, no_window = subprocess.PIPE, getattr(subprocess, "CREATE_NO_WINDOW", 0)
        process = subprocess.Popen(command, -1, None, pipe, pipe, subprocess.DEVNULL, creationflags=no_window)
        _send(process, [path for path in sys.path if path])
        return process


def _send(process: "subprocess.Popen[bytes]", message: object) -> None:
    assert process.stdin
    pickle.dump(message, process.stdin)
    process.stdin.flush()


def _renew_workers() -> None:
    global _workers
    _workers = _Workers()


_workers = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_workers)
