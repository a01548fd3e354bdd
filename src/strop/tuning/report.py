"""What tuning tells its caller, while it works and afterwards."""

from dataclasses import dataclass
from typing import NamedTuple


class Progress(NamedTuple):
    """The state of a tuning in progress, as the `progress` callback gets it.

    `done` runs from 0 to 1. `speedup` is the model's over untuned, counting finalists not yet confirmed.
    """

    done: float
    speedup: float
    activity: str


class Placement(NamedTuple):
    """A model's time on one backend, transfers included. `threads` is CpuAcc's."""

    backend: str
    device: str
    threads: int
    seconds: float

    def __str__(self) -> str:
        if self.backend != "CpuAcc":
            return f"{self.backend} on {self.device}"
        return f"{self.backend} with {self.threads} thread{'s' * (self.threads > 1)}"


@dataclass
class Report:
    """The result of `strop.tune`.

    `kernels` counts the model's distinct tunable problems, and `improved` those that now beat their default.

    `candidates` were tried by this call, and `discarded` of them were refused by the device or gave another output.
    `finished` is false if the budget ended first. `placements`, for backends="auto", has the one to be used first.
    `board` describes the remote board, if one was measured.
    """

    path: str
    level: str
    seconds: float = 0
    kernels: int = 0
    improved: int = 0
    candidates: int = 0
    discarded: int = 0
    speedup: float = 1
    finished: bool = False
    placements: tuple[Placement, ...] = ()
    board: str = ""

    def lines(self) -> list[str]:
        gain = (
            f"{self.improved} of {self.kernels} kernels beat their default; the model runs {self.speedup:.2f}x as fast"
        )
        if self.candidates or not self.finished:
            discarded = f" ({self.discarded} discarded)" if self.discarded else ""
            lines = [f"Tuned at level {self.level} in {self.seconds:.1f} s: {self.candidates} candidates{discarded}"]
        else:
            lines = [f"Nothing to search at level {self.level}"]
        if self.board:
            lines.insert(0, f"Measured on the board: {self.board}")
        if self.kernels:
            lines.append(gain)
        elif self.finished:
            lines.append("These backends have no tunable kernel in this model")
        if not self.finished:
            lines.append("The budget ended first; the same command resumes from here")
        lines += [f"{placement}: {placement.seconds * 1e3:.3f} ms" for placement in self.placements]
        if self.placements:
            best = self.placements[0]
            lines.append(f"auto chooses {best}")
            for other in self.placements:
                if (best.backend, other.backend) == ("CpuAcc", "GpuAcc"):
                    factor = other.seconds / best.seconds
                    lines.append(f"The GPU is slower than the CPU here: {factor:.2f}x the time, transfers included")
        return lines

    def __str__(self) -> str:
        return "\n".join(self.lines())
