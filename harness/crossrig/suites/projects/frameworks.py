"""Programs that list their tests: GoogleTest's, Catch2's, doctest's, Go's and Cargo's.

Their own runners give a program's tests one process, in which a test may prepare or spoil things
for the next. So that is tried first, and if it ends well, it is the result. Otherwise each test
gets a process of its own, so that a crash costs one test, and the two runs are compared. So one
device of a pool takes all of a program, and `--rerun` runs all of one that had a failure. Tests
that `--case` picks out only run alone.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from crossrig.calls.crashes import RACE_REPORT
from crossrig.calls.programs import Command, Ended
from crossrig.suites.projects.results import FAILURES, How, Result, failed_start, passed, text_of
from crossrig.suites.projects.session import ProjectSession, Test

_RAN_NOTHING = re.compile(
    r"(?m)^\[doctest\] test cases: +0 \||^No tests ran$|^test cases: +(\d+) \| +\1 skipped$"
    r"|^\[=+\] Running 0 tests|^\[-+\] Global test environment set-up\.$"
)
"""By doctest, by Catch2 and by GoogleTest, whose environment may skip every test."""
_RAN_SOMETHING = re.compile(
    r"(?m)^\[ RUN +\]|^\[doctest\] test cases: +[1-9]"
    r"|^All tests passed|^test cases: .*[1-9]\d* passed"
)


@dataclass(frozen=True)
class Framework:
    listing: Sequence[str]
    """The arguments that make a program list its tests."""
    together: Sequence[str]
    """Those that make it run them all, and mark how each ended."""
    tests: Callable[[str, Command, Ended], Sequence[Test]]
    """From a program's name, its command and how its listing ended."""
    marks: Callable[[str], Sequence[Result]]
    """From what a program printed. The names lack the program's."""
    must_list: bool = True
    """If False, `tests` also gets a listing that failed."""


def unless_idle(result: Result) -> Result:
    """A framework that says that it ran no test has skipped, whatever its exit status."""
    output = result.output
    if result.how == "passed" and _RAN_NOTHING.search(output) and not _RAN_SOMETHING.search(output):
        return replace(result, how="skipped", why="it ran no test")
    return result


def run(
    session: ProjectSession,
    framework: Framework,
    programs: Mapping[str, Command],
    alone: bool = False,
) -> Iterator[Result]:
    programs = {
        name: command
        for name, command in programs.items()
        if session.owns(name) and session.keeps(name, as_prefix=True)
    }
    asked = [_with(command, framework.listing) for command in programs.values()]
    single: list[Test] = []
    whole: dict[str, Sequence[Test]] = {}
    for (name, command), ended in zip(programs.items(), session.ended(asked), strict=True):
        if ended.well or not framework.must_list:
            tests = framework.tests(name, command, ended)
            own = [test for test in tests if not session.project.picks or session.keeps(test.name)]
            if len(own) == len(tests) > 1:
                whole[name] = own
            else:
                single += own
        else:
            why = f"exited with status {ended.status} when asked for its tests"
            result = failed_start(name, ended, command.timeout, why)
            yield session.weighed(result, command, ended.started)
    names, commands = list(whole), [_with(programs[n], framework.together) for n in whole]
    unsettled: list[tuple[str, Ended, dict[str, Result]]] = []
    for at, ended in session.running(names, commands, 1 if alone else session.project.parallel):
        name, marks = names[at], _marks(framework, names[at], ended)
        # If it started what it should not, each test alone will show which did.
        if (
            ended.well
            and session.weighed(passed(name, ended), commands[at], ended.started).how == "passed"
        ):
            done = {key for key, mark in marks.items() if mark.how in ("passed", "skipped")}
            yield from (marks[test.name] for test in whole[name] if test.name in done)
            whole[name] = [test for test in whole[name] if test.name not in done]
        if whole[name]:
            unsettled.append((name, ended, marks))
    for name, ended, marks in unsettled:
        yield from _settled(session, framework, name, whole[name], marks, ended, alone)
    yield from session.run(single, alone)


def _settled(
    session: ProjectSession,
    framework: Framework,
    program: str,
    tests: Sequence[Test],
    marks: Mapping[str, Result],
    together: Ended,
    alone: bool,
) -> Iterator[Result]:
    """Each test runs alone, and is judged also by its mark: how it ended among the others."""
    marks_alone: dict[str, How] = {}
    seconds: list[float] = []

    def judge(test: Test, ended: Ended) -> Sequence[Result]:
        marks_alone.update({n: mark.how for n, mark in _marks(framework, program, ended).items()})
        seconds.append(ended.seconds)
        return judges[test.name](test, ended)

    judges, timeout = {test.name: test.judge for test in tests}, tests[0].command.timeout
    explained = together.well and RACE_REPORT not in text_of(together)
    for result in session.run([replace(test, judge=judge) for test in tests], alone):
        name, first = result.name, marks.get(result.name)
        if first and first.how == "failed" and result.how in ("passed", "skipped"):
            why = "passed alone, but first failed in one process with the program's other tests"
            result = Result(name, "flaky", why, first.output or text_of(together), first.seconds)
        elif first and first.how == "passed" and result.how == marks_alone.get(name) == "failed":
            session.notes.append(f"{name} fails alone, and passes after the tests before it")
            result = first
        explained |= result.how in (*FAILURES, "unstarted")
        yield result
    # The limit is for one test. But if they are quick alone, something hangs.
    if not explained and together.stopped == "time" and sum(seconds) > timeout / 2:
        session.notes.append(f"{program} took over {timeout:g} s, so its tests only ran alone")
    elif not explained:
        result = failed_start(program, together, timeout, "has a data race" * together.well)
        yield replace(
            result, why=f"its tests pass alone, but with all in one process it {result.why}"
        )


def _with(command: Command, arguments: Sequence[str]) -> Command:
    return replace(command, argv=[*command.argv, *arguments])


def _marks(framework: Framework, program: str, ended: Ended) -> dict[str, Result]:
    # Of a test that ran twice, a failure counts.
    ordered = sorted(framework.marks(text_of(ended)), key=lambda mark: mark.how == "failed")
    named = (replace(mark, name=f"{program}::{mark.name}") for mark in ordered)
    return {mark.name: mark for mark in named}
