"""What macOS and Windows are told. Neither is here, so Python is made to look like theirs."""

import os
import subprocess
import sys

import pytest

from crossrig_rpc.deploy.bundle import bundle

PRETEND = """
import platform, sys
platform.system = lambda: {system!r}
if {system!r} == "Windows":
    sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pty", "tty"]))
"""
TESTS = """
import crossrig

def test_unrelated():
    assert crossrig.__version__
"""


@pytest.fixture(params=[("Darwin", "macOS", "Docker"), ("Windows", "Windows", "WSL 2")], ids=str)
def host(request, tmp_path):
    system, name, instead = request.param
    (tmp_path / "sitecustomize.py").write_text(PRETEND.format(system=system))

    def python(*args, refused):
        env = os.environ | {"PYTHONPATH": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run(
            [sys.executable, *args], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        said = done.stdout + done.stderr
        told = f"{name} is not supported as a host" in said and instead in said
        assert (told, done.returncode != 0) == (refused, refused), said
        return said

    python.system = system
    return python


def test_commands_and_the_api_say_what_to_use(host):
    assert "Traceback" not in host("-m", "crossrig", "check", refused=True)
    host("-c", "import crossrig; crossrig.Lab.open()", refused=True)
    if host.system == "Darwin":
        host("-m", "crossrig", "params", "--help", refused=False)


def test_an_agent_says_so_too(host):
    for way in (["-m", "crossrig_rpc.agent"], [bundle()]):
        assert "Traceback" not in host(*way, refused=True)


def test_only_tests_that_need_a_device_are_stopped(host, tmp_path):
    (tmp_path / "test_theirs.py").write_text(TESTS)
    (tmp_path / "test_ours.py").write_text("def test_add(device): pass\n")
    run = "-m", "pytest", "-p", "crossrig.plugin"
    assert "1 passed" in host(*run, "test_theirs.py", refused=False)
    assert "Traceback" not in host(*run, "--crossrig-allow-missing", "test_ours.py", refused=True)
