"""The README, the docs and the CI examples say things that work."""

import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import crossrig
from crossrig.cli import make_parser
from crossrig.lab.file import read_lab_file
from tests.subjects.support import check
from tests.support import sampled, write_lab

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WHOLE_PROGRAMS = {
    "README.md": ["-m", "pytest"],
    "docs/guides/pytest.md": ["-m", "pytest"],
    "docs/reference/python.md": [],
    "docs/reference/params-files.md": [],
}
KERNELS = Path(__file__).with_name("kernels.c")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_lead_somewhere(page):
    text = re.sub("`[^`]*`", "", prose(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    paths = [page.relative_to(index.parent) for page in PAGES[1:] if page != index]
    assert [path for path in paths if f"({path})" not in prose(index)] == []


@each_page
def test_commands_and_lab_files_can_be_read(page, tmp_path):
    parser = make_parser()
    script = "\n".join(blocks(page, "sh", "console")).replace("\\\n", " ")
    for line in re.findall(r"^(?:\w*[$#] )?crossrig (.*)", script, re.MULTILINE):
        words = shlex.split(line, comments=True)
        parser.parse_args(list(itertools.takewhile(lambda w: w[0] not in "|>&", words)))
    for text in blocks(page, "toml"):
        if "[devices." in text:
            (tmp_path / "lab.toml").write_text(text)
            assert read_lab_file(tmp_path / "lab.toml")


def test_no_page_has_code_that_is_never_run():
    here = {*(Path(page).name for page in WHOLE_PROGRAMS), "subjects.md", "diagnosis.md"}
    elsewhere = {"models.md", "model-libraries.md", "tvm.md"}  # tests/models, tvm
    elsewhere |= {"plugins.md"}  # tests/extending
    elsewhere |= {"tutorial.md"}  # test_tutorial.py
    elsewhere |= {"python-subjects.md"}  # tests/python_subjects
    elsewhere |= {"functions.md"}  # tests/functions
    assert {page.name for page in PAGES if blocks(page, "python", "c")} == here | elsewhere


@pytest.mark.slow
@pytest.mark.parametrize("page", WHOLE_PROGRAMS)
def test_the_python_in_a_page_runs(page, tmp_path):
    (tmp_path / "test_page.py").write_text("\n".join(blocks(ROOT / page, "python")))
    command = [sys.executable, *WHOLE_PROGRAMS[page], "test_page.py"]
    subprocess.run(command, cwd=tmp_path, check=True)


@pytest.mark.slow
def test_the_glue_in_the_page_on_subjects_passes(cli, tmp_path):
    (glue,) = blocks(ROOT / "docs/guides/subjects.md", "c")
    (tmp_path / "glue.c").write_text(glue)
    flags = "--suite=broadcast", "--require=add", "--cflags=-std=c99 -Wall -Werror"
    done, _ = check(cli, tmp_path, "--subject", "glue.c", KERNELS, *flags)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_tests_in_the_page_on_diagnosis_pass(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(KERNELS, "kernels.c")
    a, b = np.float32([[1], [2], [3]]), np.float32([10, 20])
    names = {"crossrig": crossrig, "a": a, "b": b, "c": b}
    exec("\n".join(blocks(ROOT / "docs/reference/diagnosis.md", "python")), names)
    with lab.lease("powerpc") as device:
        names["test_subtract"](device)
    names["test_same_everywhere"]()


@pytest.mark.slow
@pytest.mark.parametrize("name", sampled(["github-actions.yml", "gitlab-ci.yml"], 1))
def test_the_checks_in_a_ci_example_pass(name, tmp_path):
    config = yaml.safe_load((ROOT / "examples/ci" / name).read_text())
    if "jobs" in config:
        lines = [step.get("run", "") for job in config["jobs"].values() for step in job["steps"]]
    else:
        lines = [line for job in config.values() for line in job.get("script", [])]
    commands = [line for line in lines if "crossrig check" in line]
    assert len(commands) == 2
    (tmp_path / ".venv").symlink_to(sys.prefix)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    env = {
        **os.environ,
        **(config.get("env") or config["variables"]),
        "CROSSRIG_LAB": str(write_lab(tmp_path / "lab.toml", desk={"via": "local"})),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
    }
    subprocess.run(["sh", "-ec", "\n".join(commands)], cwd=tmp_path, env=env, check=True)
    assert "desk" in (tmp_path / ("summary.md" if "jobs" in config else "report.xml")).read_text()
