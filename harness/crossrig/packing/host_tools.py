"""Runs the tools of a build on this machine, in folders of the cache."""

import contextlib
import hashlib
import os
import re
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from crossrig.core.errors import BuildError, ToolchainMissing
from crossrig.core.locks import holding
from crossrig.core.text import printable
from crossrig.toolchain import quota
from crossrig.toolchain.diagnostics import describe_failure
from crossrig_devices import host_programs
from crossrig_devices.cache import cache_dir
from crossrig_devices.repeating import every
from crossrig_devices.targets import Target

CORES = len(os.sched_getaffinity(0))
_at_once = threading.Semaphore(2)  # Each build uses every core.
_running = threading.local()
_PROGRESS_SECONDS = 15


class ToolFailed(BuildError):
    """`said` has all that the tool printed."""

    said = ""


def key_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def say(text: str) -> None:
    sys.stderr.write(printable(text) + "\n")


def cache_folder(name: str) -> Path:
    return cache_dir("projects").resolve() / name


def results_folder(project: Path) -> Path:
    """For a project's logs and replays. It is pruned as the project's builds are."""
    folder = cache_folder(f"results-{key_of(project)}")
    folder.mkdir(exist_ok=True)
    (folder / "project").write_bytes(bytes(project))
    return folder


@contextlib.contextmanager
def locked(name: str) -> Iterator[Path]:
    """A folder of the cache, which no other process writes meanwhile."""
    quota.register(cache_dir("build"))  # So `crossrig cache --clear` leaves it.
    folder = cache_folder(name)
    waiting = f"Waiting for {folder}, which another device or run is using"
    lock = folder.with_name(f"{name}.lock")
    with holding(lock, lambda: say(waiting), quiet_seconds=_PROGRESS_SECONDS):
        folder.mkdir(exist_ok=True)
        yield folder


@contextlib.contextmanager
def step(target: Target, text: str) -> Iterator[None]:
    """Says what starts, and now and then that it goes on."""
    started, outputs = time.monotonic(), list[Path]()

    def tick() -> None:
        count = _last_count(outputs[-1]) if outputs else ""
        say(f"{target}: {text}{count} ({time.monotonic() - started:.0f} s)")

    say(f"{target}: {text}")
    _running.outputs = outputs
    with every(_PROGRESS_SECONDS, tick):
        yield


def _last_count(output: Path) -> str:
    """Such as Ninja's [12/80]."""
    try:
        counts = re.findall(rb"(?m)^\[[ \d/%]+\]", output.read_bytes()[-10_000:])
    except FileNotFoundError:
        return ""
    return f" {counts[-1].decode()}" if counts else ""


def run_tool(
    target: Target,
    doing: str,
    argv: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    install: str = "",
) -> str:
    """Returns its standard output. `env` is added. `install` names its Debian package."""
    name = Path(argv[0]).name
    variables = {**os.environ, "LC_ALL": "C.UTF-8", **(env or {})}
    if not shutil.which(argv[0], path=variables.get("PATH")):
        remedy = f"sudo apt-get install {install or name}"
        if name in ("cmake", "ctest", "make", "meson", "ninja"):
            remedy += " (or, with no root: crossrig setup)"
        raise ToolchainMissing(f"{doing} needs {name}. Install it with: {remedy}")
    # Files and not pipes, which a daemon that the build starts would hold open.
    with _at_once, tempfile.NamedTemporaryFile() as output, tempfile.TemporaryFile() as errors:
        getattr(_running, "outputs", []).append(Path(output.name))
        done = host_programs.run(
            argv, cwd=cwd, env=variables, stdout=output, stderr=errors, guarded=True
        )
        errors.seek(0)
        printed, complaints = (
            os.fsdecode(Path(output.name).read_bytes()),
            os.fsdecode(errors.read()),
        )
    if done.returncode:
        said = f"{printed}\n{complaints}"
        error = ToolFailed(describe_failure(f"{doing} for {target}", name, said))
        error.said = said
        raise error
    return printed
