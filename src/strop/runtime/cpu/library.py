"""Executable memory that holds linked machine code."""

import ctypes
import mmap
import os
import sys
import weakref
from collections.abc import Iterable

from strop.artifact.alignment import ALIGNMENT
from strop.errors import Unavailable

_ARM_CACHEFLUSH = 0xF0002
_REFUSED = "the operating system does not let this process execute generated code; allow that, or use CpuRef"


class Library:
    """Some functions, copied to memory that is executable and not writable. It is freed with this object."""

    def __init__(self, functions: Iterable[bytes]) -> None:
        image, self._offsets = bytearray(), {}
        for code in dict.fromkeys(functions):
            self._offsets[code] = len(image)
            image += code + bytes(-len(code) % ALIGNMENT)
        self._start = self._load(bytes(image) or bytes(ALIGNMENT))

    def address(self, code: bytes) -> int:
        return self._start + self._offsets[code]

    if sys.platform == "win32":

        def _load(self, image: bytes) -> int:
            reserve_and_commit, release, read_write, read_execute = 0x3000, 0x8000, 0x04, 0x20
            system, size = ctypes.WinDLL("kernel32"), ctypes.c_size_t(len(image))
            system.VirtualAlloc.restype = system.GetCurrentProcess.restype = ctypes.c_void_p
            start = ctypes.c_void_p(system.VirtualAlloc(None, size, reserve_and_commit, read_write))
            if not start.value:
                raise MemoryError
            weakref.finalize(self, system.VirtualFree, start, ctypes.c_size_t(0), release).atexit = False
            ctypes.memmove(start, image, len(image))
            if not system.VirtualProtect(start, size, read_execute, ctypes.byref(ctypes.c_ulong())):
                raise Unavailable(_REFUSED)
            system.FlushInstructionCache(ctypes.c_void_p(system.GetCurrentProcess()), start, size)
            return start.value

    else:

        def _load(self, image: bytes) -> int:
            memory = mmap.mmap(-1, len(image), mmap.MAP_PRIVATE)
            memory.write(image)
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            self._memory = memory
            system, start, size = ctypes.CDLL(None), ctypes.c_void_p(address), ctypes.c_size_t(len(image))
            if system.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
                raise Unavailable(_REFUSED)
            if sys.platform == "darwin":  # 64-bit Linux does this itself for a page that first becomes executable
                system.sys_icache_invalidate(start, size)
            elif sys.maxsize < 2**32 and os.uname().machine.startswith(("arm", "aarch")):
                system.syscall(_ARM_CACHEFLUSH, start, ctypes.c_void_p(address + len(image)), 0)
            return address
