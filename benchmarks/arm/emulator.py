"""Runs an AArch64 Python under QEMU as one of a few cores, and returns the basic blocks that it executed."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
_ARMV8 = "fp asimd evtstrm crc32 cpuid"
_ARMV8_2 = f"{_ARMV8} atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"


class Core(NamedTuple):
    """`emulated` is QEMU's name for a core with its instructions; `part` and `features` are as in /proc/cpuinfo."""

    emulated: str
    part: int
    features: str


# By the names that LLVM and Strop share. The Neoverse N1 stands in for the Cortex-A76, from which it was derived.
CORES = {
    "cortex-a53": Core("cortex-a53", 0xD03, _ARMV8),
    "cortex-a55": Core("neoverse-n1", 0xD05, _ARMV8_2),
    "cortex-a72": Core("cortex-a72", 0xD08, _ARMV8),
    "neoverse-n1": Core("neoverse-n1", 0xD0C, _ARMV8_2),
    "neoverse-n2": Core("max,sve=off,sme=off,pauth=off", 0xD49, f"{_ARMV8_2} i8mm"),
}


class Block(NamedTuple):
    runs: int
    address: int
    code: bytes

    @property
    def instructions(self):
        return self.runs * len(self.code) // 4


def traces(core, arguments, path=()):
    """The blocks of each stretch that the guest marks with `guest.counted`. `path` is added to its module path."""
    if not os.environ.get("STROP_AARCH64"):
        raise SystemExit("install qemu-user, run .ci/aarch64 FOLDER and set STROP_AARCH64=FOLDER")
    system = Path(os.environ["STROP_AARCH64"]).resolve()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plugin, counts, root = folder / "count_blocks.so", folder / "counts", folder / "root"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", HERE / "count_blocks.c", "-o", plugin], check=True)
        _describe(CORES[core], root, system / "root")
        command = ["qemu-aarch64", "-cpu", CORES[core].emulated, "-L", root, "-plugin", f"{plugin},out={counts}"]
        environment = {"PYTHONPATH": os.pathsep.join(map(str, (system / "site", *path))), "OPENBLAS_NUM_THREADS": "1"}
        command += [system / "root/usr/bin/python3.11", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(f"the emulated run failed:\n{done.stderr}")
        stretches = [map(str.split, part.splitlines()) for part in counts.read_text().split("\n\n")[:-1]]
    return [[Block(int(runs), int(at), bytes.fromhex(code)) for runs, at, code in lines] for lines in stretches]


def _describe(core, root, libraries):
    """QEMU looks for each file under `root` first. XNNPACK chooses its kernels by what these ones say."""
    processors = root / "sys/devices/system/cpu"
    processors.mkdir(parents=True)
    for name in ("possible", "present", "online", "kernel_max"):
        (processors / name).write_text("0\n")
    fields = {"processor": 0, "Features": core.features, "CPU implementer": "0x41", "CPU architecture": 8}
    fields |= {"CPU variant": "0x1", "CPU part": hex(core.part), "CPU revision": 0}
    (root / "proc").mkdir()
    (root / "proc/cpuinfo").write_text("".join(f"{name}\t: {value}\n" for name, value in fields.items()) + "\n")
    for entry in libraries.iterdir():
        (root / entry.name).symlink_to(entry)
