"""The cache over time: lost files, its quota, stopped builders and a full disk."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from crossrig.cases.project import Project
from crossrig.cases.suite import Job
from crossrig.cli import main
from crossrig.core.errors import InputError
from crossrig.packing import debian
from crossrig.suites.projects import kinds
from crossrig.toolchain import cache, compiler, quota
from crossrig.toolchain.linking import runner_sources
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.images import guest
from crossrig_devices.targets import TARGETS

PRELUDE = """
import sys
from crossrig.toolchain import cache
def make(output):
    output.write_bytes(sys.argv[1].encode() * 100_000)
    return cache.Made([])
"""
USE = "print(cache.cached(sys.argv[1], 'thing', make), flush=True); sys.stdin.read()"


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSRIG_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def start(letter, code=USE):
    argv = [sys.executable, "-c", PRELUDE + code, letter]
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def use(letter):
    """The path of a product of 100 kB, for a process that has since ended."""
    return start(letter).communicate()[0].strip()


def test_a_cache_that_lost_its_files_but_not_its_folders_heals(root):
    def compile_one():
        (made,) = compiler.compile_all(find_toolchain(TARGETS["x86_64"]), runner_sources()[:1])
        return made.read_bytes()

    first = compile_one()
    subprocess.run(["find", root, "-type", "f", "-delete"], check=True)
    assert compile_one() == first
    assert quota.oldest_user() is not None


def test_a_build_prunes_what_was_used_longest_ago(root, monkeypatch):
    a, b, _ = use("a"), use("b"), use("a")
    monkeypatch.setenv("CROSSRIG_CACHE_QUOTA", "150K")
    os.utime(root / "build/pruned", (0, 0))
    c = use("c")
    assert list(map(os.path.exists, (a, b, c))) == [True, False, True]
    monkeypatch.setenv("CROSSRIG_CACHE_QUOTA", "lots")
    with pytest.raises(InputError, match="CROSSRIG_CACHE_QUOTA is 'lots'"):
        quota.prune_if_due()


def test_clearing_spares_what_is_running(root, capsys):
    idle, busy = use("a"), use("b")
    folders = [
        root / name for name in ("agents/port-1/work", "agents/port-2/work", "images/v1/mips")
    ]
    for folder in folders:
        folder.mkdir(parents=True)
    with start("b") as user, (root / "agents/port-2/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert user.stdout.readline().strip() == busy
        assert main(["cache"]) == 0
        assert "quota 4,096.0 MiB" in capsys.readouterr().out
        assert Path(idle).exists()
        assert main(["cache", "--clear", "--images"]) == 0
        assert "Kept what a running check" in capsys.readouterr().out
        assert list(map(os.path.exists, (idle, busy, *folders))) == [False, True, False, True, True]
    assert main(["cache", "--clear"]) == 0
    assert list(map(os.path.exists, (busy, *folders))) == [False, False, False, True]
    assert main(["cache", "--clear", "--images"]) == 0
    assert not folders[2].exists()


def test_a_suspended_builder_is_named_and_then_passed(monkeypatch, capsys):
    monkeypatch.setattr(cache, "_SILENT_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(cache, "_WAIT_SECONDS", 0.05)

    def make(output):
        output.write_text("mine")
        return cache.Made([])

    with start("a", "cache.cached('a', 'thing', lambda _: input('locked\\n'))") as other:
        try:
            assert other.stdout.readline() == "locked\n"
            other.send_signal(signal.SIGSTOP)
            assert cache.cached("a", "thing", make).read_text() == "mine"
        finally:
            other.kill()
    assert "Waiting for another build of thing" in capsys.readouterr().err


@pytest.mark.parametrize("size", ["64k", "700k"])
def test_a_nearly_full_cache_is_named(root, size):
    """A real small disk, in a mount namespace of its own."""
    root.mkdir()
    code = "import crossrig; crossrig.build(target='x86_64')"
    shell = f'mount -t tmpfs -o size={size} none "$0" && exec "$@"'
    argv = ["unshare", "-rm", "sh", "-c", shell, root, sys.executable, "-c", code]
    said = subprocess.run(argv, capture_output=True, text=True, check=False).stderr
    assert f"BuildError: the cache, {root}, is nearly full" in said
    assert "crossrig cache --clear" in said


def test_an_agent_that_a_full_cache_stops_names_it(root):
    root.mkdir()
    shell = 'mount -t tmpfs -o size=4k none "$0" && echo > "$0/fill" && exec "$@"'
    check = [sys.executable, "-m", "crossrig", "check", "--device", "x86_64", "--no-settings"]
    argv = ["unshare", "-rm", "sh", "-c", shell, root, *check]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    assert done.returncode == 3
    assert "set CROSSRIG_CACHE_DIR to another disk" in done.stdout


def test_clearing_takes_only_what_crossrig_made(root):
    names = ["build/c", "build/files", "build/users", "agents/007/work", "projects/thesis"]
    theirs = [root / name / "mine" for name in (*names, "images/v1/photos", "images/video/mips")]
    ours = ["projects/mips-0123456789ab", "projects/apt-mips", "images/vm1/mips-linux-image"]
    for name in ours:
        (root / name).mkdir(parents=True)
    for path in theirs:
        path.parent.mkdir(parents=True)
        path.touch()
    built = use("a")
    assert main(["cache", "--clear", "--images"]) == 0
    assert [path for path in (built, *theirs) if Path(path).exists()] == theirs
    assert not any((root / name).exists() for name in ours)


def test_what_a_virtual_machine_boots_is_fetched_again_if_a_file_is_lost(root, monkeypatch):
    def kernel(apt, package, work, into):
        for name in (guest.KERNEL, "virtio.ko"):
            (into / name).touch()

    monkeypatch.setattr(guest, "_apt", lambda *_: None)
    monkeypatch.setattr(guest, "_kernel", kernel)
    monkeypatch.setattr(guest, "_userland", lambda *args: (args[-1] / guest.USERLAND).touch())
    userland, folder = guest.ensure_guest(TARGETS["s390x"], "linux")
    for pattern in ("*.ko", "*"):
        subprocess.run(["find", root, "-type", "f", "-name", pattern, "-delete"], check=True)
        guest.ensure_guest(TARGETS["s390x"], "linux")
        assert (userland.exists(), (folder / "virtio.ko").exists()) == (True, True)


def test_packages_are_unpacked_again_if_a_file_is_lost(monkeypatch):
    def unpack(packages, into, left_out):
        for name in ("zlib.h", "libz.a"):
            (into / name).touch()

    apt = SimpleNamespace(has_package=bool, unpack=unpack)
    monkeypatch.setattr(debian, "apt_for", lambda _: contextlib.nullcontext(apt))
    (debian.unpacked(TARGETS["s390x"], ["zlib1g-dev"]) / "zlib.h").unlink()
    assert (debian.unpacked(TARGETS["s390x"], ["zlib1g-dev"]) / "zlib.h").exists()


def test_a_project_whose_build_lost_a_file_is_built_again(root, tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "t.c").write_text("int main(void) { return 0; }")
    job = Job(project=Project(folder=folder, kind="programs", programs=("t.c",)))
    for pattern in ("projects/*/built/**/t", "projects/*/bin/cc"):
        kinds.build(job, TARGETS["x86_64"])
        (lost,) = root.glob(pattern)
        lost.unlink()
        kinds.build(job, TARGETS["x86_64"])
        assert lost.exists()
