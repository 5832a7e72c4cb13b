"""The wheel works on its own: in a new environment, from an empty folder."""

import json
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.existing.support import copied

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


@pytest.mark.exhaustive
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_has_every_way_in(tmp_path, source):
    """The git URL gives what is committed."""
    url = ROOT.as_uri().replace("file://", "git+file://localhost")  # pip wants a host.
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT, cwd=tmp_path)
        url = next(tmp_path.glob("*.whl")).as_uri()
    tools, folder = tmp_path / "venv/bin", copied("cmake", tmp_path)
    run(sys.executable, "-m", "venv", "--without-pip", tools.parent, cwd=folder)
    pip = sys.executable, "-m", "pip", "--python", tools / "python"
    run(*pip, "install", "--no-compile", f"crossrig[hub] @ {url}", cwd=folder)
    crossrig, devices = tools / "crossrig", ("--device=x86_64", "--device=powerpc")

    assert "PASS" in run(crossrig, "check", "--device=powerpc", cwd=folder)
    (folder / "twice.c").write_text("unsigned twice(unsigned x) { return 2 * x; }")
    function = "--subject=twice.c", "--function=twice(x)"
    assert "PASS" in run(crossrig, "check", *function, *devices, cwd=folder)
    tested = subprocess.run([crossrig, "test", *devices], cwd=folder, capture_output=True)
    assert tested.returncode == 1, tested.stderr
    assert b"fails on powerpc: all big-endian" in tested.stdout

    argv = [crossrig, "hub", "--demo", "--listen=127.0.0.1:0"]
    with subprocess.Popen(argv, cwd=folder, stdout=subprocess.PIPE, text=True) as demo:
        try:
            ready, _, hint = (demo.stdout.readline() for _ in range(3))
            with urlopen(f"{ready.split()[-1]}/sign-in", timeout=60) as page:
                assert b"<script" in page.read()
            lab = shlex.split(hint)[-1]
            assert "board2" in run(crossrig, "devices", "--lab", lab, cwd=folder)
        finally:
            demo.terminate()
    shutil.rmtree(tools.parent)
