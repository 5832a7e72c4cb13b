"""The wheel works on its own: in a new environment, from an empty folder."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = [ROOT / "devices/crossrig_devices", ROOT / "rpc/crossrig_rpc", ROOT / "harness/crossrig"]

pytestmark = pytest.mark.slow


def run(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_runs_check_and_a_users_tests(tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)  # From the sdist.
    (wheel,) = tmp_path.glob("*.whl")
    sources = {
        str(path.relative_to(package.parent))
        for package in PACKAGES
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {*sources, "crossrig_rpc/v1/agent.proto"} <= set(archive.namelist())

    tools, folder = tmp_path / "venv/bin", tmp_path / "empty"
    folder.mkdir()
    run(sys.executable, "-m", "venv", "--without-pip", tools.parent, cwd=folder)
    pip = sys.executable, "-m", "pip", "--python", tools / "python"
    # The lock holds ml-dtypes back, so this is where the version that users get is tried.
    pins = (ROOT / "requirements.lock").read_text().splitlines(keepends=True)
    (tmp_path / "pins").write_text("".join(pin for pin in pins if "ml-dtypes" not in pin))
    run(*pip, "install", "--no-compile", "-c", tmp_path / "pins", wheel, cwd=folder)

    reports = "--json=out.json", "--html=out.html"
    run(tools / "crossrig", "check", "--device=powerpc64", *reports, cwd=folder)
    (device,) = json.loads((folder / "out.json").read_text())["devices"]
    assert all(counts["passed"] for counts in device["suites"].values())
    assert device["suites"]["broadcast"]["passed"] >= 20_000
    assert device["suites"]["params"]["passed"] >= 300
    run(tools / "crossrig", "bundle", "agent.pyz", cwd=folder)

    shutil.copytree(ROOT / "examples/first", folder, dirs_exist_ok=True)
    assert "12 passed" in run(tools / "pytest", cwd=folder)
    shutil.rmtree(tools.parent)
