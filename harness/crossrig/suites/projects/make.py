"""Projects that `make check` or `make test` tests, with or without a `configure` before.

Automake's tests each get a command of their own, through Automake's own harness. What else the
target runs, and all of a plain Makefile's, is one test, or several if it prints TAP.

Every test target runs, but one that only repeats those before it (`make_rules`).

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
from crossrig.suites.projects.make_rules import MakeRules
from crossrig.suites.projects.named_tests import (
    TEST_FOLDERS,
    is_named_as_a_test,
    programs_among,
    suggested_command,
)
from crossrig.suites.projects.programs import run_programs
from crossrig.suites.projects.results import How, Result, failure, passed, text_of
from crossrig.suites.projects.session import Judge, ProjectSession, Test
from crossrig.suites.projects.stand_ins import HOST_ONLY_TOOLS
from crossrig.toolchain.diagnostics import describe_failure
from crossrig_devices.targets import Target

_IDLE = (["passed"], ["host only"], ["no program"])
"""What a command that ran none of the project's code gives, if it ends well."""
_LACKS_A_TOOL = re.compile(
    r": ([\w.+-]+): (?:No such file or directory|(?:[Cc]ommand )?not found)\n"
    r"make\S*: \*\*\* .* Error 127\n"
)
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
        return _all_makefiles(build, [])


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
        return _all_makefiles(build, build.args)


def _all_makefiles(build: Build, args: Sequence[str]) -> list[dict[str, Any]]:
    """The tests of the top's. If that has no target for them, also those in folders of tests."""
    top = _make(build, args, build.copy)
    found = [top] if top["goals"] or top["programs"] else []
    if any(top["goals"]):
        return found
    for inner in (build.copy / name for name in TEST_FOLDERS):
        if not (inner / "Makefile").is_file():
            continue
        try:
            tests = _make(build, args, inner)
        except ToolFailed as error:
            if not found:
                raise
            build.manifest.unrun[f"make -C {inner.name}"] = str(error)
            continue
        # The top's `make` may have built them already.
        programs = top["programs"].items()
        top["programs"] = {n: p for n, p in programs if not Path(p["path"]).is_relative_to(inner)}
        if tests["goals"] or tests["programs"]:
            found.append(tests | {"prefix": inner.name if found else ""})
    if not found:
        raise BuildError(
            "the Makefile has no target check, test or tests, and builds no program that is named "
            f"as a test. Say what runs its tests, as in {suggested_command(build.project.folder)}."
        )
    return found


def _make(build: Build, args: Sequence[str], folder: Path) -> dict[str, Any]:
    """Builds one folder. Its `goals` have the names of the test programs that each one builds."""
    tests: dict[str, Any] = {"folder": str(folder), "args": list(args), "prefix": ""}
    tests |= {"goals": {}, "automake": [], "programs": {}}
    if _is_automake(folder):
        _run_make(build, args, folder)
        tests |= {"args": ["TESTS="], "automake": list(_automake(build, folder))}
        goals = _rules(build, args, folder).test_goals()
        has_more = goals != ["check"] or any(map(_has_local_check, folder.rglob("Makefile")))
        return tests | {"goals": {goal: [] for goal in goals}, "has_more": has_more}
    rules = _rules(build, args, folder)
    goals = rules.test_goals()
    if rules.default_goal not in goals:
        try:
            _run_make(build, args, folder)
        except ToolFailed:  # If it runs tests as well, their failure is not the build's.
            started = Started.read(build.started())
            ran_tests = bool(goals) or any(map(is_named_as_a_test, started.of(TARGET)))
            if not (started.last_compiled and started.ran_code_of(build.target) and ran_tests):
                raise
            made_later = {name for goal in goals for name in rules.made_by(goal)}
            if goals and rules.default_goal not in made_later:
                goals.append("")
    for made in (folder / goal for goal in rules.named_as_tests()):
        if made.is_file() and build.original_of(made) not in build.sources.files:
            made.unlink()  # Make would take the target for done.
    if not goals:
        return tests | _without_a_goal(build, args, folder)
    if folder == build.copy:
        build.test_commands = rules.commands_of(goals)
    left_off = rules.goals_with_other_tests(goals)
    make = "make" if folder == build.copy else f"make -C {folder.name}"
    for goal in left_off:
        build.manifest.turned_off[f"{make} {goal}"] = f"--command '{make} {goal}'"
    if others := [goal for goal in rules.further_goals(goals) if goal not in left_off]:
        build.manifest.notes.append(
            f"no test target makes {listed(others, 3)}. --command '{make} {others[0]}' runs that."
        )
    for goal in goals:
        names = (PurePosixPath(target).name for target in rules.made_by(goal))
        tests["goals"][goal] = sorted(filter(is_named_as_a_test, names))
    return tests


def _has_local_check(makefile: Path) -> bool:
    return bool(re.search(rb"(?m)^check-local *:", makefile.read_bytes()))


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
        "goals": {"": []} if ran else {},
        "args": ["--always-make", *args],
        "programs": _described(programs, folder),
    }


def _run_make(build: Build, args: Sequence[str], folder: Path) -> None:
    """Many Makefiles work only one step at a time."""
    try:
        build.run("building", ["make", f"-j{CORES}", *args], cwd=folder)
    except ToolFailed:
        build.run("building", ["make", *args], cwd=folder)


def _rules(build: Build, args: Sequence[str], folder: Path) -> MakeRules:
    """From Make's own listing. It asks for a goal that no Makefile has, and so fails."""
    try:
        said = build.run("reading the Makefile", ["make", "-pqr", *args, ".crossrig"], cwd=folder)
    except ToolFailed as error:
        said = error.said
        if re.search(r"(?m)^\S+:\d+: \*\*\*", said):
            raise BuildError(
                describe_failure("reading the Makefile", "make", said.rpartition("\n#")[2])
            ) from None
    build.libraries_named |= set(re.findall(r"(?<!\S)-l([\w+-]+)", said))
    return MakeRules(said)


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
    for makefile in session.tests:
        yield from _run_makefile(session, makefile)


def _run_makefile(session: ProjectSession, makefile: Mapping[str, Any]) -> Iterator[Result]:
    entries, prefix = makefile["automake"], makefile["prefix"]
    chosen = [e for e in entries if session.owns(e["name"]) and session.keeps(e["name"], True)]
    if session.in_place:
        yield from session.run([_through_harness(session, entry) for entry in chosen])
    else:
        yield from _without_make(session, chosen)
    programs = {str(Path(prefix, name)): each for name, each in makefile["programs"].items()}
    yield from run_programs(session, programs, makefile["folder"])
    make = f"make -C {prefix}" if prefix else "make"
    names = {goal: f"{make} {goal}".strip() for goal in makefile["goals"]}
    if not names or not session.owns(next(iter(names.values()))):
        return
    names = {goal: name for goal, name in names.items() if session.keeps(name, as_prefix=True)}
    if session.in_place:
        yield from _run_goals(session, makefile, names)
    elif not entries or makefile["has_more"]:
        why = (
            "make runs only for a device on this machine. For others, give --build make and "
            "--program GLOB."
        )
        yield from (Result(name, "unstarted", why) for name in names.values())


def _run_goals(
    session: ProjectSession, makefile: Mapping[str, Any], names: Mapping[str, str]
) -> Iterator[Result]:
    """One may only lint, or only build. The test programs that it leaves unrun are then run."""
    judge_goal = _judge_rest(session) if makefile["automake"] else _judge_whole(session)
    started_by: dict[str, Started] = {}
    idle: dict[str, Result] = {}

    def judge(test: Test, ended: Ended) -> Sequence[Result]:
        started_by[test.name] = Started.read(ended.started)
        return judge_goal(test, ended)

    for goal, name in names.items():
        argv = ["make", *makefile["args"], *filter(None, [goal])]
        results = list(session.run([Test(name, session.command(argv, makefile["folder"]), judge)]))
        hows = [result.how for result in results]
        if hows in _IDLE and not _ran_code(started_by[name], session.device.target):
            idle[goal] = results[0]
        else:
            yield from results
    if not idle:
        return
    made = [*map(Path, session.manifest.programs), *session.place.written()[0]]
    seen_at = {session.found_at(path): path for path in made}
    programs = programs_among(seen_at, session.device.target)
    if len(idle) < len(names):
        built = {program for goal in idle for program in makefile["goals"][goal]}
        ran = {program for started in started_by.values() for program in started.of(TARGET)}
        programs = [path for path in programs if path.name in built - ran]
    elif not programs:
        yield from idle.values()
        return
    yield from _as_preparation(idle.values())
    if programs:
        last = list(idle.values())[-1].name
        session.notes.append(f"`{last}` runs no test, so the programs that it built were run")
        top = session.found_at(Path(makefile["folder"]))
        described = {
            f"{last}::{name}": program | {"path": str(seen_at[Path(program["path"])])}
            for name, program in _described(programs, top).items()
        }
        yield from run_programs(session.undivided(), described, makefile["folder"])


def _ran_code(started: Started, target: Target) -> bool:
    # Where the host is the target, its Python is noted as a tool. `cc` starts one too.
    ran_python = any(name.startswith("python") for name in started.of(HOST_TOOL))
    return started.ran_code_of(target) or (ran_python and not started.of(COMPILED))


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
        tool = _LACKS_A_TOOL.search(said) if ended.status else None
        if tool and tool[1] not in HOST_ONLY_TOOLS:
            return [Result(test.name, "unstarted", f"it needs {tool[1]}, which this machine lacks")]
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
