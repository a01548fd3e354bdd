"""What this machine's processor can run, found without the compiler."""

import ctypes
import functools
import logging
import platform
import re
import struct
import sys
from contextlib import suppress
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

from strop.artifact.native import Platform
from strop.runtime.cpu.library import Library

HOST_SYSTEM = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")

_EAX, _EBX, _ECX, _EDX = range(4)
_YMM_STATE, _ZMM_STATE, _TILE_STATE = 0x06, 0xE6, 0x60000
X86_FEATURES = {
    # LLVM's name: CPUID's leaf, subleaf, register and bit, and the state that the system must save
    "fma": (1, 0, _ECX, 12, _YMM_STATE),
    "f16c": (1, 0, _ECX, 29, _YMM_STATE),
    "avx2": (7, 0, _EBX, 5, _YMM_STATE),
    "bmi2": (7, 0, _EBX, 8, 0),
    "avxvnni": (7, 1, _EAX, 4, _YMM_STATE),
    "avx512f": (7, 0, _EBX, 16, _ZMM_STATE),
    "avx512dq": (7, 0, _EBX, 17, _ZMM_STATE),
    "avx512bw": (7, 0, _EBX, 30, _ZMM_STATE),
    "avx512vl": (7, 0, _EBX, 31, _ZMM_STATE),
    "avx512vbmi": (7, 0, _ECX, 1, _ZMM_STATE),
    "avx512vnni": (7, 0, _ECX, 11, _ZMM_STATE),
    "avx512bf16": (7, 1, _EAX, 5, _ZMM_STATE),
    "amx-bf16": (7, 0, _EDX, 22, _TILE_STATE),
    "amx-tile": (7, 0, _EDX, 24, _TILE_STATE),
    "amx-int8": (7, 0, _EDX, 25, _TILE_STATE),
}
AARCH64_CAPABILITIES = {"dotprod": (16, 20), "i8mm": (26, 13), "fullfp16": (16, 10)}
"""The entry of Linux's auxiliary vector, which is AT_HWCAP or AT_HWCAP2, and its bit."""
ARM_CAPABILITIES = {"neon": (16, 12)}
"""The same for 32-bit Arm."""
_CPUID, _XGETBV = "0fa2", "0f01d0"

logger = logging.getLogger(__name__)


@functools.cache
def host_architecture() -> str:
    """That of this process, which may be a 32-bit one on a 64-bit system."""
    machine = platform.machine().lower() if sys.platform != "win32" else "arm64" if "ARM64" in sys.version else "amd64"
    name = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    return name if struct.calcsize("P") == 8 else "arm" if name.startswith(("arm", "aarch")) else "x86"


@functools.cache
def _asking(instruction: str) -> tuple[Library, int]:
    """A function of an array of eax, ebx, ecx and edx: it loads them, runs one instruction, and stores them."""
    keep_argument = "4989c8" if sys.platform == "win32" else "4989f8"  # mov r8, rcx or rdi
    load = "53 418b00 418b4808"  # push rbx; mov eax, [r8]; mov ecx, [r8 + 8]
    store = "418900 41895804 41894808 4189500c 5b c3"  # mov [r8], eax, and so on; pop rbx; ret
    library = Library([code := bytes.fromhex(keep_argument + load + instruction + store)])
    return library, library.address(code)


def _ask(instruction: str, eax: int = 0, ecx: int = 0) -> list[int]:
    registers = (ctypes.c_uint32 * 4)(eax, 0, ecx, 0)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_asking(instruction)[1])(registers)
    return list(registers)


def _may_use_tiles() -> bool:
    """Linux lets a process use AMX only after it has asked. No other system has been tried."""
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data)


def _x86_features() -> dict[str, bool]:
    saved = _ask(_XGETBV)[_EAX] if _ask(_CPUID, 1)[_ECX] >> 27 & 1 else 0
    if saved & _TILE_STATE and not _may_use_tiles():
        logger.info("the processor's AMX is not used, since this system does not let the process use it")
        saved &= ~_TILE_STATE
    leaves = {(1, 0): _ask(_CPUID, 1)}
    if _ask(_CPUID)[_EAX] >= 7:
        leaves[7, 0] = _ask(_CPUID, 7)
        if leaves[7, 0][_EAX] >= 1:
            leaves[7, 1] = _ask(_CPUID, 7, 1)
    return {
        name: bool(leaves.get((leaf, subleaf), [0] * 4)[register] >> bit & 1) and saved & state == state
        for name, (leaf, subleaf, register, bit, state) in X86_FEATURES.items()
    }


def _aarch64_features() -> dict[str, bool]:
    """Emulators and some containers get /proc/cpuinfo wrong, so this asks the kernel and NumPy."""
    found = {"neon": True, "dotprod": bool(__cpu_features__.get("ASIMDDP"))}
    found["fullfp16"] = bool(__cpu_features__.get("ASIMDHP"))
    system = ctypes.CDLL(None) if sys.platform in ("linux", "darwin") else None
    if system and sys.platform == "linux":
        for name, (entry, bit) in AARCH64_CAPABILITIES.items():
            found[name] = found.get(name, False) or bool(system.getauxval(entry) >> bit & 1)
    elif system:
        answer, size = ctypes.c_int(0), ctypes.c_size_t(4)
        system.sysctlbyname(b"hw.optional.arm.FEAT_I8MM", ctypes.byref(answer), ctypes.byref(size), None, 0)
        found["i8mm"] = bool(answer.value)
    return found


def _arm_features() -> dict[str, bool]:
    ask = ctypes.CDLL(None).getauxval
    return {name: bool(ask(entry) >> bit & 1) for name, (entry, bit) in ARM_CAPABILITIES.items()}


@functools.cache
def host_features() -> frozenset[str]:
    """The features that the processor and the operating system offer, by LLVM's names."""
    finders = {"x86_64": _x86_features, "aarch64": _aarch64_features, "arm": _arm_features}
    found = finders.get(host_architecture(), dict)()
    return frozenset(name for name, present in found.items() if present)


@functools.cache
def processor_id() -> str:
    """The make and model of the processor, as a board without the compiler files its tuning under."""
    if host_architecture() == "x86_64":
        return f"x86_64 cpuid {_ask(_CPUID, 1)[_EAX]:x}"
    parts: set[str] = set()
    with suppress(OSError):
        parts.update(re.findall(r"^CPU part\s*: (\w+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return f"{host_architecture()} part {'+'.join(sorted(parts)) or 'unknown'}"


@functools.cache
def host_identity() -> str:
    """Differs between machines for which the compiler would write different code."""
    family_and_model = _ask(_CPUID, 1)[_EAX] if host_architecture() == "x86_64" else 0
    return f"{HOST_SYSTEM} {host_architecture()} {family_and_model:x} {' '.join(sorted(host_features()))}"


def host_platform() -> Platform:
    """This machine, under the name of its processor, with every feature that it has."""
    return Platform(processor_id(), host_architecture(), HOST_SYSTEM, tuple(sorted(host_features())))


def why_not_runnable(wanted: Platform) -> str | None:
    if wanted.architecture != host_architecture():
        if host_architecture() == "arm":  # perhaps on a 64-bit processor
            here = "this Python is for 32-bit Arm, which takes cpu:armv7"
            return f"cpu:{wanted.name} is for {wanted.architecture}, and {here}"
        kind = "a 32-bit Arm" if wanted.architecture == "arm" else f"an {wanted.architecture}"
        return f"cpu:{wanted.name} is for {kind} processor, and this one is {host_architecture()}"
    if wanted.system != HOST_SYSTEM:
        return f"cpu:{wanted.name} was compiled for {wanted.system}, and this system is {HOST_SYSTEM}"
    if missing := [feature for feature in wanted.features if feature not in host_features()]:
        return f"cpu:{wanted.name} needs {', '.join(missing)}, which this processor lacks"
    return None
