"""`crossrig test --tx`, with a worker that lacks the controller's cache, /tmp and network."""

import json
import shlex
import sys

import pytest

from crossrig.cli import main

pytestmark = pytest.mark.slow

PROGRAM = """
#include <stdio.h>
int main(void) { int one = 1; printf("%d\\n", *(char *)&one); return 0; }
"""


@pytest.fixture
def run(cli, tmp_path):
    """The worker has a copy of the project, which is mounted where the controller has its own."""
    for name in ("project", "copy", "cache", "tmp"):
        (tmp_path / name).mkdir()
    for name in ("project", "copy"):
        (tmp_path / name / "t.c").write_text(PROGRAM)
    inside = (
        "mount --bind copy project && mount -t tmpfs none cache && mount -t tmpfs none tmp && "
        f'ip link set lo up && CROSSRIG_CACHE_DIR=$PWD/far exec {shlex.quote(sys.executable)} "$@"'
    )
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec unshare -rmn sh -c {shlex.quote(inside)} sh "$@"\n')
    python.chmod(0o755)
    env = {"CROSSRIG_CACHE_DIR": str(tmp_path / "cache"), "TMPDIR": str(tmp_path / "tmp")}
    flags = "--device=x86_64,powerpc", "--command=cc t.c -o t && ./t", "--compare=-"
    flags += f"--tx=popen//python={python}", "--json=run.json"
    return lambda: cli("test", "project", *flags, cwd=tmp_path, env=env)


def test_a_worker_elsewhere_builds_the_same_sources_or_none(run, tmp_path):
    done = run()
    assert done.returncode == 1, done.stdout + done.stderr
    (failure,) = json.loads((tmp_path / "run.json").read_text())["failures"]
    assert (failure["device"], failure["case"]) == ("powerpc", "compare::stdout")
    assert list(tmp_path.glob("far/*/powerpc-*/built"))

    (tmp_path / "copy/t.c").write_text("int main(void) { return 0; }")
    done = run()
    assert (done.returncode, "has other sources in" in done.stdout) == (3, True), done.stdout


def test_files_cannot_be_kept_from_a_worker_elsewhere(capsys, tmp_path):
    assert main(["test", str(tmp_path), "--command=true", "--keep=*", "--tx=popen"]) == 2
    assert "--keep needs every worker on this host" in capsys.readouterr().err
