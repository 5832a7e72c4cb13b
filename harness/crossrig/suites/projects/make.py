"""Projects that `make check` or `make test` tests, with or without a `configure` before.

Automake's tests each get a command of their own, through Automake's own harness. What else the
target runs, and all of a plain Makefile's, is one test, or several if it prints TAP.

Small projects often have no such target, or one that only builds. Their tests are then the programs
that the build made and that are named as tests.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from crossrig.calls.programs import Ended
from crossrig.core.errors import BuildError
from crossrig.core.text import listed
from crossrig.packing import debian
from crossrig.packing.host_tools import CORES, ToolFailed
from crossrig.suites.projects import cxx_frameworks, tap
from crossrig.suites.projects.building import Build
from crossrig.suites.projects.evidence import COMPILED, HOST_TOOL, TARGET, Started
from crossrig.suites.projects.named_tests import TEST_FOLDERS, is_named_as_a_test, programs_among
from crossrig.suites.projects.programs import run_programs
from crossrig.suites.projects.results import How, Result, failure, passed, text_of
from crossrig.suites.projects.session import Judge, ProjectSession, Test
from crossrig.toolchain.diagnostics import describe_failure

_GOALS = (
    *("check", "test", "tests", "run-tests", "run_tests", "runtests"),
    *("unittest", "unittests", "unit-test", "unit-tests"),
)
_IDLE = (["passed"], ["host only"], ["no program"])
"""What a command that ran none of the project's code gives, if it ends well."""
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
        return _make(build, [], build.copy)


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
        return _make(build, build.args, build.copy)


def _make(build: Build, args: Sequence[str], folder: Path) -> Any:
    tests = {"folder": str(folder), "args": list(args), "automake": [], "programs": {}}
    if _is_automake(folder):
        _run_make(build, args, folder)
        automake = list(_automake(build, folder))
        return tests | {"goals": ["check"], "args": ["TESTS="], "automake": automake}
    rules = _rules(build, args, folder)
    build.libraries_named |= set(re.findall(r"(?<!\S)-l([\w+-]+)", rules))
    goals = [goal for goal in _GOALS if _has_rule(rules, goal)]
    if not goals or not re.search(rf"(?m)^\.DEFAULT_GOAL := {goals[0]}$", rules):
        try:
            _run_make(build, args, folder)
        except ToolFailed:  # If it runs the tests as well, their failure is not the build's.
            started = Started.read(build.started())
            ran_tests = bool(goals) or any(map(is_named_as_a_test, started.of(TARGET)))
            if not (started.last_compiled and started.ran_code_of(build.target) and ran_tests):
                raise
    for made in (folder / goal for goal in goals):
        if made.is_file() and build.original_of(made) not in build.sources.files:
            made.unlink()  # Make would take the target for done.
    if goals:
        within = {goal: _prerequisites(rules, goal) for goal in goals}
        return tests | {"goals": goals, "within": within}
    if found := _without_a_goal(build, args, folder):
        return tests | found
    for inner in (folder / name for name in TEST_FOLDERS):
        if (inner / "Makefile").is_file():
            return _make(build, args, inner)
    raise BuildError(
        "the Makefile has no target check, test or tests, and builds no program that is named "
        "as a test. Say what runs its tests, as in --command 'make && ./run-tests'."
    )


def _without_a_goal(build: Build, args: Sequence[str], folder: Path) -> dict[str, Any]:
    """The tests of a Makefile that has no target for them, after a plain `make`, if any."""
    ran = [name for name in Started.read(build.started()).of(TARGET) if is_named_as_a_test(name)]
    made = (p for p in folder.rglob("*") if build.original_of(p) not in build.sources.files)
    programs = [path for path in programs_among(made, build.target) if path.name not in ran]
    if not ran and not programs:
        return {}
    found = [f"`make`, which runs {listed(ran, 3)}"] if ran else []
    found += [path.name for path in programs]
    build.manifest.notes.append(
        f"its Makefile has no test target, so the tests are {listed(found)}"
    )
    return {
        "goals": [""] if ran else [],
        "args": ["--always-make", *args],
        "programs": _described(programs, folder),
    }


def _run_make(build: Build, args: Sequence[str], folder: Path) -> None:
    """Many Makefiles work only one step at a time."""
    try:
        build.run("building", ["make", f"-j{CORES}", *args], cwd=folder)
    except ToolFailed:
        build.run("building", ["make", *args], cwd=folder)


def _rules(build: Build, args: Sequence[str], folder: Path) -> str:
    """Make's own listing. It asks for a goal that no Makefile has, and so fails."""
    try:
        return build.run("reading the Makefile", ["make", "-pqr", *args, ".crossrig"], cwd=folder)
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


def _prerequisites(rules: str, goal: str) -> list[str]:
    """With the goal itself if it has commands of its own."""
    found = re.search(rf"(?m)^{goal}::?(?!=)(.*)\n((?:[#\t].*\n)*)", rules)
    assert found
    return found[1].split() + ([goal] if "\n\t" in f"\n{found[2]}" else [])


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
    yield from run_programs(session, session.tests["programs"], session.tests["folder"])
    names = {goal: f"make {goal}".strip() for goal in session.tests["goals"]}
    if not names or not session.owns(next(iter(names.values()))):
        return
    names = {goal: name for goal, name in names.items() if session.keeps(name, as_prefix=True)}
    if session.in_place:
        yield from _run_goals(session, names)
    elif entries:
        session.notes.append("only Automake's TESTS ran, and no other rule of `make check`")
    elif names:
        why = (
            "make runs only for a device on this machine. For others, give --build make and "
            "--program GLOB."
        )
        yield Result(next(iter(names.values())), "unstarted", why)


def _run_goals(session: ProjectSession, names: Mapping[str, str]) -> Iterator[Result]:
    """Stops at the first that runs the project's code. One before it may only lint, or build."""
    is_automake = bool(session.tests["automake"])
    judge_goal = _judge_rest(session) if is_automake else _judge_whole(session)
    idle: list[Result] = []
    ran_nothing: set[str] = set()

    def judge(test: Test, ended: Ended) -> Sequence[Result]:
        started = Started.read(ended.started)
        # Where the host is the target, its Python is noted as a tool. `cc` starts one too.
        ran_python = any(name.startswith("python") for name in started.of(HOST_TOOL))
        ran_python &= not started.of(COMPILED)
        if ended.well and not (ran_python or started.ran_code_of(session.device.target)):
            ran_nothing.add(test.name)
        return judge_goal(test, ended)

    for goal, name in names.items():
        argv = ["make", *session.tests["args"], *filter(None, [goal])]
        command = session.command(argv, session.tests["folder"])
        results = list(session.run([Test(name, command, judge)]))
        if name not in ran_nothing or [result.how for result in results] not in _IDLE:
            yield from _as_preparation(idle)
            yield from results
            session.notes += _other_goals(session, goal)
            return
        idle += results
    if not idle:
        return
    made = [*map(Path, session.manifest.programs), *session.place.written()[0]]
    seen_at = {session.found_at(path): path for path in made}
    if programs := programs_among(seen_at, session.device.target):
        session.notes.append(
            f"`{idle[-1].name}` runs no test, so the programs that it built were run"
        )
        yield from _as_preparation(idle)
        top = session.found_at(Path(session.tests["folder"]))
        described = {
            f"{idle[-1].name}::{name}": program | {"path": str(seen_at[Path(program["path"])])}
            for name, program in _described(programs, top).items()
        }
        yield from run_programs(session.undivided(), described, session.tests["folder"])
    else:
        yield from idle


def _other_goals(session: ProjectSession, ran: str) -> Iterator[str]:
    """Names those after it, unless they are only other names for what it ran."""
    goals, within = session.tests["goals"], session.tests.get("within", {})
    for goal in goals[goals.index(ran) + 1 :]:
        if not {ran, *within[ran]}.issuperset(within[goal]) and goal not in within[ran]:
            yield f"`make {ran}` ran, and `make {goal}` did not: --command 'make {goal}' runs it"


def _as_preparation(results: Iterable[Result]) -> Iterator[Result]:
    return (replace(result, how="no program", why="it ran no test") for result in results)


def _described(programs: Iterable[Path], top: Path) -> dict[str, Any]:
    """As `run_programs` takes them."""
    return {
        os.path.relpath(path, top): {
            "path": str(path),
            "problem": "",
            "framework": cxx_frameworks.framework_of(str(path)),
        }
        for path in programs
    }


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
    # With serial-tests, what the test itself prints lies among the harness's lines.
    own = re.escape(PurePosixPath(test.name).name)
    marks = re.findall(rf"(?m)^({'|'.join(_MARKS)}): (?:\S*/)?{own}(?!\S) ?(\d*)(.*)", said)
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


def _judge_whole(session: ProjectSession) -> Judge:
    def judge(test: Test, ended: Ended) -> Sequence[Result]:
        said = text_of(ended)
        lacks_a_file = re.search(r"(?m)^make\S*: \*\*\* No rule to make target", said)
        if not ended.status or (Started.read(ended.started).last_compiled and not lacks_a_file):
            return tap.judge_line(test, ended)
        first, _, rest = describe_failure("building its programs", "make", said).partition("\n")
        lines = [first, debian.advice_for(said, session.device.target), rest]
        return [Result(test.name, "unstarted", "\n".join(filter(None, lines)))]

    return judge


def _judge_rest(session: ProjectSession) -> Judge:
    """Most Automake projects have nothing beside their TESTS."""

    def judge(test: Test, ended: Ended) -> Sequence[Result]:
        ran_something = Started.read(ended.started).ran_code_of(session.device.target)
        return _judge_whole(session)(test, ended) if ran_something or not ended.well else []

    return judge
