"""The processor that code is generated for: found at run time, or forced with `device="cpu:NAME"`."""

import platform
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from strop.artifact.native import Platform
from strop.errors import Error, Unavailable
from strop.ir.types import F16, I32, I64, DType
from strop.runtime.cpu.host import HOST_SYSTEM, host_architecture, host_features

L1_BYTES, L2_BYTES = 32 * 1024, 512 * 1024
"""What defaults assume that a core has for itself. Tuning finds what it really has."""

SYSTEMS = ("linux", "windows", "macos")


@dataclass(frozen=True)
class Target:
    """An instruction set to generate code for.

    `lanes` is the number of 32-bit elements in a vector register; `dot` names an entry of `dot.DOTS`.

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
        return (
            "armv7-unknown-linux-gnueabihf" if self.architecture == "arm" else f"{self.architecture}-unknown-linux-gnu"
        )

    @property
    def word(self) -> DType:
        """The integer that is as wide as an address."""
        return I32 if self.architecture == "arm" else I64

    @property
    def platform(self) -> Platform:
        return Platform(self.name, self.architecture, self.system, self.features)

    @property
    def baseline(self) -> "Target":
        """What every processor of this architecture can run."""
        return Target("portable", self.architecture, (), 4, 16, "widening", system=self.system)

    @property
    def with_float16(self) -> "Target":
        """The same, for a kernel that computes in half precision."""
        return replace(self, features=(*self.features, "fullfp16"))

    def lanes_of(self, dtype: DType) -> int:
        """The elements that one instruction computes. Small integers are computed in 32 bits."""
        return 2 * self.lanes if dtype == F16 else self.lanes

    @property
    def widens_float16(self) -> bool:
        """Whether one instruction turns float16 into float32."""
        return self.architecture == "aarch64" or "f16c" in self.features

    @property
    def has_rounding(self) -> bool:
        """Whether one instruction rounds a float to a whole number. ARMv7 and the oldest x86-64 have none."""
        return self.architecture == "aarch64" or "avx2" in self.features

    @property
    def calling_convention(self) -> str:
        return "win64cc" if (self.system, self.architecture) == ("windows", "x86_64") else "ccc"


_AVX2 = ("avx2", "fma", "bmi2", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_BESIDE_VNNI = ("avx512vbmi", "avx512bf16", "amx-tile", "amx-int8", "amx-bf16")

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
        Target("neon", "aarch64", ("neon",), 4, 32, "paired"),
        Target("armv7", "arm", ("neon",), 4, 16, "paired"),
    )
}

ARM_CORES = {
    **dict.fromkeys(("cortex-a5", "cortex-a7", "cortex-a8", "cortex-a9", "cortex-a15", "cortex-a17"), "armv7"),
    **dict.fromkeys(("cortex-a35", "cortex-a53", "cortex-a57", "cortex-a72", "cortex-a73"), "neon"),
    **dict.fromkeys(("cortex-a55", "cortex-a75", "cortex-a76", "cortex-a77", "cortex-a78", "cortex-a78ae"), "dotprod"),
    **dict.fromkeys(("cortex-x1", "neoverse-n1", "apple-m1"), "dotprod"),
    **dict.fromkeys(("cortex-a510", "cortex-a520", "cortex-a710", "cortex-a715", "cortex-a720", "cortex-x2"), "i8mm"),
    **dict.fromkeys(("cortex-x3", "cortex-x4", "neoverse-n2", "neoverse-v1", "neoverse-v2", "apple-m2"), "i8mm"),
}
"""The target of each core that may be named in a target's place. Instructions are then ordered for that core."""


def core_target(core: str) -> Target:
    return replace(TARGETS[ARM_CORES[core]], cpu=core)


def runnable_targets() -> dict[str, Target]:
    """The targets that this machine can run, the best first."""
    architecture = host_architecture()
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
    if ARM_CORES.get(name) in targets:
        return core_target(name)
    if name not in targets:
        raise Unavailable(f"this processor cannot run the target {name!r}; choose from cpu:{', cpu:'.join(targets)}")
    if name == "portable":
        return targets[name]
    extra = tuple(feature for feature in _BESIDE_VNNI if name == "avx512vnni" and feature in host_features())
    return replace(targets[name], features=targets[name].features + extra, cpu=llvm.get_host_cpu_name())


def named_target(device: str | None, system: str | None) -> Target:
    """The target for any machine that has what `device` names. With no name, it is this processor's."""
    if system is not None and system not in SYSTEMS:
        raise Error(f"unknown system {system!r}; choose from {', '.join(SYSTEMS)}")
    name = (device or "").partition(":")[2]
    if name not in (*TARGETS, *ARM_CORES, "portable", ""):
        choices = f"cpu:{', cpu:'.join(TARGETS)}, cpu:portable, or an Arm core: cpu:{', cpu:'.join(ARM_CORES)}"
        raise Error(f"unknown target {name!r}; choose from {choices}")
    target = core_target(name) if name in ARM_CORES else TARGETS.get(name) or select_target(device)
    if target.architecture == "arm" and system not in (None, "linux"):
        raise Error(f"cpu:{name} is 32-bit Arm, for which there is no code on {system}; choose the system linux")
    return replace(target, system=system or HOST_SYSTEM)


def has_float16(device: str | None, system: str | None) -> bool:
    """Whether the processor has half-precision arithmetic. A `system` says that it may be another machine's.

    Every Arm core with dot products has it too.
    """
    is_named = bool((device or "").partition(":")[2])
    if not (is_named and system) and "fullfp16" not in host_features():
        return False
    return not is_named or "dotprod" in named_target(device, system).features


def preference_of(device: str) -> tuple[bool, int]:
    """Sorts the devices of one architecture from the best to the plainest."""
    target = named_target(device, None)
    return target.name == "portable", -(target.lanes + 8 * len(target.features))


def processor_name() -> str:
    return f"{platform.machine()} {llvm.get_host_cpu_name()}"
