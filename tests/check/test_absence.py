"""Nothing passes because a device was not there, in `crossrig check` or in plain pytest."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field

import pytest

from tests.support import free_port, write_lab

pytestmark = pytest.mark.slow

USER_TEST = """
import crossrig

def test_add(device):
    if device.name == "ppc":
        assert device.load(crossrig.build(target=device.target)).call("add", 1, 2) == 3
"""


@dataclass
class Absence:
    """A lab whose device "ppc" cannot be used, beside "desk", which can."""

    remedy: str
    selector: str = "ppc"
    env: dict = field(default_factory=dict)


def path_without(tmp_path, *words):
    """Also hides the ziglang package, which is a compiler too."""
    folder = tmp_path / "bin"
    (folder / "ziglang").mkdir(parents=True)
    (folder / "ziglang/__init__.py").touch()
    for tool in os.scandir(os.path.dirname(shutil.which("gcc"))):  # noqa: PTH120
        if not any(word in tool.name for word in words):
            (folder / tool.name).symlink_to(tool.path)
    return {"PATH": str(folder), "PYTHONPATH": str(folder)}


@pytest.fixture(params=["unreachable", "no emulator", "no compiler", "no match", "other target"])
def absence(request, tmp_path, start_agent):
    ppc = {"target": "powerpc64", "via": "qemu"}
    if request.param == "unreachable":
        (tmp_path / "token").write_text("t")
        ppc = {"address": f"127.0.0.1:{free_port()}", "token_file": "token"}
        found = Absence("that `crossrig agent` is running there")
    elif request.param == "no emulator":
        found = Absence("apt-get install qemu-user-static", env=path_without(tmp_path, "qemu"))
    elif request.param == "no compiler":
        env = path_without(tmp_path, "powerpc", "clang")
        found = Absence("apt-get install gcc-powerpc64-linux-gnu", env=env)
    elif request.param == "no match":
        found = Absence("Add such a device", selector="s390x")
    else:
        ppc = start_agent().entry(target="powerpc64")
        found = Absence("ppc is x86_64, but the lab says powerpc64. Correct its target")
    write_lab(tmp_path / "lab.toml", ppc=ppc, desk={"via": "local"})
    return found


@pytest.fixture
def check(cli, tmp_path):
    def check(absence, *args):
        common = ["--lab", "lab.toml", "--json", "out.json", "--junit", "out.xml"]
        chosen = ["--suite", "platform", "--device", absence.selector]
        done = cli("check", *common, *chosen, *args, cwd=tmp_path, env=absence.env)
        assert "Traceback" not in done.stdout + done.stderr
        return (
            done,
            json.loads((tmp_path / "out.json").read_text()),
            (tmp_path / "out.xml").read_text(),
        )

    return check


def test_check_is_incomplete(absence, check):
    done, report, junit = check(absence, "--device", "desk")
    assert (done.returncode, report["verdict"]) == (3, "incomplete")
    assert absence.remedy in done.stdout
    assert "<error" in junit
    counts = {device["name"]: device["suites"]["platform"] for device in report["devices"]}
    assert counts.pop("desk")["passed"] > 0
    assert all(each["not_run"] > 0 and each["passed"] == 0 for each in counts.values())


def test_check_skips_only_when_asked_and_shows_it(absence, check):
    done, report, junit = check(absence, "--device", "desk", "--allow-missing")
    assert (done.returncode, report["verdict"]) == (0, "pass")
    assert "SKIPPED" in done.stdout
    assert absence.remedy in report["skipped"][0]["message"]
    assert "<skipped" in junit


@pytest.mark.parametrize("absence", ["no match"], indirect=True)
def test_skipping_everything_is_no_pass(absence, check):
    assert check(absence, "--allow-missing")[0].returncode == 3


def test_pytest_fails_unless_skipping_is_asked_for(absence, tmp_path):
    (tmp_path / "test_user.py").write_text(USER_TEST)

    def run(*args):
        argv = [sys.executable, "-m", "pytest", "test_user.py", "--crossrig-lab=lab.toml", *args]
        argv += ["--crossrig-device", absence.selector, "--crossrig-device=desk"]
        env = {**os.environ, **absence.env}
        done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert absence.remedy in done.stdout + done.stderr
        return done

    assert run().returncode in (1, 4)
    done = run("--crossrig-allow-missing")
    assert done.returncode == 0
    assert "1 SKIPPED, proving nothing" in done.stdout
