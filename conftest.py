import os
import subprocess
import sys

import pytest

import crossrig

pytest_plugins = ["pytester"]


@pytest.fixture(scope="session")
def lab():
    """The built-in lab. Each xdist worker has its own."""
    with crossrig.Lab.open() as opened:
        yield opened


@pytest.fixture(scope="session")
def cli(tmp_path_factory):
    """Runs the `crossrig` command, by default in an empty folder. `env` adds variables."""

    def run(*args, cwd=None, env=None, stdin=None):
        return subprocess.run(
            [sys.executable, "-m", "crossrig", *map(str, args)],
            cwd=cwd or tmp_path_factory.mktemp("cwd"),
            env={**os.environ, **(env or {})},
            input=stdin or "",
            capture_output=True,
            text=True,
            errors="backslashreplace",
            check=False,
        )

    return run
