"""Options and fixtures for all tests.

`pytest examples/first` loads this file too, where only the demo is installed. So nothing at its
top may need the dev extra, as the modules of tests/ do.
"""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

import crossrig

pytest_plugins = ["pytester"]

# Hundreds of tests fail a subject on purpose. Only those that ask have the failure explained.
os.environ["CROSSRIG_EXPLAIN"] = "0"
# Nor do they get the builds and inputs that are added unasked, which tests/reach turns on again.
os.environ["CROSSRIG_ADDED_BUILDS"] = os.environ["CROSSRIG_STEER"] = "0"
# Or OpenBLAS's threads spin for 0.1 s in each of the thousand processes that import NumPy.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")

# A run started in the background inherits an ignored SIGINT. It would pass that on to the commands
# that tests interrupt.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser, pluginmanager):
    add = parser.getgroup("selection", "which of crossrig's own tests run").addoption
    add("--all", action="store_true", help="also run the tests marked exhaustive")
    add("--fast", action="store_true", help="leave out the tests marked slow")
    if not pluginmanager.has_plugin("timeout"):
        parser.addini("timeout", "has no effect without pytest-timeout")


def pytest_configure(config):
    config.addinivalue_line("markers", "exhaustive: runs only with --all")
    if config.getoption("--all") and config.getoption("--fast"):
        raise pytest.UsageError("give --all or --fast, not both")


def pytest_collection_modifyitems(config, items):
    unwanted = set() if config.getoption("--all") else {"exhaustive"}
    if config.getoption("--fast"):
        unwanted.add("slow")
    kept, left_out = [], []
    for item in items:
        markers = {marker.name for marker in item.iter_markers()}
        if "exhaustive" in markers and config.pluginmanager.has_plugin("timeout"):
            item.add_marker(pytest.mark.timeout(1800))
        (left_out if markers & unwanted else kept).append(item)
    if left_out:
        config.hook.pytest_deselected(items=left_out)
        items[:] = kept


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
def pytester(pytester, monkeypatch):
    """Without labgrid's plugin, which would add 0.3 s to each run."""
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:labgrid")
    return pytester


@pytest.fixture
def start_agent(tmp_path):
    """Starts `tests.agents.Agent`s, and stops them after the test."""
    from tests.agents import Agent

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
    from tests.support import write_lab

    with contextlib.ExitStack() as labs:

        def open_one(**devices):
            write_lab(open_one.path, **devices)
            return labs.enter_context(crossrig.Lab.open(open_one.path))

        open_one.path = tmp_path / "lab.toml"
        yield open_one
