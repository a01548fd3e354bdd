"""`strop inspect`: lists a model's inputs, outputs, metadata and operators, and the backend of each step."""

import argparse
import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from strop.api.inputs import implied_shapes
from strop.api.session import Session
from strop.artifact.step import Step
from strop.cli.attention import attention_lines
from strop.cli.inputs import add_input_arguments, read_input_sets, shaped_inputs, with_random_inputs
from strop.cli.models import add_model_arguments, open_model
from strop.cli.options import add_session_arguments, session_keywords
from strop.cli.table import table
from strop.cli.terminal import say
from strop.compiler.binding import bound_region
from strop.errors import Error
from strop.ir.graph import Graph, layers_of
from strop.ir.model import Model
from strop.ir.spelling import spelt
from strop.ir.types import DATA_DEPENDENT, Array, Shape, TensorInfo
from strop.ops.interpreter import evaluate
from strop.profiling.report.costs import costliest_layer
from strop.profiling.text import short_name, shortened

_WIDEST_CELL = 90


class _Bound(NamedTuple):
    """The MACs of the model's own operators, before any rewriting, the shapes of its outputs, and its regions."""

    macs: Counter[str]
    shapes: list[Shape]
    graphs: list[Graph]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With -c, it also lists the steps on those backends, and the reason for each fallback."
    parser.add_argument("model", metavar="MODEL", help="a .tflite, .onnx or .armnn file")
    parser.add_argument("--tuning-path", metavar="FILE", help="list the steps as this tuning file makes them")
    add_model_arguments(parser)
    add_session_arguments(parser)
    add_input_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    model = open_model(arguments.model, arguments)
    infos = shaped_inputs(arguments, model.inputs)
    given = read_input_sets(arguments, infos, model)
    with_steps = arguments.compute or arguments.tuning_path
    try:
        model.check()
        if not given and not with_steps and (missing := _why_unbound(model, infos)):
            say(*_description(model, infos, None), f"MACs are not counted: {missing}")
            return 0
        bind = functools.partial(_bound, model)
        arrays, bound = (given[0], bind(given[0])) if given else with_random_inputs(infos, bind)
    except Error:
        say(*_description(model, infos, None))
        raise
    say(*_description(model, infos, bound))
    if with_steps:
        keywords: dict[str, Any] = session_keywords(arguments) | {"shapes": [array.shape for array in arrays]}
        with Session(model, tuning=arguments.tuning_path, **keywords) as session:
            if model.deciding or bound_region(model, arrays + list(model.state)).rest:
                session.run(arrays)
            say(*_steps(session.steps), *([str(session.tuning)] if session.tuning else []))
    return 0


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
    return f"the values of {infos[model.deciding[0]].name!r} decide shapes; give them with -d" if model.deciding else ""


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
            f"{step.macs:,}" if step.macs else "",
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
