"""scripts/setup, with the real apt's plans for a private repository. Nothing is installed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.apt_repository import make_apt, stanza

ROOT = Path(__file__).parents[2]


def tool(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def run_setup(folder, root=True, **env):
    (folder / "scripts/packages").mkdir(parents=True)
    (folder / "scripts/packages/demo.txt").write_text("gcc-powerpc-linux-gnu qemu absent\n")
    for name in ("scripts/setup", "pyproject.toml", "requirements.lock"):
        shutil.copy(ROOT / name, folder / name)
    tool(folder / ".venv/bin/pip", f'echo "$@" > {folder}/pip')
    tool(folder / ".venv/bin/python", "")
    tool(folder / ".venv/bin/crossrig", f'echo "$@" > {folder}/crossrig')
    tool(folder / "bin/id", "echo 1000")
    tool(folder / "bin/sudo", f'[ "$1" != -n ] || exit {0 if root else 1}\nexec "$@"')
    apt = shutil.which("apt-get")
    tool(
        folder / "bin/apt-get",
        f'case "$*" in update*) ;; *--simulate*) exec {apt} "$@" ;;\n'
        f'*) exec {apt} --simulate --allow-unauthenticated "$@" > {folder}/done ;; esac',
    )
    env = os.environ | env | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
    return subprocess.run(
        [folder / "scripts/setup", "demo"], env=env, capture_output=True, text=True
    )


def test_it_removes_no_package_and_brings_zig(tmp_path):
    offered = stanza("gcc-powerpc-linux-gnu", Conflicts="gcc-multilib", Filename="a.deb", Size=1)
    offered += stanza("qemu", Filename="b.deb", Size=1)
    installed = stanza("gcc-multilib", Status="install ok installed")
    config = make_apt(tmp_path / "apt", {"main/binary-amd64/Packages": offered}, "main", installed)
    done = run_setup(tmp_path, APT_CONFIG=config, DPKG_ADMINDIR=str(tmp_path / "apt/dpkg"))
    assert done.returncode == 0, done.stderr
    assert "Leaving out gcc-powerpc-linux-gnu, since apt would remove gcc-multilib" in done.stdout
    assert "does not offer absent" in done.stdout
    steps = [line.split()[:2] for line in (tmp_path / "done").read_text().splitlines()]
    assert [step for step in steps if step[0] in ("Inst", "Remv")] == [["Inst", "qemu"]]
    assert ".[ziglang]" in (tmp_path / "pip").read_text()


def test_with_no_root_it_installs_no_package_and_has_crossrig_fetch_the_tools(tmp_path):
    done = run_setup(tmp_path, root=False)
    assert (done.returncode, (tmp_path / "done").exists()) == (0, False), done.stderr
    assert (tmp_path / "crossrig").read_text() == "setup --minimal\n"


@pytest.mark.parametrize(("system", "words"), [("Darwin", "Docker"), ("MINGW64_NT-10.0", "WSL")])
def test_other_hosts_are_told_what_to_use(tmp_path, system, words):
    tool(tmp_path / "bin/uname", f"echo {system}")
    done = run_setup(tmp_path)
    assert (done.returncode, words in done.stderr) == (2, True)
    assert not (tmp_path / "pip").exists()
