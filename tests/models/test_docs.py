"""The examples in the pages on models run as they are printed."""

import re
import runpy
import subprocess
from pathlib import Path

import pytest

from crossrig.models.ops import OPS

DOCS = Path(__file__).parents[2] / "docs/reference"


def block(page, language, at=0):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[at]


def run_python(page, at=0):
    Path("example.py").write_text(block(page, "python", at))
    return runpy.run_path("example.py")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_running_and_training():
    assert run_python("models.md")["z"].shape == (3, 2)
    assert run_python("models.md", -1)["losses"][-1] < 1e-6


@pytest.mark.slow
def test_exporting():
    run_python("model-libraries.md")
    Path("app.c").write_text(block("model-libraries.md", "c"))
    command = block("model-libraries.md", "sh")
    assert subprocess.check_output(command, shell=True, text=True) == command.split("# ")[1]


def test_the_table_of_ops_is_whole():
    table = (DOCS / "onnx.md").read_text().split("## Ops")[1].split("\n\n")[1]
    listed = [op for row in table.splitlines()[2:] for op in row.split("|")[2].split()]
    assert sorted(listed) == sorted([*OPS, "Constant"])
