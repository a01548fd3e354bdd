"""Times a native loop that finds one of a processor's limits. Its argument `part` is the number of passes."""

import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from strop.artifact.alignment import aligned_empty
from strop.runtime.cpu.library import Library

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_TRIAL_SECONDS, _TRIALS = 0.001, 10


def passes_per_second(code: bytes, threads: int, scratch_bytes: int) -> float:
    """The best of several trials, in each of which the threads start together, each with its own zeroed scratch."""
    library = Library([code])
    function, together = _SIGNATURE(library.address(code)), threading.Barrier(threads)
    scratches = [aligned_empty(scratch_bytes) for _ in range(threads)]
    for scratch in scratches:
        scratch.fill(0)

    def span(thread: int, passes: int) -> tuple[float, float]:
        start = time.perf_counter()
        function(None, None, passes, 1, scratches[thread].ctypes.data)
        return start, time.perf_counter()

    def trials(thread: int) -> list[tuple[float, float]]:
        spans = []
        for _ in range(_TRIALS):
            together.wait()
            spans.append(span(thread, passes))
        return spans

    passes = 1
    while min(end - start for start, end in (span(0, passes), span(0, passes))) < _TRIAL_SECONDS:
        passes *= 2
    with ThreadPoolExecutor(threads) as pool:
        spans = np.array(list(pool.map(trials, range(threads))))
    return threads * passes / float((spans[:, :, 1].max(axis=0) - spans[:, :, 0].min(axis=0)).min())
