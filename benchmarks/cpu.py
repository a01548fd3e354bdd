"""CpuAcc against the fastest of LiteRT, ONNX Runtime and OpenVINO, NumPy in to NumPy out.

python -m benchmarks.cpu [MODEL...] [--threads 1 2] [--level normal] [--layers] [--fast-math]
"""

import argparse
import statistics
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import strop
from benchmarks.peers import PEERS
from benchmarks.speed_set import FOLDER, SPEED_SET, load_case
from strop.profiling.report.terminal import report_lines
from tests.support.contract import relative_error

PAUSE_SECONDS = 0.06


def alternate(engines, blocks, seconds):
    """Each engine's median time. They take turns, with a pause in which the last one's threads stop spinning."""
    times = {name: [] for name in engines}
    for _ in range(blocks):
        for name, run in engines.items():
            time.sleep(PAUSE_SECONDS)
            block, end = [], time.perf_counter() + seconds
            while len(block) < 4 or time.perf_counter() < end:
                start = time.perf_counter()
                run()
                block.append(time.perf_counter() - start)
            times[name] += block[len(block) // 4 :]
    return {name: statistics.median(values) for name, values in times.items()}


def peers_of(case, threads):
    """The peers that can run the model. Their integer results differ from the reference, so they are not checked."""
    entries = [(name, make, case.path, case.inputs) for name, make in PEERS[case.path.suffix].items()]
    if case.twin:
        nhwc = [np.ascontiguousarray(array.transpose(0, 2, 3, 1)) for array in case.inputs]
        entries.append(("LiteRT", PEERS[".tflite"]["LiteRT"], case.twin, nhwc))
    peers = {}
    for name, make, path, inputs in entries:
        try:
            run = make(path, inputs, threads)
            run(inputs)
        except Exception as error:
            print(f"{name} cannot run {case.name}: {str(error).strip().splitlines()[-1][:80]}", file=sys.stderr)
        else:
            peers[name] = lambda run=run, inputs=inputs: run(inputs)
    return peers


def sessions_of(case, threads, arguments):
    keywords = {"threads": threads, "shapes": case.shapes, "device": arguments.device}
    sessions = {"untuned": strop.Session(case.path, **keywords)}
    if arguments.level != "none":
        arguments.tuning.parent.mkdir(parents=True, exist_ok=True)
        strop.tune(case.path, arguments.tuning, level=arguments.level, budget=arguments.budget, **keywords)
        sessions["tuned"] = strop.Session(case.path, tuning=arguments.tuning, **keywords)
    expected = strop.Session(case.path, ["CpuRef"]).run(case.inputs)
    for session in sessions.values():
        case.check(session.run(case.inputs), expected)
    if arguments.fast_math:
        sessions["fast math"] = strop.Session(case.path, fast_math=True, **keywords)
        error = relative_error(sessions["fast math"].run(case.inputs), expected)
        print(f"{case.name}: fast math's largest error is {error:.2g} of an output's largest value", file=sys.stderr)
    return sessions


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=SPEED_SET)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--level", choices=["none", "rapid", "normal", "exhaustive"], default="normal")
    parser.add_argument("--budget", type=float, help="seconds of tuning for each model and thread count")
    parser.add_argument("--tuning", type=Path, default=FOLDER / "cpu.tuning.json")
    parser.add_argument("--device", help="a forced target, such as cpu:avx2")
    parser.add_argument("--blocks", type=int, default=15)
    parser.add_argument("--layers", action="store_true", help="print each step's share of the measured peak")
    parser.add_argument("--fast-math", action="store_true", help="also time fast_math, untuned, and give its error")
    arguments = parser.parse_args()
    for threads in arguments.threads:
        print(f"\n{threads} thread(s); times in ms, then the fastest peer's time over ours")
        ratios = {}
        for name in arguments.models:
            case = load_case(name, twins=find_spec("ai_edge_litert") is not None)
            sessions, peers = sessions_of(case, threads, arguments), peers_of(case, threads)
            ours = {key: lambda s=session, x=case.inputs: s.run(x) for key, session in sessions.items()}
            times = alternate(ours | peers, arguments.blocks, 0.05)
            best = min(peers, key=times.get)
            line = f"{case.name:26} {best:13}{times[best] * 1e3:8.3f}"
            for key in ours:
                ratios.setdefault(key, []).append(times[best] / times[key])
                line += f" | {key} {times[key] * 1e3:7.3f} {ratios[key][-1]:5.2f}x"
            print(line, flush=True)
            if arguments.layers:
                report = strop.profile(sessions.get("tuned", sessions["untuned"]), case.inputs)
                print(*report_lines(report, None, None, 120), sep="\n")
        for key, values in ratios.items():
            print(f"{key}: geometric mean {statistics.geometric_mean(values):.2f}x, least {min(values):.2f}x")


if __name__ == "__main__":
    main()
