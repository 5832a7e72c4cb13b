"""What the builds of every kind of project share: a folder, the tools, and the manifest.

A build ends in a manifest: the packs of its files, and what its kind needs to run the tests. The
plan pins that as the build's artifact.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from crossrig.cases.project import Project
from crossrig.cases.suite import Job
from crossrig.core.errors import BuildError, ToolchainMissing
from crossrig.core.text import printable
from crossrig.suites.projects.tree import Tree, source_filter, walk
from crossrig.toolchain import cache, compiler, quota
from crossrig.toolchain.artifact import Artifact
from crossrig.toolchain.diagnostics import describe_failure
from crossrig.toolchain.toolchains import Toolchain, find_toolchain
from crossrig_devices.cache import cache_dir
from crossrig_devices.guard import Guard
from crossrig_devices.targets import Target

CORES = len(os.sched_getaffinity(0))
_at_once = threading.Semaphore(2)  # Each build uses every core.
_PROGRESS_SECONDS = 15
_SAID_LINES = 25
_DRIVER = compiler.C_DIR / "driver"


def key_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


@contextlib.contextmanager
def locked(*name: str) -> Iterator[Path]:
    """A folder of the cache, which no other process writes meanwhile."""
    quota.register(cache_dir("build"))  # So `crossrig cache --clear` leaves it.
    folder = cache_dir("projects", *name).resolve()
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        yield folder


@dataclass
class Build:
    """One project for one target."""

    job: Job
    project: Project
    target: Target

    def __post_init__(self) -> None:
        self.tree = Tree(self.target)
        self.library_dirs: list[Path] = []
        self.notes: list[str] = []
        self.compiler = self._progress = ""
        self.needs_cxx = False
        self.left_out = source_filter(self.project.folder, self.project.excluded_files)

    @contextlib.contextmanager
    def step(self, text: str) -> Iterator[None]:
        """Says what starts, and now and then that it goes on."""
        started, done = time.monotonic(), threading.Event()

        def say(more: str) -> None:
            sys.stderr.write(printable(f"{self.target}: {text}{more}") + "\n")

        def tick() -> None:
            while not done.wait(_PROGRESS_SECONDS):
                say(f" {self._progress}".rstrip() + f" ({time.monotonic() - started:.0f} s)")

        say("")
        threading.Thread(target=tick, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def toolchain(self) -> Toolchain:
        return find_toolchain(self.target, self.job.toolchain, cxx=self.needs_cxx)

    def has_cxx_sources(self) -> bool:
        files = walk(self.project.folder, self.left_out)
        return any(path.suffix in compiler.CXX_SUFFIXES for path in files)

    def folder(self, *settings: object) -> contextlib.AbstractContextManager[Path]:
        """It is kept for the next run with the same settings, so that builds are incremental."""
        project, job = self.project, self.job
        key = key_of(project.folder, project.kind, job.cflags, project.build_args, *settings)
        return locked(f"{self.target}-{key}")

    def source_state(self) -> str:
        """Changes when any file of the project does."""
        files = (path for path in walk(self.project.folder, self.left_out) if path.is_file())
        return key_of([(path, cache.file_digest(path), path.stat().st_mode) for path in files])

    def copy_source(self, to: Path) -> None:
        """For tools that write beside the sources."""
        shutil.rmtree(to, ignore_errors=True)
        to.mkdir()
        for path in walk(self.project.folder, self.left_out):
            copy = to / path.relative_to(self.project.folder)
            if path.is_symlink() and path.resolve().is_relative_to(self.project.folder):
                copy.symlink_to(os.path.relpath(path.resolve(), path.parent.resolve()))
            elif path.is_dir():
                copy.mkdir()
            else:
                shutil.copy2(path, copy)

    def tool(
        self,
        doing: str,
        argv: Sequence[str | Path],
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        install: str = "",
    ) -> str:
        """Returns its standard output. It and its children never outlive this process."""
        name = Path(argv[0]).name
        if not shutil.which(argv[0]):
            remedy = f"sudo apt-get install {install or name}"
            raise ToolchainMissing(f"{doing} needs {name}. Install it with: {remedy}")
        with (
            _at_once,
            subprocess.Popen(
                argv,
                cwd=cwd or self.project.folder,
                env={**os.environ, "LC_ALL": "C.UTF-8", **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            ) as process,
        ):
            guards = [Guard.of_group(process.pid, on_ctrl_c=each) for each in (False, True)]
            try:
                output, errors = map(os.fsdecode, self._communicate(process))
                for guard in guards:
                    guard.disarm()
            finally:
                for guard in guards:
                    guard.fire()
        if process.returncode:
            raise BuildError(_failure(f"{doing} for {self.target}", name, errors, output))
        return output

    def _communicate(self, process: "subprocess.Popen[bytes]") -> tuple[bytes, bytes]:
        while True:
            try:
                return process.communicate(timeout=_PROGRESS_SECONDS / 5)
            except subprocess.TimeoutExpired as running:
                counts = re.findall(rb"(?m)^\[[ \d/%]+\]", (running.output or b"")[-10_000:])
                self._progress = counts[-1].decode() if counts else ""
            finally:
                self._progress *= process.returncode is None

    def finish(self, tests: Any) -> Artifact:
        """`tests` is JSON data for the kind's own `run`."""
        toolchain = self.toolchain()
        sources = [
            compiler.Source(_DRIVER / f"{n}.c", ("-O1",)) for n in ("main", "commands", "wire")
        ]
        driver = compiler.link(
            toolchain, compiler.compile_all(toolchain, sources), ["-static"], cxx=False
        )
        preload = None
        if any(loader for loader, *_ in self.tree.programs.values()) and not toolchain.for_android:
            source = compiler.Source(_DRIVER / "paths.c", ("-O1", "-fPIC", "-fno-builtin"))
            objects = compiler.compile_all(toolchain, [source])
            # Binding a symbol at its first call takes more stack than a death test may have.
            flags = ["-shared", "-Wl,-z,now", "-ldl"]
            preload = compiler.link(toolchain, objects, flags, cxx=False)
        self.tree.add_libraries(lambda name: self._places(toolchain, name), preload)
        manifest = {"driver": str(driver), "notes": self.notes, "tests": tests}
        content = json.dumps(manifest | self.tree.to_json()).encode()
        path, digest = compiler.generated("manifest", content), hashlib.sha256(content).hexdigest()
        return Artifact(path, digest, self.target, self.compiler or toolchain.version)

    def _places(self, toolchain: Toolchain, name: str) -> Iterator[Path]:
        yield from (folder / name for folder in self.library_dirs)
        asked = subprocess.run([*toolchain.cc, f"-print-file-name={name}"], capture_output=True)
        if (found := Path(os.fsdecode(asked.stdout).strip())).is_absolute():
            yield found
        yield from Path("/usr", self.target.gnu_triple).glob(f"lib*/{name}")
        yield Path("/usr/local/lib", name)


def _failure(doing: str, tool: str, errors: str, output: str) -> str:
    """The first line holds the first error. Advice on subjects does not apply here."""
    said = f"{errors}\n{output}"
    first, _, rest = describe_failure(doing, tool, said).partition("\n")
    lines = [line.strip() for line in said.splitlines() if line.strip()]
    if not re.search(r":\d+: (fatal )?error:|undefined reference|multiple definition", first):
        marks = (": error:", ": fatal error:", "error[", "CMake Error", ".go:", "Error:", "ERROR:")
        found = (at for mark in marks for at, line in enumerate(lines) if mark in line)
        if (at := next(found, None)) is not None:
            cause = " ".join(lines[at : at + 1 + lines[at].endswith(":")])
            first = f"{doing} failed: {cause[:400]}"
    return "\n".join([first, *rest[rest.find(f"{tool} said:") :].split("\n")[:_SAID_LINES]])
