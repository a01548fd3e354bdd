"""`strop inspect`: lists a model's inputs, outputs, metadata and operators, and the backend of each step."""

import argparse
import functools
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from strop.api.inputs import implied_shapes
from strop.api.session import Session
from strop.artifact.step import Step
from strop.cli.attention import attention_lines
from strop.cli.inputs import add_input_arguments, read_input_sets, shaped_inputs, with_random_inputs
from strop.cli.models import add_model_arguments, open_model, reads_whole_file
from strop.cli.options import add_memory_argument, add_session_arguments, backend_list, session_keywords
from strop.cli.sizes import compiled_size_lines, model_size_lines
from strop.cli.source import add_compiled_argument, compiled_interface, open_compiled_file
from strop.cli.table import table
from strop.cli.terminal import say
from strop.compiler.binding import bound_region
from strop.compiler.counts import SplitAtCounts
from strop.errors import Error, Unavailable
from strop.ir.graph import Graph, layers_of
from strop.ir.model import Model
from strop.ir.size import is_open
from strop.ir.spelling import spelt
from strop.ir.types import DATA_DEPENDENT, Array, Shape, TensorInfo
from strop.ops.interpreter import evaluate
from strop.profiling.report.costs import costliest_layer
from strop.profiling.text import short_name, shortened
from strop.runtime.files import best_build, gpus_of, why_not_here

_WIDEST_CELL = 90


class _Bound(NamedTuple):
    """The MACs of the model's own operators, before any rewriting, the shapes of its outputs, and its regions."""

    macs: Counter[str]
    shapes: list[Shape]
    graphs: list[Graph]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With -c, it also lists the steps on those backends, and the reason for each fallback."
    model = parser.add_mutually_exclusive_group(required=True)
    model.add_argument("model", nargs="?", metavar="MODEL", help="a .tflite, .onnx or .armnn file")
    add_compiled_argument(model)
    parser.add_argument("--tuning-path", metavar="FILE", help="list the steps as this tuning file makes them")
    add_model_arguments(parser)
    add_session_arguments(parser)
    add_memory_argument(parser)
    add_input_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.compiled:
        say(*_compiled(arguments))
        return 0
    model = open_model(arguments.model, arguments)
    infos = shaped_inputs(arguments, model.inputs)
    given = read_input_sets(arguments, infos, model)
    with_steps = arguments.compute or arguments.tuning_path
    try:
        model.check()
        if not given and not with_steps and (missing := _why_unbound(model, infos)):
            say(*_description(model, infos, None), f"MACs are not counted: {missing}")
            say(*_sizes(arguments, model, None))
            return 0
        bind = functools.partial(_bound, model)
        arrays, bound = (given[0], bind(given[0])) if given else with_random_inputs(infos, bind)
    except Error:
        say(*_description(model, infos, None))
        raise
    say(*_description(model, infos, bound))
    say(*_sizes(arguments, model, arrays))
    if with_steps:
        keywords: dict[str, Any] = session_keywords(arguments) | {"shapes": [array.shape for array in arrays]}
        source = arguments.model if reads_whole_file(arguments) else model
        with Session(source, tuning=arguments.tuning_path, **keywords) as session:
            if model.static_inputs or bound_region(SplitAtCounts(model), arrays + list(model.state)).rest:
                session.run(arrays)
            say(*_steps(session.steps), *([str(session.tuning)] if session.tuning else []))
    return 0


def _compiled(arguments: argparse.Namespace) -> list[str]:
    """A file for another machine is shown too. The steps are those of the target that would run here, or the first."""
    compiled = open_compiled_file(arguments)
    model, build = compiled_interface(compiled), compiled.builds[0]
    with suppress(Unavailable):
        build = best_build(compiled.builds)
    targets = []
    for each in compiled.builds:
        platform, refusal = each.platform, why_not_here(each)
        names = [*gpus_of(each), *([f"cpu:{platform.name}"] if platform else [])]
        system = f"{platform.architecture} {platform.system}" if platform else "any system"
        verdict = "cannot run here" if refusal else "runs here" if each is build else ""
        targets.append((", ".join(names) or "any processor", system, verdict))
    regions = [build.regions[0]]
    while regions[-1].successors:
        regions.append(regions[-1].successors[0])
    steps = [step for region in regions for step in region.program.description.get().steps]
    fed_back = [f"Fed back: {output} to {name}" for name, output in (compiled.state or {}).items()]
    return [
        "Targets:",
        *table(targets, "<<<"),
        *_description(model, model.inputs, None),
        *fed_back,
        *compiled_size_lines(build.regions),
        *_steps(steps),
    ]


def _sizes(arguments: argparse.Namespace, model: Model, arrays: list[Array] | None) -> list[str]:
    """Without -c, only what the model's own layers need is found, since no kernel is compiled."""
    from strop.compiler.ahead import fitting_shapes
    from strop.compiler.placement import AUTO, backend_names, checked_options, create_backends

    if all(info.is_fixed for info in model.inputs) or (arrays is None and model.static_inputs):
        return []
    names = backend_names(backend_list(arguments.compute or ["CpuRef"]))
    options = checked_options(arguments.number_of_threads, arguments.device, False, arguments.enable_fast_math)
    backends = create_backends(
        backend_names(None) if names == AUTO else names, options, arguments.dynamic_backends_path
    )
    lines = functools.partial(model_size_lines, model, backends=backends)
    try:
        if arrays is not None:
            return lines(arrays)
        pairs = zip(model.inputs, fitting_shapes(model, {}), strict=True)
        return with_random_inputs([replace(info, shape=shape) for info, shape in pairs], lines)[1]
    except Error as error:
        return [f"Sizes are not known: {error}"]


def _description(model: Model, inputs: Sequence[TensorInfo], bound: _Bound | None) -> list[str]:
    """Files often leave out their outputs' shapes, which then look like scalars."""
    outputs = list(model.outputs)
    if bound:
        known = all(info.is_fixed for info in inputs)
        pairs = zip(outputs, bound.shapes, strict=False)
        outputs = [
            replace(info, shape=shape) if known and DATA_DEPENDENT not in shape else info for info, shape in pairs
        ]
    tensors = ["Inputs:", *_tensors(inputs), "Outputs:", *_tensors(outputs)]
    attention = attention_lines(bound.graphs) if bound else []
    return [*tensors, *_extras(model), *_operators(model, bound.macs if bound else None), *attention]


def _tensors(infos: Sequence[TensorInfo]) -> list[str]:
    return table(((info.name, spelt(info.shape), info.dtype, _quantization(info)) for info in infos), "<<<<")


def _quantization(info: TensorInfo) -> str:
    if (q := info.quantization) is None or info.dtype.kind == "f":
        return ""
    if len(q.scales) > 1:
        return f"{len(q.scales)} scales along axis {q.axis}"
    return f"scale {q.scale:g}, zero point {q.zero_point}"


def _extras(model: Model) -> list[str]:
    metadata = model.metadata
    facts = [(key, shortened(" ".join(text.split()), _WIDEST_CELL)) for key, text in metadata.items()]
    facts += [(f"labels of {name}", str(len(names))) for name, names in metadata.labels.items()]
    for name, (mean, std) in metadata.normalization.items():
        facts.append((f"normalisation of {name}", f"mean {list(mean)}, std {list(std)}"))
    lines = ["Metadata:", *table(facts, "<<")] if facts else []
    lines += [f"Signatures: {', '.join(model.signatures)}"] if model.signatures else []
    return lines + [f"State: {len(model.state)} tensor(s) kept from run to run"] * bool(model.state)


def _why_unbound(model: Model, infos: Sequence[TensorInfo]) -> str:
    try:
        implied_shapes(infos)
    except Error as error:
        return str(error)
    return (
        f"the values of {infos[model.static_inputs[0]].name!r} decide shapes; give them with -d"
        if model.static_inputs
        else ""
    )


def _bound(model: Model, inputs: list[Array]) -> _Bound:
    """It runs only as much as it takes to know every shape."""
    macs: Counter[str] = Counter()
    arrays, graphs = inputs + list(model.state), []
    while True:
        region = bound_region(model, arrays)
        graphs.append(region.graph)
        for node in region.graph.nodes:
            macs[node.layers[0].operator if node.layers else node.op.name] += node.macs
        if region.rest is None:
            return _Bound(macs, [value.shape for value in region.graph.outputs], graphs)
        model, arrays = region.rest, list(evaluate(region.graph, arrays))


def _operators(model: Model, macs: Counter[str] | None) -> list[str]:
    counts, found = Counter(layer.operator for layer in model.layers), macs or Counter()
    names = sorted({*counts, *+found}, key=lambda name: (-found[name], -counts[name], name))
    rows = [(name, counts[name], f"{found[name]:,}" if found[name] else "") for name in names]
    header, total = ("", "count", "MACs"), ("total", counts.total(), f"{found.total():,}")
    columns = 2 if macs is None else 3
    return ["Operators:", *table((row[:columns] for row in (header, *rows, total)), "<>>"[:columns])]


def _steps(steps: Sequence[Step]) -> list[str]:
    rows = [
        (
            number,
            step.backend,
            step.kernel + " (tuned)" * step.tuned,
            " ".join(spelt(value.shape) for value in step.graph.outputs),
            "" if step.macs == 0 else step.macs if is_open(step.macs) else f"{step.macs:,}",
            _layers(step),
        )
        for number, step in enumerate(steps, 1)
    ]
    header, *lines = table([("", "backend", "kernel", "output", "MACs", "layers"), *rows], "><<<><")
    shares = Counter(step.backend for step in steps)
    listing = [f"Steps: {', '.join(f'{count} on {backend}' for backend, count in shares.items()) or 'none'}", header]
    for step, line in zip(steps, lines, strict=True):
        listing += [line, *(f"        not on {reason}" for reason in step.reasons)]
    return listing


def _layers(step: Step) -> str:
    """The step's operators, and a short name for its costliest layer."""
    operators = "+".join(layer.operator for layer in layers_of(step.nodes))
    return f"{shortened(operators, _WIDEST_CELL)} {short_name(main.name)}" if (main := costliest_layer(step)) else ""
