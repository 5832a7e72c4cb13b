"""Projects that `make check` or `make test` tests, with or without a `configure` before.

Automake's tests each get a command of their own, through Automake's own harness. What else the
target runs, and all of a plain Makefile's, is one test, or several if it prints TAP.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from crossrig.calls.programs import Ended
from crossrig.core.errors import BuildError
from crossrig.packing.host_tools import CORES, ToolFailed
from crossrig.suites.projects import tap
from crossrig.suites.projects.building import Build
from crossrig.suites.projects.evidence import Started
from crossrig.suites.projects.results import How, Result, failure, passed, text_of
from crossrig.suites.projects.session import Judge, ProjectSession, Test
from crossrig.toolchain.diagnostics import describe_failure

_GOALS = ("check", "test", "tests")
_AUTOMAKE_RULES = Path(__file__).with_name("on_host") / "automake.mk"
_MARKS: dict[str, How] = {
    "PASS": "passed", "SKIP": "skipped", "XFAIL": "skipped",
    "FAIL": "failed", "XPASS": "failed", "ERROR": "failed",
}  # fmt: skip
_LOG_BEGINS = "crossrig: the test's log follows"
_ONE_TEST = (
    'make -s check-TESTS "TESTS=$0" "TEST_SUITE_LOG=crossrig-$$.log"; status=$?; '
    f'echo "{_LOG_BEGINS}"; '
    f'cat "$0.log" 2>/dev/null || cat "${{0%.*}}.log" 2>/dev/null; exit $status'
)


def build_configured(build: Build) -> Any:
    """--build-arg goes to `configure`."""
    build.prepare(build.packages())
    build.remove_built()
    with build.step("configuring and building"):
        if not (build.copy / "configure").exists():
            _bootstrap(build)
        script = build.copy / "configure"
        start = ["env", "./configure"] if os.access(script, os.X_OK) else ["sh", "configure"]
        build.run("configuring", [*start, *build.args])
        return _make(build, [])


def _bootstrap(build: Build) -> None:
    for name in ("autogen.sh", "bootstrap", "bootstrap.sh", "buildconf"):
        if (script := build.copy / name).is_file():
            start = ["env", f"./{name}"] if os.access(script, os.X_OK) else ["sh", name]
            build.run("making configure", start, env={"NOCONFIGURE": "1"})
            break
    if not (build.copy / "configure").exists():
        build.run("making configure", ["autoreconf", "-fi"], install="autoconf automake libtool")


def build(build: Build) -> Any:
    """--build-arg goes to each `make`."""
    build.prepare(build.packages())
    build.remove_built()
    with build.step("building with Make"):
        return _make(build, build.args)


def _make(build: Build, args: Sequence[str]) -> Any:
    if _is_automake(build.copy):
        _run_make(build, args, build.copy)
        return {"goal": "check", "args": ["TESTS="], "automake": list(_automake(build, build.copy))}
    rules = _rules(build, args)
    goal = next((goal for goal in _GOALS if _has_rule(rules, goal)), None)
    if goal is None:
        raise BuildError(
            "the Makefile has no target check, test or tests. Say what runs its tests, as in "
            "--command 'make && ./run-tests'."
        )
    if not re.search(rf"(?m)^\.DEFAULT_GOAL := {goal}$", rules):
        try:
            _run_make(build, args, build.copy)
        except ToolFailed:  # If it runs the tests as well, their failure is not the build's.
            started = Started.read(build.started())
            if not started.last_compiled or not started.ran_code_of(build.target):
                raise
    if (made := build.copy / goal).is_file() and build.original_of(made) not in build.sources.files:
        made.unlink()  # Make would take the target for done.
    return {"goal": goal, "args": list(args), "automake": []}


def _run_make(build: Build, args: Sequence[str], folder: Path) -> None:
    """Many Makefiles work only one step at a time."""
    try:
        build.run("building", ["make", f"-j{CORES}", *args], cwd=folder)
    except ToolFailed:
        build.run("building", ["make", *args], cwd=folder)


def _rules(build: Build, args: Sequence[str]) -> str:
    """Make's own listing. It asks for a goal that no Makefile has, and so fails."""
    try:
        return build.run("reading the Makefile", ["make", "-pqr", *args, ".crossrig"])
    except ToolFailed as error:
        if re.search(r"(?m)^\S+:\d+: \*\*\*", error.said):
            raise BuildError(
                describe_failure("reading the Makefile", "make", error.said.rpartition("\n#")[2])
            ) from None
        return error.said


def _has_rule(rules: str, goal: str) -> bool:
    """Not a name that only .PHONY lists, or a folder that is a prerequisite."""
    found = re.search(rf"(?m)^{goal}::?(?!=)(.*)\n((?:[#\t].*\n)*)", rules)
    return bool(found and (found[1].strip() or "\n\t" in f"\n{found[2]}"))


def _is_automake(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return b"generated by automake" in (folder / "Makefile").read_bytes()[:200]
    return False


def _automake(build: Build, folder: Path) -> Iterator[dict[str, Any]]:
    """Builds what `make check` would, in its order, and gives the tests."""
    rules = ["-f", "Makefile", "-f", str(_AUTOMAKE_RULES)]
    listing = build.run("listing the tests", ["make", "-s", *rules, "crossrig-list"], cwd=folder)
    values = {name: words.split() for name, words in re.findall(r"(?m)^@(\w+)(.*)", listing)}
    subfolders = values["SUBDIRS"]
    for name in subfolders if "." in subfolders else [*subfolders, "."]:
        if name != "." and _is_automake(folder / name):
            yield from _automake(build, Path(os.path.normpath(folder / name)))
        elif name == ".":
            if values["BUILT"]:
                _run_make(build, [*rules, "crossrig-build"], folder)
            for test in values["TESTS"]:
                yield {
                    "name": os.path.relpath(folder / test, build.copy),
                    "test": test,
                    "folder": str(folder),
                    "is_plain": not values["WRAPPED"] and test not in values["XFAIL"],
                }


def run(session: ProjectSession) -> Iterator[Result]:
    entries = session.tests["automake"]
    chosen = [e for e in entries if session.owns(e["name"]) and session.keeps(e["name"], True)]
    if session.in_place:
        yield from session.run([_through_harness(session, entry) for entry in chosen])
    else:
        yield from _without_make(session, chosen)
    name = f"make {session.tests['goal']}"
    if not session.owns(name) or not session.keeps(name, as_prefix=True):
        return
    if session.in_place:
        argv = ["make", *session.tests["args"], session.tests["goal"]]
        test = Test(name, session.command(argv, session.manifest.project), _judge_whole)
        yield from session.run([replace(test, judge=_judge_rest(session)) if entries else test])
    elif entries:
        session.notes.append("only Automake's TESTS ran, and no other rule of `make check`")
    else:
        why = (
            "make runs only for a device on this machine. For others, give --build make and "
            "--program GLOB."
        )
        yield Result(name, "unstarted", why)


def _through_harness(session: ProjectSession, entry: Any) -> Test:
    command = session.command(["sh", "-c", _ONE_TEST, entry["test"]], entry["folder"])
    return Test(entry["name"], command, _judge_automake)


def _without_make(session: ProjectSession, entries: Sequence[Any]) -> Iterator[Result]:
    tests = []
    for entry in entries:
        if entry["is_plain"]:
            argv = [f"{entry['folder']}/{entry['test']}"]
            command = session.command(argv, entry["folder"], {"srcdir": "."})
            tests.append(Test(entry["name"], command, tap.judge_status))
        else:
            why = "it needs Automake's harness, which runs only for a device on this machine"
            yield Result(entry["name"], "unstarted", why)
    yield from session.run(tests)


def _judge_automake(test: Test, ended: Ended) -> Sequence[Result]:
    said, _, log = text_of(ended).partition(f"{_LOG_BEGINS}\n")
    marks = re.findall(rf"(?m)^({'|'.join(_MARKS)}): \S+ ?(\d*)(.*)", said)
    if not ended.normally or not marks:
        return [failure(test.name, ended, test.command.timeout, "gave Automake no result")]
    output = log or said
    points = [
        Result(f"{test.name}::{number}", _MARKS[mark], f"{mark}:{rest}", output * (mark != "PASS"))
        for mark, number, rest in marks
        if number
    ]
    hows = {_MARKS[mark] for mark, _, _ in marks}
    whole = replace(
        passed(test.name, ended, "passed" if "passed" in hows else "skipped"), output=output
    )
    if "failed" in hows or ended.status:
        status = re.findall(r"\(exit status: (\d+)\)", log)[-1:]
        why = f"exited with status {status[0]}" if status else "failed"
        if marks[0][0] == "XPASS":
            why = "succeeded, though it is among XFAIL_TESTS"
        crashed = bool(status) and int(status[0]) > 128
        whole = replace(whole, how="crashed" if crashed else "failed", why=why)
    return [*points, whole]


def _judge_whole(test: Test, ended: Ended) -> Sequence[Result]:
    if ended.status and not Started.read(ended.started).last_compiled:
        why = describe_failure("building its programs", "make", text_of(ended))
        return [Result(test.name, "unstarted", why)]
    return tap.judge_line(test, ended)


def _judge_rest(session: ProjectSession) -> Judge:
    """Most Automake projects have nothing beside their TESTS."""

    def judge(test: Test, ended: Ended) -> Sequence[Result]:
        ran_something = Started.read(ended.started).ran_code_of(session.device.target)
        return _judge_whole(test, ended) if ran_something or not ended.well else []

    return judge
