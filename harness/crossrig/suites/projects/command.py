"""`--command`: one line of shell, and what `--compare` and `--then` do with what it leaves.

Those two need every cell's run of the command. Each is made once, by the first worker that needs
it, and saved in the run's exchange folder. No worker holds a device while it waits for another.
"""

import contextlib
import os
import pickle
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from crossrig.calls.programs import Ended
from crossrig.core.errors import Error, ToolchainMissing
from crossrig.packing.sources import patterns
from crossrig.suites.projects import cargo, comparing, tap
from crossrig.suites.projects.building import Build
from crossrig.suites.projects.parts import Part
from crossrig.suites.projects.results import Result, text_of
from crossrig.suites.projects.session import ProjectSession, Test

_NAME, _OUTPUT = "command", "-"
_NOT_FOUND_STATUS = 127
_OF_A_BUILD = re.compile(
    r"(^|/)(CMakeFiles|meson-\w+|\.deps|\.libs|autom4te\.cache|target/[\w-]+-linux-\w+)/"
    r"|(^|/)(Makefile|CMakeCache\.txt|config\.(log|status)|compile_commands\.json|\.ninja_\w+)$"
    r"|\.(h|hpp|c|cc|cpp|d|la|lo|cmake|ninja|pc|gcda|gcno|pyc)$"
)


@dataclass
class _File:
    name: str
    """From the project's folder."""
    saved: Path
    is_executable: bool
    is_data: bool


@dataclass
class _Run:
    """What the command did in one cell."""

    results: list[Result] = field(default_factory=list)
    output: bytes = b""
    files: list[_File] = field(default_factory=list)
    """In the order in which they were written."""
    notes: list[str] = field(default_factory=list)
    problem: str = ""
    """Why it did not run."""

    @property
    def is_evidence(self) -> bool:
        return bool(self.results) and self.results[-1].how == "passed"


def build(build: Build) -> Any:
    build.prepare(build.packages())
    build.remove_built(but_own=True)
    if (build.copy / "Cargo.toml").is_file():
        with contextlib.suppress(ToolchainMissing):  # Cargo will say so, if it is used.
            cargo.act_as_target(build)
    build.run_build_command()
    own = (path for path in build.sources.regular_files() if os.access(path, os.X_OK))
    build.manifest.programs += [str(build.copy_of(path)) for path in own if build.is_own(path)]


def run(part: Part) -> Iterator[Result]:
    if part.shard != 0:
        return
    if not (part.project.compared_files or part.project.then):
        yield from part.each_result(lambda session: session.run([_test(session, _NAME)]))
        return
    with contextlib.ExitStack() as stack:
        folder = part.exchange or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        own_name = part.context.cell.name
        part.notes += part.manifest.notes
        own = _run_in(part, own_name, folder)
        if own.problem:
            raise Error(own.problem)
        part.notes += own.notes
        runs = {cell.name: _run_in(part, cell.name, folder) for cell in part.context.cells}
        yield from own.results
        if own.is_evidence:
            yield from _compared(part, runs)
            yield from _then(part, runs)


def _test(session: ProjectSession, name: str, line: str = "", **env: str) -> Test:
    argv = [
        "sh",
        "-c",
        session.manifest.inside(line or session.project.command, session.project.folder),
    ]

    def judge(test: Test, ended: Ended) -> Sequence[Result]:
        if ended.status == _NOT_FOUND_STATUS and not session.in_place:
            said = text_of(ended).strip().rpartition("\n")[2]
            return [Result(name, "unstarted", f"{said}. Build on this machine, with --build.")]
        return tap.judge_line(test, ended)

    return Test(name, session.command(argv, session.manifest.project, env), judge)


def _run_in(part: Part, cell: str, exchange: Path) -> _Run:
    folder = exchange / f"command-{quote(cell, safe='')}"
    with FileLock(f"{folder}.lock"):
        if not (folder / "run").exists():
            folder.mkdir(exist_ok=True)
            try:
                with part.context.other(cell) as context:
                    done = _run_and_save(Part(context, 0), folder)
            except Error as error:
                done = _Run(problem=str(error))
            (folder / "run").write_bytes(pickle.dumps(done))
        found: _Run = pickle.loads((folder / "run").read_bytes())
        return found


def _run_and_save(part: Part, folder: Path) -> _Run:
    done = _Run()
    with part.session() as session:
        test = _test(session, _NAME)

        def judge(_: Test, ended: Ended) -> Sequence[Result]:
            # Each cell has its own folder, whose name must not count as a difference.
            done.output = os.fsencode(session.unmapped(os.fsdecode(ended.stdout)))
            return test.judge(test, ended)

        apart = Test(_NAME, replace(test.command, errors_apart=True), judge)
        results = sorted(session.run([apart]), key=lambda result: result.name == _NAME)
        done.results = [session.in_users_terms(result) for result in results]
        for number, path in enumerate(session.place.written()[0]):
            content, name = session.place.read(path), session.name_of(path)
            saved = folder / f"{number}{path.suffix}"
            saved.write_bytes(content)
            is_program = content.startswith((b"\x7fELF", b"#!"))
            is_built = (
                is_program or content.startswith(b"!<arch>") or bool(_OF_A_BUILD.search(name))
            )
            done.files.append(_File(name, saved, is_program, not is_built))
    done.notes = part.notes
    return done


def _compared(part: Part, runs: dict[str, _Run]) -> Iterator[Result]:
    """The first cell whose command passed gives what is expected."""
    globs, own = part.project.compared_files, part.context.cell.name
    usable = {cell: run for cell, run in runs.items() if run.is_evidence}
    if globs and len(usable) < 2:
        yield Result("compare", "unstarted", "--compare needs a second device whose command passes")
        return
    first = next(iter(usable))

    def result(name: str, why: str, details: str = "") -> Result:
        return Result(f"compare::{name}", "failed" if why else "passed", why, details)

    if _OUTPUT in globs:
        if not any(run.output for run in usable.values()):
            yield Result("compare::stdout", "unstarted", "the command printed nothing to compare")
        else:
            outputs = usable[own].output, usable[first].output
            yield result("stdout", *comparing.of_bytes(*outputs, first, part.project.tolerance))
    files = {cell: {file.name: file.saved for file in run.files} for cell, run in usable.items()}
    names: set[str] = set()
    for glob in (glob for glob in globs if glob != _OUTPUT):
        matching = set(patterns([glob]).match_files(n for each in files.values() for n in each))
        if not matching:
            yield Result(f"compare::{glob}", "unstarted", "the command wrote no such file")
        names |= matching
    for name in sorted(names):
        first = next(cell for cell in usable if name in files[cell])
        if name not in files[own]:
            yield result(name, f"was not written, as it was on {first}")
        else:
            paths = files[own][name], files[first][name]
            yield result(name, *comparing.of_files(*paths, first, part.project.tolerance))


def _then(part: Part, runs: dict[str, _Run]) -> Iterator[Result]:
    """Each time it has this cell's own programs, and only the other cell's data."""
    own = runs[part.context.cell.name]
    for cell, other in runs.items() if part.project.then else ():
        name = f"then::from {cell}"
        data = [file for file in other.files if file.is_data]
        if not other.is_evidence:
            yield Result(name, "unstarted", f"the command did not pass on {cell}")
        elif not data:
            yield Result(name, "unstarted", f"the command wrote no data file on {cell}")
        elif part.context.keeps(name, as_prefix=True):
            with part.session(keep_files=False) as session:
                for file in (*(file for file in own.files if not file.is_data), *data):
                    path = Path(os.path.normpath(Path(session.manifest.project, file.name)))
                    session.place.write(path, file.saved.read_bytes(), file.is_executable)
                test = _test(session, name, part.project.then, CROSSRIG_FROM=cell)
                yield from map(session.in_users_terms, session.run([test]))
