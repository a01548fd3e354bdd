"""What a command runs: a model file, or with --compiled a compiled file."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from strop.api.opening import checked_compiled, no_model, recipe_for
from strop.api.session import Session, load
from strop.artifact.compiled import CompiledModel
from strop.cli.models import open_model, reads_whole_file
from strop.errors import Error
from strop.importers import ModelSource, model_data
from strop.ir.model import Model
from strop.ir.size import is_open
from strop.ir.types import DATA_DEPENDENT, TensorInfo, TensorType
from strop.runtime.model import StoredModel
from strop.runtime.watch import Watch

if TYPE_CHECKING:
    from strop.compiler.recipe import Recipe

_NEED_THE_MODEL = {
    "compute": "-c",
    "device": "--device",
    "dynamic_backends_path": "-b",
    "fp16_turbo_mode": "--fp16-turbo-mode",
    "enable_fast_math": "--enable-fast-math",
    "subgraph_number": "-x",
    "signature": "--signature",
    "parse_unsupported": "--parse-unsupported",
    "tuning_path": "--tuning-path",
    "tuning_budget": "--tuning-budget",
    "cached_network_filepath": "--cached-network-filepath",
    "compare_output_with_backend": "-B",
    "compare_with_tflite": "-A",
    "print_intermediate_layers": "-p",
    "print_intermediate_layers_to_file": "-F",
    "serialize_to_armnn": "--serialize-to-armnn",
}


class Source(NamedTuple):
    """`model` describes the inputs and outputs. `given` is what `Session` is given, or the compiled file's content."""

    model: Model
    given: ModelSource | CompiledModel

    def session(self, backends: str | Sequence[str] | None = None, **keywords: Any) -> Session:
        """Takes the keywords of `Session`."""
        if isinstance(self.given, CompiledModel):
            return load(self.given, keywords.get("threads"), memory_limit=keywords.get("memory_limit"))
        return Session(self.given, backends, **keywords)


def add_compiled_argument(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--compiled", metavar="FILE", help="in place of a model, a file that 'strop compile' wrote")


def open_source(path: str, args: argparse.Namespace) -> Source:
    """A model file is not parsed if the cache knows it."""
    if args.compiled:
        compiled = open_compiled_file(args)
        return Source(compiled_interface(compiled), compiled)
    if not reads_whole_file(args):
        return Source(parsed := open_model(path, args), parsed)
    from strop.compiler.provider import Provider
    from strop.compiler.source import ModelFile

    file = cast(ModelSource, ModelFile(*model_data(path)))
    recipe = replace(recipe_of(file, {}), cache=not getattr(args, "cached_network_filepath", None))
    return Source(Provider(recipe, Watch(), None).model, file)


def recipe_of(model: ModelSource, keywords: Mapping[str, Any]) -> "Recipe":
    """What `Session` would make of the keywords that the command line can give."""
    get = keywords.get
    options = get("threads"), get("device"), get("fp16", False), get("fast_math", False)
    named = get("shapes"), get("tuning"), True, get("plugins"), None, get("memory_limit")
    return recipe_for(model, get("backends"), options, *named, None, None)


def open_compiled_file(args: argparse.Namespace) -> CompiledModel:
    """The file that --compiled names. A flag that it cannot follow is refused."""
    for name, flag in _NEED_THE_MODEL.items():
        if getattr(args, name, None):
            raise Error(f"{flag} needs the model itself, not a compiled file; drop it, or give the model")
    return checked_compiled(args.compiled)


def compiled_interface(compiled: CompiledModel) -> Model:
    """The model with the shapes that it was compiled for, and without the inputs and outputs that are fed back."""
    data, region, state = compiled.model, compiled.builds[0].regions[-1], compiled.state or {}
    assert data is not None
    results = region.program.output_types if region.is_last else ()
    inputs, outputs = _shaped(data.inputs, region.signature.types), _shaped(data.outputs, results)
    inputs = tuple(info for info in inputs if info.name not in state)
    outputs = tuple(info for info in outputs if info.name not in state.values())
    return StoredModel(replace(data, inputs=inputs, outputs=outputs), no_model)


def _shaped(infos: tuple[TensorInfo, ...], types: Sequence[TensorType]) -> tuple[TensorInfo, ...]:
    def spelt(size: int) -> int | str:
        return "?" if size == DATA_DEPENDENT else str(size) if is_open(size) else size

    shaped = (replace(info, shape=tuple(map(spelt, type_.shape))) for info, type_ in zip(infos, types, strict=False))
    return tuple(shaped) or infos
