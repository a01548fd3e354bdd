"""Turns timed runs into a profile."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from strop.artifact.step import Step
from strop.ir.graph import Layer, Node, Value, layers_of
from strop.ops.base import Formula, Reduction
from strop.profiling.report.profile import Peak, Profile, Run, StepCost
from strop.runtime.records import Inference

TRACED_RUNS = 10
_MAIN_OPERATORS = re.compile("conv(?!ert)|matmul|gemm|fully|attention|lstm|gru|rnn|svdf|pool|softmax", re.IGNORECASE)


def summarise(
    model: str,
    backends: Sequence[str],
    threads: int,
    steps: Sequence[Step],
    inferences: Sequence[Inference],
    peaks: Mapping[str, Peak],
) -> Profile:
    """The profile of `inferences`, each of which ran `steps`."""
    runs = [_run(inference, inferences[0].start) for inference in inferences]
    totals = np.array([run.seconds for run in runs])
    durations = np.array([[end - start for start, end in run.spans] for run in runs])
    # Medians do not add up: a pause of the machine falls on another step in each run. They are scaled until they do.
    medians, outside = np.median(durations, axis=0), max(float(np.median(totals - durations.sum(axis=1))), 0.0)
    scale = float(np.median(totals) / (medians.sum() + outside or 1))
    typical = int(np.argsort(totals)[len(runs) // 2])
    first = max(min(typical, len(runs) - TRACED_RUNS), 0)
    return Profile(
        model=model,
        backends=tuple(backends),
        threads=threads,
        runs=len(runs),
        seconds=float(np.median(totals)),
        fastest_seconds=float(totals.min()),
        p90_seconds=float(np.percentile(totals, 90)),
        outside_seconds=outside * scale,
        steps=tuple(map(_cost, steps, (medians * scale).tolist())),
        peaks=peaks,
        traced=tuple(runs[first : first + TRACED_RUNS]),
    )


def _run(inference: Inference, origin: int) -> Run:
    spans = (
        ((run.start - inference.start + start) / 1e9, (run.start - inference.start + end) / 1e9)
        for run in inference.programs
        for start, end in run.spans
    )
    return Run((inference.start - origin) / 1e9, (inference.end - inference.start) / 1e9, tuple(spans))


def costliest_layer(step: Step) -> Layer | None:
    """The layer with the most multiply-accumulates, or else the one that reads the most elements.

    A node also stands for the layers that were folded into it, such as padding or a batch normalisation.
    """

    def cost(pair: tuple[Node, Layer]) -> tuple[int, bool, bool, int]:
        node, layer = pair
        is_main = bool(_MAIN_OPERATORS.search(layer.operator))
        return node.macs, is_main, isinstance(node.op, Reduction), sum(value.type.size for value in node.inputs)

    pairs = [(node, layer) for node in step.nodes for layer in node.layers]
    return max(pairs, key=cost)[1] if pairs else None


def _cost(step: Step, seconds: float) -> StepCost:
    main = costliest_layer(step)
    return StepCost(
        backend=step.backend,
        kernel=step.kernel,
        layers=step.layers,
        operators=tuple(layer.operator for layer in layers_of(step.nodes)),
        seconds=seconds,
        operations=2 * step.macs,
        integer=any(node.macs and node.inputs[0].dtype.kind in "iu" for node in step.nodes),
        bytes_moved=_traffic(step),
        tuned=step.tuned if step.tunable and step.tunable.space.options else None,
        reasons=step.reasons,
        main_operator=main.operator if main else None,
        main_layer=main.name if main else None,
    )


def _traffic(step: Step) -> int:
    """The least that the step reads and writes. A gather or a slice reads only as much as it gives."""
    made = {value for node in step.nodes for value in node.outputs}
    read: dict[Value, int] = {}
    for node in step.nodes:
        picks = isinstance(node.op, Formula) and not isinstance(node.op, Reduction)
        for value in set(node.inputs) - made:
            count = min(value.type.size, node.output.type.size) if picks else value.type.size
            read[value] = min(read.get(value, 0) + count, value.type.size)
    written = {value: value.type.size for value in step.nodes[-1].outputs}
    return sum(max(count, 0) * value.dtype.itemsize for value, count in (read | written).items())
