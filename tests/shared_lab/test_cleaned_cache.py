"""An agent whose folder is in the cache, where cleaners delete files and folders."""

import shutil
import subprocess

import pytest

from crossrig.cli import main
from crossrig_devices.probe import own_target
from tests.agents import Agent
from tests.support import free_port
from tests.transports.support import subject


@pytest.mark.slow
def test_it_serves_on_and_starts_again(tmp_path, open_lab, monkeypatch):
    program, cache, port = subject(own_target()), tmp_path / "cache", free_port()
    monkeypatch.setenv("CROSSRIG_CACHE_DIR", str(cache))
    work = cache / f"agents/port-{port}/work"

    def delete_files():
        subprocess.run(["find", cache, "-type", "f", "-delete"], check=True)

    def serves():
        with open_lab(board=agent.entry()).lease("board") as device:
            return device.run(program, ["exit", "3"]).returncode == 3

    agent = Agent(tmp_path / "agent", listen=f"127.0.0.1:{port}", in_cache=True)
    try:
        assert serves()
        delete_files()
        assert main(["cache", "--clear"]) == 0
        assert work.exists(), "it is in use, though its lock file was deleted"
        shutil.rmtree(cache)
        assert serves()

        agent.kill()
        (work / "left by a program").mkdir()
        delete_files()
        agent.start()
        assert serves()
    finally:
        agent.stop()
