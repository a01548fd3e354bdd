"""The timed inferences of `strop run`."""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import NamedTuple

from strop.api.session import Session
from strop.cli.run.comparison import Comparisons
from strop.cli.run.intermediates import show_intermediates
from strop.cli.run.outputs import Outputs
from strop.cli.run.report import Report, time_line
from strop.cli.terminal import say
from strop.ir.types import Array


class _Inference(NamedTuple):
    """One finished iteration: its number, its outputs, and when it started and ended."""

    number: int
    results: list[Array]
    start: float
    end: float


def iterate(
    args: argparse.Namespace,
    session: Session,
    sets: list[list[Array]],
    outputs: Outputs,
    comparisons: Comparisons,
    report: Report,
) -> float:
    """Run and report each iteration. Returns the slowest one's time, in seconds."""

    def infer(number: int) -> _Inference:
        arrays = sets[number % len(sets)]
        show_intermediates(args, session, arrays)
        start = time.perf_counter()
        results = session.run(arrays)
        return _Inference(number, results, start, time.perf_counter())

    pool = min(args.thread_pool_size, 1) if session.engine.model.state else args.thread_pool_size
    if args.iterations > 1:
        manner = "in an asynchronous manner" if pool else "successively"
        report.log(f"Info: Network will be executed {args.iterations} times {manner}.")
    report.log(_clock_line("began"))
    inferences = _on_threads(infer, args.iterations, pool) if pool > 1 else map(infer, range(args.iterations))
    spans = []
    for number, results, start, end in inferences:
        spans.append((start, end))
        report.log(time_line("Execution time", end - start))
        outputs.write(number, results)
        if report.answer_first:
            if number < args.iterations - len(sets):  # each set of inputs is answered once, in its last iteration
                continue
            if len(sets) > 1:
                files = args.input_tensor_data[number % len(sets) * len(sets[0]) :][: len(sets[0])]
                say(f"{', '.join(files)}:")
            outputs.show_answer(results)
        outputs.show_values(results)
        report.log(time_line("Inference time", end - start))
        if limit := args.threshold_time / 1e3:
            spare = limit - end + start
            report.log(time_line("Threshold time", limit), time_line("Threshold time - Inference time", spare))
        comparisons.show(number, sets[number % len(sets)], results, outputs)
    times = [end - start for start, end in spans]
    if pool:
        report.note(time_line("Overall Inference time", max(end for _, end in spans) - min(spans)[0]))
    report.log(_clock_line("ended"))
    if len(times) > 1:
        median, fastest, slowest = (f"{f(times) * 1e3:.3f} ms" for f in (statistics.median, min, max))
        report.note(f"Info: Over {len(times)} inferences: median {median}, fastest {fastest}, slowest {slowest}")
    elif report.answer_first:
        report.note(time_line("Inference time", times[0]))
    report.flush()
    return max(times)


def _on_threads(infer: Callable[[int], _Inference], count: int, threads: int) -> Iterator[_Inference]:
    """In order of completion. Only a few are queued at a time, so that results do not pile up."""
    numbers = iter(range(count))
    with ThreadPoolExecutor(threads) as pool:
        pending = {pool.submit(infer, number) for number in itertools.islice(numbers, 4 * threads)}
        while pending:
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            pending |= {pool.submit(infer, number) for number in itertools.islice(numbers, len(done))}
            yield from sorted((future.result() for future in done), key=lambda inference: inference.end)


def _clock_line(event: str) -> str:
    return f"Info: Inferences {event} at: ({time.time_ns()} ns) {time.ctime()}"
