"""Where a benchmark's sessions run: in this process, or from compiled files on a remote board."""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from strop.api.session import Session, load
from strop.artifact.compiled import CompiledModel
from strop.cli.source import recipe_of
from strop.files import writing
from strop.importers import ModelSource
from strop.remote.link import Command
from strop.remote.runner import HERE, Runner


class BenchMachine(NamedTuple):
    """`opener` takes a model and the keywords of `Session`. It gives a function that makes such a session there."""

    runner: Runner
    opener: Callable[[ModelSource, Mapping[str, Any]], Callable[[], Session]]


class Staging:
    """Compiled files in a board's temporary folder, for new processes there to load. They go with this object."""

    def __init__(self) -> None:
        self._folder, self._numbers = tempfile.TemporaryDirectory(prefix="strop-"), itertools.count()

    def write(self, compiled: CompiledModel) -> str:
        """Gives the file's path."""
        path = Path(self._folder.name, f"{next(self._numbers)}.strop")
        with writing(path, "the compiled file", durable=False) as stream:
            compiled.write(stream)
        return str(path)


@contextmanager
def open_machine(first: ModelSource, keywords: Mapping[str, Any], remote: Command | None) -> Iterator[BenchMachine]:
    """Every session there has the backends, the device and the threads of one of `first` with these `keywords`."""
    if remote is None:
        yield BenchMachine(HERE, lambda model, keywords: partial(Session, model, **keywords))
        return
    from strop.api.remote import connected

    wanted = recipe_of(first, keywords)
    with connected(remote, wanted.backends, wanted.options) as board:
        staging = board.runner.keep(Staging)

        def opener(model: ModelSource, keywords: Mapping[str, Any]) -> Callable[[], Session]:
            path = staging.write(board.compile(recipe := recipe_of(model, keywords)))
            return partial(load, path, board.options.threads, memory_limit=recipe.memory_limit)

        yield BenchMachine(board.runner, opener)
