"""A language model's tokens a second, beside ONNX Runtime and llama.cpp. Each figure is from a new process, on Linux.

python -m benchmarks.language_model MODEL.onnx[=SAME.gguf]... [--threads 1 2] [--answer 100]

A model is a decoder with a cache, as Optimum or ONNX Runtime's model builder writes it. A GGUF file of the same model
and like quantisation adds llama.cpp, whose `llama-bench` must be on the path. Tokens are seeded and forced.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

PROMPT = 128


class Speed(NamedTuple):
    """Tokens a second, and peak memory. Only Strop gives a prompt's multiply-adds and the bytes that a token reads."""

    prompt: float
    answer: float
    peak_mb: float = 0
    macs: int = 0
    weight_bytes: int = 0


def inputs_for(names, seen, count):
    known = {
        "input_ids": np.random.default_rng(seen).integers(300, 9000, (1, count)),
        "attention_mask": np.ones((1, seen + count), np.int64),
        "position_ids": np.arange(seen, seen + count)[None],
    }
    return {name: known[name] for name in names if name in known}


def timed(step, reset, answer):
    """`step(seen, count)` takes so many further tokens."""
    prompts, tokens = [], []
    for _ in range(4):
        reset()
        start = time.perf_counter()
        step(0, PROMPT)
        prompts.append(time.perf_counter() - start)
    for seen in range(PROMPT, PROMPT + answer):
        start = time.perf_counter()
        step(seen, 1)
        tokens.append(time.perf_counter() - start)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return Speed(PROMPT / statistics.median(prompts), 1 / statistics.median(tokens), peak)


def on_strop(path, threads, answer):
    import strop

    with strop.Session(path) as plain:
        state = {i.name: i.name.replace("past_key_values", "present") for i in plain.inputs if "past" in i.name}
    session = strop.Session(path, threads=threads, state=state)
    names = [info.name for info in session.inputs]
    speed = timed(lambda seen, count: session.run(inputs_for(names, seen, count)), session.reset_state, answer)
    session.reset_state()
    session.run(inputs_for(names, 0, PROMPT))
    tables = {
        value for step in session.steps for node in step.nodes if "Gather" in node.op.name for value in node.inputs
    }
    (executable,) = session.engine.programs[0].executables
    stored = sum(constant.array.nbytes for constant in executable.code.constants.values())
    macs = sum(step.macs for step in session.steps)
    return speed._replace(macs=macs, weight_bytes=stored - sum(v.type.nbytes for v in tables if v.data is not None))


def on_onnx_runtime(path, threads, answer):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options)
    names = [info.name for info in session.get_inputs()]
    presents = [info.name for info in session.get_outputs() if "present" in info.name]
    caches, past = [info for info in session.get_inputs() if "past" in info.name], {}
    settings = Path(path).with_name("genai_config.json")
    depth = json.loads(settings.read_bytes())["model"]["decoder"]["head_size"] if settings.exists() else None

    def reset():
        past.update({info.name: np.zeros((1, info.shape[1], 0, depth or info.shape[3]), "f4") for info in caches})

    def step(seen, count):
        _, *results = session.run(["logits", *presents], inputs_for(names, seen, count) | past)
        past.update(zip((name.replace("present", "past_key_values") for name in presents), results, strict=True))

    return timed(step, reset, answer)


def on_llama_cpp(path, threads, answer):
    def rate(*flags):
        command = ["llama-bench", "-m", path, "-t", str(threads), "-o", "json", *map(str, flags)]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[0]["avg_ts"]

    return Speed(rate("-p", PROMPT, "-n", 0), rate("-p", 0, "-n", answer, "-d", PROMPT, "-r", 2))


def in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def peaks(threads):
    """Float multiply-adds a second, and bytes a second from main memory."""
    from strop.backends.cpu import peak
    from strop.backends.cpu.backend import CpuAcc
    from strop.plan.backend import Options

    machine = CpuAcc(Options(threads)).machine
    return peak.products_per_second(machine, "fma"), peak.bytes_per_second(machine, 256 << 20)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--answer", type=int, default=100, help=f"tokens, after a prompt of {PROMPT}")
    arguments = parser.parse_args()
    print("| Model | Threads | Prompt | ONNX Runtime | Of float peak ", end="")
    print("| Answer | ONNX Runtime | llama.cpp | Of bandwidth | MB | ONNX Runtime |")
    for threads in arguments.threads:
        arithmetic, bandwidth = in_new_process(peaks, threads)
        for path, _, gguf in (name.partition("=") for name in arguments.models):
            in_new_process(on_strop, path, threads, 1)  # fills the cache
            ours, peer = (in_new_process(each, path, threads, arguments.answer) for each in (on_strop, on_onnx_runtime))
            llama = f"{on_llama_cpp(gguf, threads, arguments.answer).answer:.0f}" if gguf else ""
            prompt = f"{ours.prompt:.0f} | {peer.prompt:.0f} | {ours.macs * ours.prompt / PROMPT / arithmetic:.0%}"
            answer = (
                f"{ours.answer:.0f} | {peer.answer:.0f} | {llama} | {ours.weight_bytes * ours.answer / bandwidth:.0%}"
            )
            print(f"| {path} | {threads} | {prompt} | {answer} | {ours.peak_mb:.0f} | {peer.peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    main()
