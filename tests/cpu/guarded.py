"""Runs phases with an unreadable page beside every buffer. It needs NumPy alone, so a board can do it."""

import ctypes
import mmap

import numpy as np

from strop.artifact.native import Status
from strop.runtime.cpu.library import Library

_PHASE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


def guarded(size, at_end):
    """Bytes, all 0xFF (NaN, as floats), that end or begin at a page whose use kills the process."""
    page = mmap.PAGESIZE
    inner = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    memory.fill(0xFF)
    for start in (0, inner + page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    start = page + (inner - size if at_end else 0)
    return memory[start : start + size]


def run_phases(contents, phases, outputs, at_end, parts):
    """Runs each part of each phase in turn, the last part first, and gives the buffers named in `outputs`.

    `contents` has each buffer's bytes or its size, by name. A phase is its code, its arguments and its scratch's size.
    """
    buffers = {name: guarded(each if isinstance(each, int) else each.size, at_end) for name, each in contents.items()}
    for name, each in contents.items():
        if not isinstance(each, int):
            buffers[name][:] = each
    library = Library([code for code, _, _ in phases])
    for code, arguments, scratch_bytes in phases:
        values = [buffers[each].ctypes.data if each in buffers else each for each in arguments]
        table, slots = np.array([0, *values], np.int64), np.arange(1, len(values) + 1, dtype=np.int64)
        for part in reversed(range(parts)):
            scratch = guarded(scratch_bytes, at_end)
            _PHASE(library.address(code))(table.ctypes.data, slots.ctypes.data, part, parts, scratch.ctypes.data)
        assert not table.view(np.uint8)[Status.FLOAT16_OVERFLOW], "float16 overflowed"
    return [buffers[name].copy() for name in outputs]
