"""The examples on real models. They need the extra `examples`."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def output_of(name, *arguments):
    done = subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_embedder_ranks_by_meaning():
    pytest.importorskip("tokenizers")
    lines = output_of("embed.py", "A dog barks.", "Taxes rose last year.", "The puppy is noisy.").splitlines()
    assert lines[0].endswith("The puppy is noisy.")


def test_the_transcriber_hears_yes(models):
    pytest.importorskip("transformers")
    pytest.importorskip("soundfile")
    assert output_of("transcribe.py", models / "inputs" / "yes.wav").lower().startswith("yes")
