import contextlib
import os
import signal
import subprocess
import sys

import pytest

import crossrig
from tests.agents import Agent
from tests.support import write_lab

pytest_plugins = ["pytester"]

# A run started in the background inherits an ignored SIGINT. It would pass that on to the commands
# that tests interrupt.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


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


@pytest.fixture
def start_agent(tmp_path):
    """Starts `tests.agents.Agent`s, and stops them after the test."""
    agents = []

    def start(*flags, **options):
        agents.append(Agent(tmp_path / f"agent{len(agents)}", *flags, **options))
        return agents[-1]

    yield start
    for agent in agents:
        agent.stop()


@pytest.fixture
def open_lab(tmp_path):
    """Writes a lab file from name=keys and opens it. `open_lab.path` is the latest file."""
    with contextlib.ExitStack() as labs:

        def open_one(**devices):
            write_lab(open_one.path, **devices)
            return labs.enter_context(crossrig.Lab.open(open_one.path))

        open_one.path = tmp_path / "lab.toml"
        yield open_one
