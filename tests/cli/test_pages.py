"""The command line's pages, followed as a new user would."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from flatbuffers import flexbuffers
from PIL import Image

from strop.cli import run
from strop.cli.parser import Parser
from tests.support.tflite_writer import ModelWriter
from tests.test_manual import PAGES, ROOT, blocks, folder  # noqa: F401 (a fixture)


@pytest.mark.parametrize("page", ["docs/migration.md", "docs/command-line.md"])
def test_each_command_runs(page, folder):  # noqa: F811
    Image.new("RGB", (40, 30), "teal").save(folder / "photo.jpg")
    np.save(folder / "input.npy", np.random.default_rng(0).random((32, 32, 3)))
    (folder / "labels.txt").write_text("\n".join("abcdefghij"))
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    script = ["bash", "-exc", "".join(blocks(page, "sh"))]
    finished = subprocess.run(script, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert "Every output is within the tolerance" in finished.stdout


def transcripts(page):
    """Each command of a page's console blocks, and the output that is shown for it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.M)


def prepare_tutorial(folder, models):  # noqa: F811
    shutil.copy(models / "mobilenet_v2_224_i8.tflite", folder / "mobilenet_v2.tflite")
    shutil.copy(models / "inputs/parrot.jpg", folder)
    shutil.copytree(ROOT / "examples", folder / "examples", dirs_exist_ok=True)
    network = ModelWriter()
    options = flexbuffers.Dumps({"level": 0.5})
    kept = network.op("Threshold", network.input((1, 4), name="x"), shape=(1, 4), name="kept", custom_options=options)
    (folder / "custom.tflite").write_bytes(network.finish(network.op("NEG", kept, shape=(1, 4), name="y")))


def test_the_outputs_shown_are_the_real_ones(tmp_path, models):
    """Apart from times. Each distinct command runs once, and `strop bench` has tests of its own."""
    prepare_tutorial(tmp_path, models)
    need_more = ("docs/gpu.md", "docs/transformers.md", "docs/deploying.md")  # a GPU, other models, a C compiler
    pages = ["docs/tutorial.md", *(page for page in PAGES if page not in need_more)]
    shown = {line: text for page in pages for line, text in transcripts(page) if not line.startswith("strop bench")}
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"}
    environment["TMPDIR"] = str(tmp_path)
    for line, text in shown.items():
        line += " --tuning-budget 3" * line.startswith("strop tune")
        done = subprocess.run(line, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == text.startswith("Error: "), (line, done.stderr)
        for steady in re.findall(r"^(?:Error: .*|.*(?:macaw|identical|interface of).*)$", text, re.M):
            assert steady in done.stdout + done.stderr, line
    (script,) = blocks("docs/tutorial.md", "py")
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "macaw\n"


def test_the_table_gives_every_flag():
    parser = Parser()
    run.add_arguments(parser)
    flags = re.findall(r"(?:^  |, )(--?[A-Za-z][\w-]*)", parser.format_help(), re.M)
    assert len(flags) > 80
    assert [flag for flag in flags if f"`{flag}`" not in PAGES["docs/command-line.md"].read_text("utf-8")] == []
