"""`crossrig init`."""

import os
import shlex
import subprocess
import sys
import tomllib

import pytest
import yaml

from crossrig.cli import main
from crossrig.cli.project_file import read_settings
from tests.existing.support import copied, written


@pytest.mark.parametrize("kind", ["cmake", "pytest", "cargo", "go"])
def test_the_settings_name_the_kind_and_a_big_endian_device(tmp_path, kind):
    folder = copied(kind, tmp_path)
    path = folder / "pyproject.toml"
    before = path.read_text() if path.exists() else ""
    assert main(["init", str(folder)]) == 0
    assert path.read_text().startswith(before)
    settings = read_settings(path, command="test")
    assert settings["kind"] == kind
    assert {"s390x", "powerpc64"} & set(settings["device"])
    job = yaml.safe_load((folder / ".github/workflows/crossrig.yml").read_text())["jobs"][
        "crossrig"
    ]
    assert job["env"] == {"CROSSRIG": "${{ vars.CROSSRIG }}"}
    assert "g++-aarch64-linux-gnu" in job["steps"][0]["run"].split()


def test_it_finds_what_the_tests_need_and_overwrites_nothing(tmp_path, capsys):
    files = {
        "pyproject.toml": '[dependency-groups]\ntest = ["pytest", "hypothesis>=6"]',
        "test_it.py": "import numpy as np\n",
        ".gitlab-ci.yml": "build: {}\n",
    }
    folder = written(tmp_path, files)
    for _ in range(2):
        assert main(["init", str(folder), "--install=a b: #c"]) == 0
    assert capsys.readouterr().out.count("Kept") == 2
    settings = tomllib.loads((folder / "pyproject.toml").read_text())["tool"]["crossrig"]["test"]
    assert settings["with"] == ["numpy"]  # The group is installed without being named.
    assert (
        yaml.safe_load((folder / ".gitlab/crossrig.yml").read_text())["crossrig"]["stage"]
        == ".post"
    )
    assert (folder / ".gitlab-ci.yml").read_text() == "build: {}\n"
    job = yaml.safe_load((folder / ".gitlab/crossrig.yml").read_text())["crossrig"]
    assert shlex.split(job["before_script"][1])[-1] == "a b: #c"


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("ci", ["github", "gitlab"])
def test_the_jobs_command_runs_a_project_below_the_top(tmp_path, ci):
    (tmp_path / ".git").mkdir()
    folder = copied("cmake", tmp_path).rename(tmp_path / "my lib")
    assert main(["init", str(folder), f"--ci={ci}"]) == 0
    if ci == "github":
        config = yaml.safe_load((tmp_path / ".github/workflows/crossrig.yml").read_text())
        command = config["jobs"]["crossrig"]["steps"][3]["run"]
    else:
        (command,) = yaml.safe_load((tmp_path / ".gitlab-ci.yml").read_text())["crossrig"]["script"]
    env = os.environ | {"GITHUB_STEP_SUMMARY": "report.xml"}
    script = command.replace("/opt/crossrig", sys.prefix)
    done = subprocess.run(
        ["sh", "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert "FAIL: 16 passed, 7 failed" in done.stdout, done.stdout + done.stderr
    assert "reads_length" in (tmp_path / "report.xml").read_text()
