"""Plain test programs, their sources, or scripts."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from crossrig.calls.programs import Ended
from crossrig.core.errors import BuildError
from crossrig.packing.executables import linking_of, start_of, target_of
from crossrig.packing.host_tools import CORES, ToolFailed
from crossrig.suites.projects import cxx_frameworks, tap
from crossrig.suites.projects.building import Build
from crossrig.suites.projects.evidence import Started
from crossrig.suites.projects.frameworks import unless_idle
from crossrig.suites.projects.results import Result
from crossrig.suites.projects.session import ProjectSession, Test

_COMPILERS = {".c": "cc", ".cc": "c++", ".cpp": "c++", ".cxx": "c++"}
_SCRIPTS = (".sh", ".bash", ".py", ".pl", ".t")


def build(build: Build) -> Any:
    project = build.project
    build.prepare(build.packages())
    tests: dict[str, dict[str, Any]] = {}
    if project.build_command:
        build.remove_built()
        if said := _failed_tests_of_build(build):
            failed = {"path": "", "problem": "", "framework": "", "failure": said}
            return {project.build_command: failed}
    to_compile = []
    for pattern in project.programs:
        for path, problem in _matches(build, pattern):
            program = path.with_suffix("") if path.suffix in _COMPILERS else path
            # The folder is left out, as it often names the target.
            name = path.name
            if name in tests and tests[name]["path"] != str(program):
                name = os.path.relpath(path, build.copy)
            tests[name] = {"path": str(program), "problem": problem}
            if path.suffix in _COMPILERS and path not in to_compile:
                to_compile.append(path)
    if any(_COMPILERS[path.suffix] == "c++" for path in to_compile):
        build.require_cxx()
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(lambda source: _compile(build, source), to_compile))
    for test in tests.values():
        test["framework"] = cxx_frameworks.framework_of(test["path"])
        if target_of(test["path"]) and not test["problem"]:
            build.manifest.programs.append(test["path"])
    return tests


def _failed_tests_of_build(build: Build) -> str:
    """Runs --build. If that is such as `make check`, and its tests fail, gives what it printed."""
    try:
        build.run_build_command()
    except ToolFailed as error:
        started = Started.read(build.started())
        runs_tests = re.search(r"\b(check|c?tests?)\b", build.project.build_command)
        if not (runs_tests and started.last_compiled and started.ran_code_of(build.target)):
            raise
        return error.said
    return ""


def _matches(build: Build, pattern: str) -> list[tuple[Path, str]]:
    """Each with why it cannot run, if it cannot. Files that are no programs are left out."""
    inside = glob.escape(str(build.copy_of(Path("/")))) + pattern if pattern[0] == "/" else pattern
    names = sorted(glob.glob(inside, root_dir=build.copy, recursive=True))  # noqa: PTH207
    found = [Path(os.path.normpath(build.copy / name)) for name in names]
    problems = {path: why for path in found if (why := _problem(build, path)) is not None}
    usable = {path.name for path, why in problems.items() if not why}
    if not usable:
        others = sorted({str(target) for path in found if (target := target_of(path))})
        hint = f", only for {', '.join(others)}" if others else ""
        for path, why in problems.items() if not others else ():
            hint = f". {path.name} cannot run, as {why}"
        raise BuildError(f"--program {pattern!r} matches no program for {build.target}{hint}")
    # A pattern may span a folder for each target.
    return [(path, why) for path, why in problems.items() if not why or path.name not in usable]


def _problem(build: Build, path: Path) -> str | None:
    if not path.is_file():
        return None
    if path.suffix in _COMPILERS:
        return ""
    target, start = target_of(path), start_of(path)
    if start.startswith(b"\x7fELF"):
        if not linking_of(path).is_program:
            return None
        if target != build.target:
            return f"it is built for {target or 'another CPU'}"
    elif not start.startswith(b"#!"):
        is_meant = path.suffix in _SCRIPTS
        return "its first line does not start with #!" if is_meant else None
    return "" if os.access(path, os.X_OK) else "it is not executable. Run chmod +x on it."


def _compile(build: Build, source: Path) -> None:
    program = source.with_suffix("")
    if program.is_dir():
        raise BuildError(f"{source.name} cannot be compiled, as a folder has its program's name")
    words = [os.path.relpath(source, build.copy), "-o", str(program), "-lm", "-pthread"]
    if words[0].startswith(("-", "@")):
        words[0] = f"./{words[0]}"
    build.run(f"compiling {source.name}", [_COMPILERS[source.suffix], *words])


def run(session: ProjectSession) -> Iterator[Result]:
    return run_programs(session, session.tests, session.manifest.project)


def run_programs(
    session: ProjectSession, programs: Mapping[str, Any], folder: str
) -> Iterator[Result]:
    """Each has a `path`, a `framework`, and a `problem` if it cannot run."""
    plain, holders = [], {}
    for name, program in programs.items():
        if said := program.get("failure"):
            if session.owns(name):
                yield Result(f"{name}/start", "no-start", "failed, so no program was run", said)
            continue
        argv = [program["path"], *session.project.args]
        command = session.command(argv, folder)
        if cxx_frameworks.can_be_split(program["framework"], argv) and not program["problem"]:
            holders[name] = program["framework"], command
        elif not session.owns(name) or not session.keeps(name, as_prefix=True):
            continue
        elif program["problem"]:
            yield Result(name, "unstarted", program["problem"])
        else:
            plain.append(Test(name, command, _judge))
    yield from session.run(plain)
    yield from cxx_frameworks.run(session, holders)


def _judge(test: Test, ended: Ended) -> Sequence[Result]:
    return [unless_idle(result) for result in tap.judge_program(test, ended)]
