"""Estimates the cycles of executed basic blocks with llvm-mca, which models a core's pipelines but not its caches."""

import re
import subprocess

_FEATURES = "-mattr=+v8.6a,+dotprod,+i8mm,+fullfp16"
_MODELLED_SHARE = 0.998
"""The blocks that hold this share of the instructions are modelled. The rest count one cycle an instruction."""
_CALLS = re.compile(r"\s*(bl|blr|ret|svc|br)\b")
"""llvm-mca charges 100 cycles for a call."""
_REPEATS = 100


def disassembled(code):
    listing = " ".join(f"{byte:#x}" for byte in code)
    command = ["llvm-mc", "--disassemble", "-triple=aarch64", _FEATURES]
    lines = subprocess.run(command, input=listing, capture_output=True, text=True, check=True).stdout.splitlines()
    lines = [line for line in lines if line.strip() and not line.strip().startswith((".", "//"))]
    assert len(lines) == len(code) // 4, "llvm-mc does not know every instruction"
    return lines


def cycles(blocks, core):
    """The cycles that each block takes in all its runs, if it overlaps with its neighbours as it would with itself."""
    remaining, hot = _MODELLED_SHARE * sum(block.instructions for block in blocks), {}
    for block in sorted(blocks, key=lambda block: -block.instructions):
        if remaining > 0:
            hot[block.code] = None
        remaining -= block.instructions
    lines, regions = iter(disassembled(b"".join(hot))), []
    for code in hot:
        body = [next(lines) for _ in range(len(code) // 4)]
        regions += ["# LLVM-MCA-BEGIN", *("nop" if _CALLS.match(line) else line for line in body), "# LLVM-MCA-END"]
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={core}", _FEATURES, f"-iterations={_REPEATS}"]
    command += ["-all-views=false", "-summary-view", "-skip-unsupported-instructions=lack-sched"]
    done = subprocess.run(command, input="\n".join([*regions, ""]), capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"llvm-mca failed; it must be version 19 or later:\n{done.stderr[-1000:]}")
    totals = re.findall(r"Total Cycles:\s+(\d+)", done.stdout)
    each = {code: int(total) / _REPEATS for code, total in zip(hot, totals, strict=True)}
    return [block.runs * each.get(block.code, len(block.code) / 4) for block in blocks]
