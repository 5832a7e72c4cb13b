"""docs/tutorial.md, block by block. Its board is a real sshd on this machine's own CPU."""

import re
import shlex

import pytest
import yaml

from tests.project.test_docs import ROOT
from tests.remote.fixtures import rig  # noqa: F401
from tests.remote.rigs import Board

BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S)


def type_commands(board, text):
    for step in text.split("$ crossrig ")[1:]:
        command, *shown = step.splitlines()
        output, _ = board.run(*shlex.split(command), status=int(shown[-1].startswith("FAIL")))
        for line in shown:
            wanted = ".*".join(map(re.escape, line.split("...")))
            assert re.search(f"^{wanted}$", output, re.MULTILINE), output


def run_job(board, text):
    line = yaml.safe_load(text)["jobs"]["check"]["steps"][-1]["run"]
    board.run(*shlex.split(line.replace("$GITHUB_STEP_SUMMARY", "summary.md"))[1:])
    assert "known" in (board.folder / "summary.md").read_text()


def apply_diff(folder, text):
    first, *lines = text.splitlines(keepends=True)
    path = folder / first.split()[1]
    old, new = ("".join(line[1:] for line in lines if line[0] == sign) for sign in "-+")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def explaining(monkeypatch):
    """As for a user. It must come before the rig, which copies the environment."""
    monkeypatch.delenv("CROSSRIG_EXPLAIN")


@pytest.mark.slow
@pytest.mark.parametrize("rig", [Board], indirect=True)
def test_the_tutorial(explaining, rig):  # noqa: F811
    assert {language for language, _ in BLOCKS} >= {"console", "yaml", "diff"}
    for language, text in BLOCKS:
        if language == "console":
            type_commands(rig, text)
        elif language == "yaml":
            run_job(rig, text)
        elif language == "diff":
            apply_diff(rig.folder, text)
        else:
            (rig.folder / text.split()[1]).write_text(text)
