"""Building images on Ubuntu 22.04's archive layout, and beside a builder that is suspended."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from crossrig_devices.images import apt, from_sources, turns
from crossrig_devices.images.tools import ImageError
from tests.apt_repository import make_apt, stanza
from tests.support import wait_until

BUILDER = """
import sys
from pathlib import Path
from crossrig_devices.images import turns
turns._BEAT_SECONDS = 0.05
folder = Path(sys.argv[1])
with turns.turn(folder, "mips", print), turns.scratch(folder) as work:
    print(work, flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("components", "python", "advice"),
    [
        ("main universe multiverse", "3.11", None),
        ("main universe", "3.12", "sudo apt-get install python3.11$"),
        ("main", "3.11", "add-apt-repository universe"),
    ],
)
def test_python_is_found_in_universe(tmp_path, monkeypatch, components, python, advice):
    indexes = {}
    for component, name in {
        "main": "python3.10",
        "universe": "python3.11",
        "multiverse": "x",
    }.items():
        indexes[f"{component}/binary-amd64/Packages"] = stanza(name)
        indexes[f"{component}/source/Sources"] = stanza(name, Binary=name)
    monkeypatch.setenv("APT_CONFIG", make_apt(tmp_path, indexes, components))
    monkeypatch.setattr(from_sources, "host_pythons", lambda: {python: "python"})
    (entry,) = (mirror.entry("deb-src") for mirror in apt.system_mirrors())
    assert "multiverse" not in entry
    private = apt.PrivateApt(tmp_path / "private", [entry.replace(" ", " [trusted=yes] ", 1)])
    private.update()
    if advice:
        with pytest.raises(ImageError, match=advice):
            from_sources._buildable_python(private)
    else:
        assert from_sources._buildable_python(private) == ("3.11", "python")


def test_a_builder_is_waited_for_only_while_it_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "_BEAT_SECONDS", 0.05)
    monkeypatch.setattr(turns, "_SILENT_SECONDS", 2)
    said = []

    def build():
        with turns.turn(tmp_path, "mips", said.append), turns.scratch(tmp_path):
            pass

    argv, pipe = [sys.executable, "-c", BUILDER, tmp_path], subprocess.PIPE
    with ThreadPoolExecutor() as pool, subprocess.Popen(argv, stdin=pipe, stdout=pipe) as first:
        try:
            theirs = tmp_path / first.stdout.readline().decode().strip()
            second = pool.submit(build)
            wait_until(lambda: said)
            with pytest.raises(TimeoutError):
                second.result(3)
            first.send_signal(signal.SIGSTOP)
            second.result(60)
            assert "has been stopped" in said[-1]
            assert theirs.exists(), "it may yet be resumed"
        finally:
            first.kill()
    build()
    assert not list(tmp_path.glob(".*"))
