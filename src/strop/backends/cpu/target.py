"""The processor that code is generated for: found at run time, or forced with `device="cpu:NAME"`."""

import ctypes
import functools
import platform
import sys
from dataclasses import dataclass, replace

import llvmlite.binding as llvm
from numpy._core._multiarray_umath import __cpu_features__

from strop.errors import Unavailable

L1_BYTES, L2_BYTES = 32 * 1024, 512 * 1024
"""What defaults assume that a core has for itself. Tuning finds what it really has."""

SYSTEMS = ("linux", "windows", "macos")
HOST_SYSTEM = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")


@dataclass(frozen=True)
class Target:
    """`lanes` is the number of 32-bit elements in a vector register; `dot` names an entry of `dot.DOTS`.

    Code uses no instruction outside `features`. `cpu` only guides how it is scheduled.
    """

    name: str
    architecture: str
    features: tuple[str, ...]
    lanes: int
    registers: int
    dot: str
    cpu: str = "generic"
    system: str = HOST_SYSTEM

    @property
    def triple(self) -> str:
        """Code imports nothing and is linked by Strop, so the system matters only to the calling convention."""
        return f"{self.architecture}-unknown-linux-gnu"

    @property
    def has_rounding(self) -> bool:
        """Whether one instruction rounds a float to a whole number. The oldest x86-64 processors have none."""
        return self.architecture != "x86_64" or bool(self.features)

    @property
    def calling_convention(self) -> str:
        return "win64cc" if (self.system, self.architecture) == ("windows", "x86_64") else "ccc"


_AVX2 = ("avx2", "fma", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_BESIDE_VNNI = ("avx512vbmi", "avx512bf16")

# For each architecture, the best comes first.
TARGETS = {
    target.name: target
    for target in (
        Target("avx512vnni", "x86_64", (*_AVX512, "avx512vnni"), 16, 32, "vpdpbusd"),
        Target("avx512", "x86_64", _AVX512, 16, 32, "pmaddwd"),
        Target("avxvnni", "x86_64", (*_AVX2, "avxvnni"), 8, 16, "vpdpbusd"),
        Target("avx2", "x86_64", _AVX2, 8, 16, "pmaddwd"),
        Target("i8mm", "aarch64", ("neon", "dotprod", "i8mm"), 4, 32, "smmla"),
        Target("dotprod", "aarch64", ("neon", "dotprod"), 4, 32, "sdot"),
        Target("neon", "aarch64", ("neon",), 4, 32, "widening"),
    )
}


def _host_architecture() -> str:
    name = str(llvm.get_process_triple()).partition("-")[0]
    return "aarch64" if name == "arm64" else name


@functools.cache
def host_features() -> frozenset[str]:
    """The features that the processor and the operating system offer, by LLVM's names."""
    if _host_architecture() == "x86_64":
        return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    if _host_architecture() != "aarch64":
        return frozenset()
    # LLVM reads /proc/cpuinfo, which emulators and some containers get wrong, so ask the kernel and NumPy instead.
    found = {"neon": True, "dotprod": bool(__cpu_features__.get("ASIMDDP"))}
    system = ctypes.CDLL(None) if sys.platform in ("linux", "darwin") else None
    if system and sys.platform == "linux":
        hwcap, hwcap2 = 16, 26
        found["dotprod"] |= bool(system.getauxval(hwcap) >> 20 & 1)
        found["i8mm"] = bool(system.getauxval(hwcap2) >> 13 & 1)
    elif system:
        answer, size = ctypes.c_int(0), ctypes.c_size_t(4)
        system.sysctlbyname(b"hw.optional.arm.FEAT_I8MM", ctypes.byref(answer), ctypes.byref(size), None, 0)
        found["i8mm"] = bool(answer.value)
    return frozenset(name for name, present in found.items() if present)


def runnable_targets() -> dict[str, Target]:
    """The targets that this machine can run, the best first."""
    architecture = _host_architecture()
    if architecture not in ("x86_64", "aarch64"):
        raise Unavailable(f"it generates code for x86-64 and AArch64, and this processor is {architecture}")
    found = {
        name: target
        for name, target in TARGETS.items()
        if target.architecture == architecture and host_features().issuperset(target.features)
    }
    return {**found, "portable": Target("portable", architecture, (), 4, 16, "widening")}


def select_target(device: str | None) -> Target:
    """The target that `device` ("cpu" or "cpu:NAME") asks for; by default the best."""
    targets = runnable_targets()
    name = (device or "").partition(":")[2] or next(iter(targets))
    if name not in targets:
        raise Unavailable(f"this processor cannot run the target {name!r}; choose from cpu:{', cpu:'.join(targets)}")
    if name == "portable":
        return targets[name]
    extra = tuple(feature for feature in _BESIDE_VNNI if name == "avx512vnni" and feature in host_features())
    return replace(targets[name], features=targets[name].features + extra, cpu=llvm.get_host_cpu_name())


def processor_name() -> str:
    return f"{platform.machine()} {llvm.get_host_cpu_name()}"
