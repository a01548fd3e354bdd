"""How far dynamically quantised models lie from their float originals, on Strop and on ONNX Runtime.

    python -m benchmarks.quantized_accuracy [minilm] [kokoro]

The reference is the float model on ONNX Runtime. "Unoptimised" is ONNX Runtime without its graph optimisations and
with sums that cannot saturate: its distance from the default shows how much rounding alone moves a result.
"""

import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import strop
from benchmarks.peers import onnx_runtime
from tests.support.onnx_models import oracle

PHRASES = ("həlˈoʊ wˈɜːld.", "ɡˈʊd mˈɔːɹnɪŋ.", "tˈɜːn lˈɛft hˈɪɹ.", "ɪt ɪz ɹˈeɪnɪŋ.")  # noqa: RUF001


def engines(path):
    return {"Strop": strop.Session(path).run, "ONNX Runtime": onnx_runtime(path, None, 1), "Unoptimised": oracle(path)}


def both_files(repository):
    return [hf_hub_download(repository, f"onnx/{name}.onnx") for name in ("model", "model_quantized")]


def minilm(rng):
    """On 200 sequences of 32 random tokens."""
    original, quantized = both_files("Xenova/all-MiniLM-L6-v2")
    ids = [np.int64([[101, *rng.integers(1000, 30000, 30), 102]]) for _ in range(200)]
    inputs = [[x, np.ones_like(x), np.zeros_like(x)] for x in ids]
    runs = engines(quantized) | {"float": onnx_runtime(original, None, 1)}
    results = {name: np.stack([run(arrays)[0].ravel() for arrays in inputs]) for name, run in runs.items()}
    reference, peer = results.pop("float"), results["ONNX Runtime"]
    for name, got in results.items():
        error = np.linalg.norm(got - reference, axis=1) / np.linalg.norm(reference, axis=1)
        drift = np.abs(got - peer).max(1) / np.abs(peer).max(1)
        print(f"MiniLM, {name}: RMS error {error.mean():.2%} +- {error.std() / len(error) ** 0.5:.2%}", end="; ")
        print(f"greatest difference from ONNX Runtime {drift.max():.1%} of the largest output")


def spectrogram(sound, frames):
    """In decibels, from `frames` windows spread over the sound, since quantisation may change its length."""
    starts = np.linspace(0, sound.size - 1024, frames).astype(int)
    windows = sound.ravel()[starts[:, None] + np.arange(1024)] * np.hanning(1024)
    return 20 * np.log10(np.abs(np.fft.rfft(windows)) + 1e-3)


def kokoro(rng):
    """On four phrases, each in three random voices. Waveforms are not comparable, so it compares spectrograms."""
    repository = "onnx-community/Kokoro-82M-v1.0-ONNX"
    original, quantized = both_files(repository)
    tokens = json.loads(Path(hf_hub_download(repository, "tokenizer.json")).read_text("utf-8"))["model"]["vocab"]
    inputs = [
        [np.int64([[0, *map(tokens.get, phrase), 0]]), np.float32(rng.normal(0, 0.1, (1, 256))), np.float32([1])]
        for phrase in PHRASES * 3
    ]
    run_float = onnx_runtime(original, None, 1)
    references = [spectrogram(run_float(arrays)[0], 150) for arrays in inputs]
    for name, run in engines(quantized).items():
        gaps = [np.abs(spectrogram(run(x)[0], 150) - y).mean() for x, y in zip(inputs, references, strict=True)]
        print(f"Kokoro, {name}: {np.mean(gaps):.2f} +- {np.std(gaps) / len(gaps) ** 0.5:.2f} dB", flush=True)


if __name__ == "__main__":
    for model in sys.argv[1:] or ("minilm", "kokoro"):
        {"minilm": minilm, "kokoro": kokoro}[model](np.random.default_rng(0))
