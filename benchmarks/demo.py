"""The second half of `make demo`: a model beside the peers that are installed, its profile, and its compiled file.

python -m benchmarks.demo
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import strop
from benchmarks import peers
from benchmarks.cpu import alternate
from benchmarks.seeded import IMAGE_SIZE, seeded_model
from strop.profiling.report.terminal import report_lines

# Each peer's package, its function in `peers`, and the format that it is given.
PEERS = {
    "LiteRT": ("ai_edge_litert", "litert", "tflite"),
    "ONNX Runtime": ("onnxruntime", "onnx_runtime", "onnx"),
    "OpenVINO": ("openvino", "openvino", "onnx"),
}
IMAGE = np.random.default_rng(0).standard_normal((1, 3, IMAGE_SIZE, IMAGE_SIZE), np.float32)
IMAGES = {"onnx": IMAGE, "tflite": np.ascontiguousarray(IMAGE.transpose(0, 2, 3, 1))}


def show(title, seconds):
    print(f"\n{title}")
    for name, taken in seconds.items():
        against = f"  {taken / seconds['Strop']:.2f} times Strop's time" * (name != "Strop")
        print(f"  {name:14}{taken * 1e3:8.1f} ms{against}", flush=True)


def first_answer(statement, format_):
    """The seconds that a new process takes to run a statement on the input `x`, at best of three."""
    script = f"import numpy; x = [numpy.ones({IMAGES[format_].shape}, 'float32')]; {statement}"
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return min(times)


def main(folder):
    model = seeded_model("mobilenet_v2", "onnx", folder)
    session = strop.Session(model)
    runs, starts = {"Strop": partial(session.run, IMAGE)}, {}
    for name, (package, function, format_) in PEERS.items():
        if find_spec(package):
            path, inputs = str(seeded_model("mobilenet_v2", format_, folder)), [IMAGES[format_]]
            runs[name] = partial(getattr(peers, function)(path, inputs, session.threads), inputs)
            starts[name] = (
                f"from benchmarks.peers import {function}; {function}({path!r}, x, {session.threads})(x)",
                format_,
            )
    show(f"One inference of a float MobileNetV2, untuned, on {session.threads} thread(s)", alternate(runs, 10, 0.1))
    if not starts:
        print(f"  For a comparison: {sys.executable} -m pip install onnxruntime ai-edge-litert openvino")

    print("\nIts costliest steps, as `strop profile` shows them")
    print(*report_lines(strop.profile(session, IMAGE, name="MobileNetV2"), None, 5, 120), sep="\n")

    strop.compile(model, compiled := folder / "model.strop")
    starts = {"Strop": (f"import strop; strop.load({str(compiled)!r}).run(x)", "onnx"), **starts}
    title = "From a new process to the first answer; Strop loads the file that `strop compile` made"
    show(title, {name: first_answer(*start) for name, start in starts.items()})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        main(Path(temporary))
