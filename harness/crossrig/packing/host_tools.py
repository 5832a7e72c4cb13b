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

from filelock import FileLock, Timeout

from crossrig.core.errors import BuildError, ToolchainMissing
from crossrig.core.text import printable
from crossrig.toolchain import quota
from crossrig_devices import host_programs
from crossrig_devices.cache import cache_dir
from crossrig_devices.targets import Target

CORES = len(os.sched_getaffinity(0))
_at_once = threading.Semaphore(2)  # Each build uses every core.
_running = threading.local()
_PROGRESS_SECONDS = 15
_SHOWN_LINES, _SHOWN_COLUMNS = 25, 300
_CAUSES = (
    r":\d+: (fatal )?error:|undefined reference|multiple definition|cannot find -l",
    r"^error\[|\.go:\d+",
    r"CMake Error|configure: error:|\bERROR:",
    r"\berror:|Error:",
    r"not found|\*\*\* ",
)
"""The first error of the likeliest kind is the cause."""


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
    lock = FileLock(folder.with_name(f"{name}.lock"))
    try:
        lock.acquire(timeout=_PROGRESS_SECONDS)
    except Timeout:
        say(f"Waiting for {folder}, which another device or run is using")
        lock.acquire()
    try:
        folder.mkdir(exist_ok=True)
        yield folder
    finally:
        lock.release()


@contextlib.contextmanager
def step(target: Target, text: str) -> Iterator[None]:
    """Says what starts, and now and then that it goes on."""
    started, done = time.monotonic(), threading.Event()
    outputs: list[Path] = []

    def tick() -> None:
        while not done.wait(_PROGRESS_SECONDS):
            count = _last_count(outputs[-1]) if outputs else ""
            say(f"{target}: {text}{count} ({time.monotonic() - started:.0f} s)")

    say(f"{target}: {text}")
    _running.outputs = outputs
    threading.Thread(target=tick, daemon=True).start()
    try:
        yield
    finally:
        done.set()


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


def describe_failure(doing: str, tool: str, said: str) -> str:
    """The first line holds the first error, and the lines around that follow."""
    lines = [line.rstrip() for line in said.splitlines() if line.strip()] or ["it said nothing"]
    causes = (at for sign in _CAUSES for at, line in enumerate(lines) if re.search(sign, line))
    at = next(causes, len(lines) - 1)
    goes_on = lines[at].endswith(":")
    cause = " ".join(line.strip() for line in lines[at : at + 1 + goes_on])
    cause = re.sub(r"^/\S*ld(\.\w+)?: ", "", cause)
    start = max(at - 5, 0)
    shown = [f"  {line[:_SHOWN_COLUMNS]}" for line in lines[start : start + _SHOWN_LINES]]
    return "\n".join([f"{doing} failed: {cause[:500]}", f"{tool} said:", *shown])
