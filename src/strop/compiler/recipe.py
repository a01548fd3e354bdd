"""What a session is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from strop.compiler.source import ModelFile
from strop.files import FilePath
from strop.ir.model import Model
from strop.plan.backend import Options
from strop.tuning.entries import Tuning


@dataclass(frozen=True)
class Recipe:
    """All that it takes to make a session again, on any machine. `tuning` is a file's content and its name.

    A new field needs a default, which the pickles of earlier releases then take.
    """

    source: Model | ModelFile
    backends: tuple[str, ...]
    options: Options
    shapes: Sequence[Sequence[int]] | Mapping[str, Sequence[int]] | None
    tuning: tuple[Tuning, str] | None
    cache: bool | FilePath
    plugins: FilePath | None
    signature: str | None = None
    memory_limit: int | None = None
    max_sizes: Mapping[str, int] | None = None
    state: Mapping[str, str] | None = None
