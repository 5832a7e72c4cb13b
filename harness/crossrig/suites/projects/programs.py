"""Plain test programs. One passes by exiting with 0 and skips with 77, unless it prints TAP."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from crossrig.calls.programs import Ended
from crossrig.core.errors import BuildError
from crossrig.suites.projects import googletest
from crossrig.suites.projects.building import Build
from crossrig.suites.projects.session import How, Result, Session, Test, failure
from crossrig.suites.projects.tree import target_of
from crossrig.toolchain import compiler
from crossrig.toolchain.artifact import Artifact

_SKIP_STATUS = 77
_IS_CXX = {".c": False, ".cc": True, ".cpp": True, ".cxx": True}
_SIGNS_OF_TAP = r"TAP version \d|(not )?ok \d|Bail out!"
_POINT = re.compile(r"(not )?ok\b *(\d*) *(?:- *)?(.*?) *(?:(?<!\\)# *((?i:skip|todo)).*)?")


def build(build: Build) -> Artifact:
    project = build.project
    if not project.build_command:
        build.tree.add_folder(project.folder, build.left_out)
        return _collect(build, project.folder)
    build.needs_cxx = build.has_cxx_sources()
    toolchain = build.toolchain()
    with build.folder(project.build_command, toolchain.cc) as folder:
        state, note = build.source_state(), folder / "built"
        if not note.exists() or note.read_text() != state:
            note.unlink(missing_ok=True)
            build.copy_source(folder / "source")
            # What was built here for another CPU would look up to date.
            for path in (folder / "source").rglob("*"):
                stale = path.suffix in (".o", ".a", ".so") or os.access(path, os.X_OK)
                if stale and (path.suffix == ".a" or target_of(path)) and not path.is_symlink():
                    path.unlink()
            env = {"CC": toolchain.cc, "CXX": toolchain.cxx, "AR": toolchain.ar}
            env |= dict.fromkeys(["CFLAGS", "CXXFLAGS"] * bool(build.job.cflags), build.job.cflags)
            variables = {name: shlex.join(words) for name, words in env.items()}
            variables["CROSSRIG_HOST"] = build.target.gnu_triple
            command = ["sh", "-c", project.build_command]
            with build.step(f"running {project.build_command}"):
                build.tool("building", command, cwd=folder / "source", env=variables)
            note.write_text(state)
        build.tree.add_folder(folder / "source", lambda path: path.suffix == ".o", built=True)
        return _collect(build, folder / "source")


def _collect(build: Build, folder: Path) -> Artifact:
    tests: dict[str, dict[str, str | bool]] = {}
    for pattern in build.project.programs:
        found = [folder / n for n in sorted(glob.glob(pattern, root_dir=folder, recursive=True))]  # noqa: PTH207
        usable = [path for path in found if _is_test(build, path)]
        if not usable:
            others = sorted({str(target) for path in found if (target := target_of(path))})
            hint = f", only for {', '.join(others)}" if others else ""
            raise BuildError(f"--program {pattern!r} matches no program for {build.target}{hint}")
        for path in usable:
            program = _compiled(build, path) if path.suffix in _IS_CXX else path
            at = path.with_suffix("") if path.suffix in _IS_CXX else path
            if target_of(program):
                build.tree.add_file(program, at=at)
            if not at.is_relative_to(folder):
                build.tree.folders.append(str(at))
            # The folder is left out, as it often names the target.
            name = path.name
            if name in tests and tests[name]["path"] != str(at):
                name = os.path.relpath(path, folder)
            gtest = target_of(program) is not None and googletest.is_googletest(program)
            tests[name] = {"path": str(at), "googletest": gtest}
    return build.finish({"folder": str(folder), "programs": tests})


def _is_test(build: Build, path: Path) -> bool:
    if not path.is_file() or path.suffix in _IS_CXX:
        return path.is_file()
    with path.open("rb") as file:
        runs = file.read(2) == b"#!" or target_of(path) == build.target
    return runs and os.access(path, os.X_OK)


def _compiled(build: Build, source: Path) -> Path:
    cxx, flags = _IS_CXX[source.suffix], build.job.cflags
    build.needs_cxx |= cxx
    toolchain = build.toolchain()
    objects = compiler.compile_all(toolchain, [compiler.Source(source, flags)])
    return compiler.link(toolchain, objects, [*flags, "-lm", "-pthread"], cxx=cxx)


def run(session: Session) -> Iterator[Result]:
    plain, holders = [], {}
    for name, program in session.tests["programs"].items():
        command = session.command([program["path"], *session.project.args], session.tests["folder"])
        if program["path"] not in session.programs and session.driver.emulator:
            session.notes.append(
                "scripts run on the host's CPU, and only what they start is emulated"
            )
        if program["googletest"]:
            holders[name] = command
        elif session.owns(name) and session.keeps(name, as_prefix=True):
            plain.append(Test(name, command, judge))
    yield from session.run(plain)
    yield from googletest.run(session, holders)


def judge(test: Test, ended: Ended) -> Sequence[Result]:
    lines = ended.stdout.decode(errors="replace").splitlines()
    plans = [int(found[1]) for line in lines if (found := re.match(r"1\.\.(\d{1,9})\b", line))]
    is_tap = plans or any(re.match(_SIGNS_OF_TAP, line) for line in lines)
    points = list(_points(test.name, lines)) if is_tap else []
    why = next((line for line in lines if is_tap and line.startswith("Bail out!")), "")
    if ended.normally and not why and not points and (ended.status == _SKIP_STATUS or plans == [0]):
        return [Result(test.name, "skipped")]
    if is_tap and not why and plans[:1] != [len(points)]:
        why = (
            f"gave {len(points)} of the {plans[0]} results in its plan" if plans else "gave no plan"
        )
    if is_tap and not why and (number := _missing_number(lines)):
        why = f"gave no result with the number {number}"
    if why or not ended.normally:  # Its own cause, so that a known wrong result cannot hide it.
        cut_short = failure(test.name, ended, test.command.timeout, why)
        return [*points, replace(cut_short, how="crashed") if ended.normally else cut_short]
    bad = sum(each.how == "failed" for each in points)
    if bad or ended.status:
        why = f"failed {bad} of its {len(points)} tests" * bool(bad)
        return [*points, failure(test.name, ended, test.command.timeout, why)]
    idle = points and all(each.how == "skipped" for each in points)
    return [*points, Result(test.name, "skipped" if idle else "passed")]


def _missing_number(lines: Sequence[str]) -> int | None:
    """A result that is given twice must not stand in for another."""
    points = [found for line in lines if (found := _POINT.fullmatch(line))]
    given = {found[2].lstrip("0") or str(at) for at, found in enumerate(points, 1)}
    return next((n for n in range(1, len(points) + 1) if str(n) not in given), None)


def _points(program: str, lines: Sequence[str]) -> Iterator[Result]:
    """They go by number, since a description may hold values that differ between CPUs."""
    count = 0
    for at, line in enumerate(lines):
        if not (found := _POINT.fullmatch(line)):
            continue
        count += 1
        said = [line]
        for later in lines[at + 1 : at + 20]:
            if not later.startswith(("#", " ")):
                break
            said.append(later)
        directive = (found[4] or "").lower()
        how: How = "failed" if found[1] else "passed"
        how = "skipped" if directive == ("todo" if found[1] else "skip") else how
        yield Result(f"{program}::{count}", how, "\n".join(said))
