"""The names of NEON's intrinsics on 32-bit Arm. Kernels are written with AArch64's, which take the same operands."""

import re

_NAMES = {
    "smull": "vmulls",
    "sqrdmulh": "vqrdmulh",
    "srshl": "vrshifts",
    "sqxtn": "vqmovns",
    "sqxtun": "vqmovnsu",
}


def with_armv7_intrinsics(source: str) -> str:
    return re.sub(r"@llvm\.aarch64\.neon\.(\w+)", lambda match: f"@llvm.arm.neon.{_NAMES[match[1]]}", source)
