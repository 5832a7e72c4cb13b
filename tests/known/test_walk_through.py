"""docs/guides/known-failures.md, command by command. In its output, "..." stands for any text."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from crossrig.check.known_file import parse
from tests.project.test_docs import ROOT, blocks

PAGE = ROOT / "docs/guides/known-failures.md"


@pytest.mark.slow
def test_a_buggy_library_is_adopted(tmp_path):
    shutil.copy(ROOT / "examples/known/scale.c", tmp_path)
    (tmp_path / "pyproject.toml").write_text(blocks(PAGE, "toml")[0])
    steps = "".join(blocks(PAGE, "console")).split("$ crossrig ")[1:]
    assert len(steps) == 8
    for step in steps:
        command, *shown = step.splitlines()
        argv = [sys.executable, "-m", "crossrig", *shlex.split(command)]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=False)
        for line in shown:
            wanted = ".*".join(map(re.escape, line.split("...")))
            assert re.search(f"^{wanted}$", done.stdout, re.MULTILINE), done.stdout + done.stderr
        assert done.returncode == (0 if shown[-1].startswith("PASS") else 1), command


def test_the_sample_file_can_be_read():
    (entry,) = parse(blocks(PAGE, "toml")[1], PAGE)
    assert entry.lists["export"] == ("add", "multiply")
