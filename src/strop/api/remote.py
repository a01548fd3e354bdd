"""A remote board: finds out what it is, compiles models for it, and profiles them there."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from strop.api.compile import compile_model
from strop.api.inputs import checked_shapes, implied_shapes
from strop.api.profile import profile
from strop.api.session import load
from strop.artifact.compiled import CompiledModel
from strop.backends.cpu.backend import CpuAcc
from strop.backends.cpu.target import TARGETS, named_target
from strop.compiler.placement import DEFAULT_BACKENDS
from strop.compiler.provider import Provider
from strop.compiler.recipe import Recipe
from strop.errors import Error, Unavailable
from strop.ir.types import Array
from strop.plan.backend import Options
from strop.profiling.report.peaks import measured_peak
from strop.profiling.report.profile import Profile
from strop.remote.link import Command, Link
from strop.remote.runner import Runner
from strop.runtime.cpu.host import host_platform, why_not_runnable
from strop.runtime.cpus import threads_to_use
from strop.runtime.watch import Watch


@dataclass(frozen=True)
class Board:
    """`options` are the user's, with the board's target, system, processor and threads."""

    runner: Runner
    options: Options

    def __str__(self) -> str:
        options = self.options
        return f"{options.processor} ({options.device}, {options.system}, threads {options.threads})"

    def compile(self, recipe: Recipe, inputs: Sequence[Array] | None = None) -> CompiledModel:
        """For just the shapes that will be measured, as a session on the board would."""
        model = Provider(recipe, Watch(), None).model
        if recipe.state:  # its sizes change from run to run
            inputs = None
        elif inputs is not None:
            recipe = replace(recipe, shapes=[array.shape for array in inputs])
        else:
            shapes = model.default_shapes if recipe.shapes is None else checked_shapes(model.inputs, recipe.shapes)
            recipe = replace(recipe, shapes=implied_shapes(model.inputs) if shapes is None else shapes)
        return compile_model(replace(recipe, options=self.options), self.options.device, self.options.system, inputs)


@contextmanager
def connected(command: Command, backends: Sequence[str], options: Options) -> Iterator[Board]:
    """The target is the best that the board has, unless `options` name another."""
    if others := [name for name in backends if name not in DEFAULT_BACKENDS]:
        raise Error(f"a remote board runs CpuAcc and CpuRef, not {others[0]}; name those, or work on the board itself")
    with closing(Link(command)) as link:
        board = link.call(host_platform)
        if board.architecture not in {target.architecture for target in TARGETS.values()}:
            raise Unavailable(f"the board's Python is for {board.architecture}; it must be for x86-64 or Arm")
        runnable = (
            name
            for name, target in TARGETS.items()
            if target.architecture == board.architecture and {*target.features} <= {*board.features}
        )
        plainest = "armv7" if board.architecture == "arm" else "portable"
        name = (options.device_among("cpu") or "").partition(":")[2] or next(runnable, plainest)
        if reason := link.call(why_not_runnable, named_target(f"cpu:{name}", board.system).platform):
            raise Unavailable(f"on the board, {reason}; choose another device")
        threads = link.call(threads_to_use, options.threads)
        yield Board(
            link, replace(options, threads=threads, device=f"cpu:{name}", system=board.system, processor=board.name)
        )


def profile_on_board(
    command: Command, recipe: Recipe, inputs: list[Array] | None, runs: int | None, peaks: bool, name: str
) -> Profile:
    with connected(command, recipe.backends, recipe.options) as board:
        compiled = board.compile(recipe, inputs)
        session = board.runner.keep(load, compiled, board.options.threads, memory_limit=recipe.memory_limit)
        result = board.runner.call(profile, session, inputs, runs=runs, peaks=False, name=name)
        if not peaks:
            return result
        peak = measured_peak(CpuAcc(board.options).machine, str(board.options.processor), board.runner)
        return replace(result, peaks={step.backend: peak for step in result.steps})
