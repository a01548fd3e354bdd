"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.tflite_writer import ModelWriter

ROOT = Path(__file__).parents[1]
PAGES = {str(path.relative_to(ROOT)): path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)


@pytest.fixture
def folder(tmp_path):
    """Holds `model.tflite`, a small float classifier of 32x32 pictures."""
    rng, model = np.random.default_rng(0), ModelWriter()
    weights, bias = rng.standard_normal((10, 3, 3, 3), np.float32), np.zeros(10, np.float32)
    x = model.op("CONV_2D", model.input((1, 32, 32, 3), name="image"), weights, bias, fused_activation_function="RELU")
    scores = model.op("SOFTMAX", model.op("MEAN", x, [1, 2], shape=(1, 10)), shape=(1, 10), name="scores")
    (tmp_path / "model.tflite").write_bytes(model.finish(scores))
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run_in_order(page, folder):
    (folder / "example.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    result = subprocess.run([sys.executable, "example.py"], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_readmes_commands_run(folder):
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines()]
    commands = [line for line in lines if line.startswith("strop ") and "model.tflite" in line]
    assert commands
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in commands:
        result = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, (command, result.stderr)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page].read_text("utf-8"), flags=re.S)
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], file


def test_the_readme_lists_every_page():
    assert {page for page in PAGES if f"({page})" not in PAGES["README.md"].read_text("utf-8")} == {"README.md"}
