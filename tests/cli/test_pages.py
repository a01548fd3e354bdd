"""The command line's pages, followed as a new user would."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from strop.cli import run
from strop.cli.parser import Parser
from tests.test_manual import PAGES, blocks, folder  # noqa: F401 (a fixture)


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


def test_the_table_gives_every_flag():
    parser = Parser()
    run.add_arguments(parser)
    flags = re.findall(r"(?:^  |, )(--?[A-Za-z][\w-]*)", parser.format_help(), re.M)
    assert len(flags) > 80
    assert [flag for flag in flags if f"`{flag}`" not in PAGES["docs/command-line.md"].read_text("utf-8")] == []
