"""Commit d9b22fe's client, agent and artifacts, mixed with today's. It needs git's history."""

import functools
import itertools
import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from crossrig_devices.images import store
from crossrig_devices.images.image import python_command
from tests.support import write_lab

ROOT = Path(__file__).parents[2]
RELEASED = "d9b22fe"
FIRST = "4cacc35"
TARGETS = "x86_64", "powerpc64"
MIXES = [mix for mix in itertools.product(("released", "today"), repeat=3) if len(set(mix)) > 1]

pytestmark = pytest.mark.exhaustive


class Version:
    """A source tree, which PYTHONPATH puts before the installed crossrig."""

    def __init__(self, tree, folder):
        self._tree, self._folder = tree, folder
        path = os.pathsep.join(str(tree / part) for part in ("devices", "rpc", "harness"))
        self.env = {**os.environ, "PYTHONPATH": path}
        self.artifacts = functools.cache(self._build)
        for package in ("crossrig", "crossrig_rpc", "crossrig_devices"):
            found = self.python("-c", f"import {package}; print({package}.__file__)")
            assert Path(found).is_relative_to(tree)

    def python(self, *args):
        command = [sys.executable, *args]
        done = subprocess.run(
            command, cwd=self._folder, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def client(self, *args):
        used = self.python(Path(__file__).with_name("client.py"), *args)
        assert Path(used).is_relative_to(self._tree)

    def _build(self, target):
        folder = self._folder / target
        folder.mkdir()
        self.client("build", target, folder)
        return folder


def checked_out(commit, tmp_path_factory):
    tree = tmp_path_factory.mktemp("source")
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"{archive.stderr.decode()}Try `git fetch --unshallow`."
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    # The installed entry points name modules that the commit lacks. Its own come first on the path.
    project = tomllib.loads((tree / "pyproject.toml").read_text())["project"]
    (metadata := tree / "harness/crossrig-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: crossrig\nVersion: 0\n")
    with (metadata / "entry_points.txt").open("w") as file:
        for group, points in project["entry-points"].items():
            print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=file)
    return Version(tree, tmp_path_factory.mktemp(commit))


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    return {
        "released": checked_out(RELEASED, tmp_path_factory),
        "today": Version(ROOT, tmp_path_factory.mktemp("today")),
    }


@pytest.fixture
def lab_with(versions, start_agent, tmp_path):
    def start(version, target):
        flags = [] if target == "x86_64" else ["--via=qemu", f"--target={target}"]
        agent = start_agent(*flags, env=versions[version].env)
        return write_lab(tmp_path / "lab.toml", board=agent.entry(target=target))

    return start


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("client", "agent", "builder"), MIXES)
def test_a_program_works_with_any_mix(versions, lab_with, client, agent, builder, target):
    versions[client].client("use", lab_with(agent, target), versions[builder].artifacts(target))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("client", "other"), [("released", "today"), ("today", "released")])
def test_check_passes_the_others_artifact_on_the_others_agent(
    versions, lab_with, tmp_path, client, other, target
):
    report, artifact = tmp_path / "report.json", versions[other].artifacts(target) / "reference"
    flags = f"--lab={lab_with(other, target)}", f"--subject={artifact}", f"--json={report}"
    suites = "--suite=broadcast", "--suite=params"
    versions[client].python("-m", "crossrig", "check", "-n1", *suites, *flags)
    (device,) = json.loads(report.read_text())["devices"]
    assert device["suites"]["broadcast"]["passed"] >= 20_000
    assert device["suites"]["params"]["passed"] >= 300


def test_an_artifact_with_an_older_runner_gets_one_clear_error(cli, tmp_path_factory, tmp_path):
    artifact = checked_out(FIRST, tmp_path_factory).artifacts("x86_64") / "reference"
    done = cli("check", "--device=x86_64", "--suite=params", f"--subject={artifact}", cwd=tmp_path)
    assert done.returncode in (2, 3)
    assert (done.stdout + done.stderr).count("Rebuild it") == 1, done.stdout + done.stderr


def test_an_image_that_the_release_exported_is_imported_and_runs(versions, tmp_path, monkeypatch):
    archive = tmp_path / "image.tar.gz"
    versions["released"].python("-m", "crossrig", "image", "export", "x86_64", archive)
    monkeypatch.setenv("CROSSRIG_CACHE_DIR", str(tmp_path / "cache"))
    image = store.import_image(archive)
    done = subprocess.run([*python_command(image.root), "-c", "print(6 * 7)"], capture_output=True)
    assert done.stdout == b"42\n", done.stderr
