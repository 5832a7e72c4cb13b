import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.calls.fixtures import program
from tests.shared_lab.network import Network


@pytest.fixture
def threads():
    with ThreadPoolExecutor(16) as pool:
        yield pool


@pytest.fixture
def start_holder(open_lab):
    """Starts holder.py on the latest lab file. Gives its process, and its program's id."""
    holders = []

    def start(what="hang", prefix=()):
        argv = [
            sys.executable,
            Path(__file__).with_name("holder.py"),
            open_lab.path,
            program(),
            what,
        ]
        holders.append(subprocess.Popen([*prefix, *argv], stdout=subprocess.PIPE, text=True))
        return holders[-1], int(holders[-1].stdout.readline())

    yield start
    for holder in holders:
        holder.kill()
        holder.wait()
        holder.stdout.close()


@pytest.fixture
def network():
    with contextlib.closing(Network()) as made:
        yield made
