"""Programs that list their tests: GoogleTest's, Go's and Cargo's.

Their own runners give a program's tests one process, in which a test may prepare or spoil things
for the next. So that is tried first, and if it ends well, it is the result. Otherwise each test
gets a process of its own, so that a crash costs one test, and the two runs are compared. So one
device of a pool takes all of a program, and `--rerun` runs all of one that had a failure. Tests
that `--case` picks out only run alone.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from crossrig.calls.programs import Command, Ended
from crossrig.suites.projects.session import (
    FAILURES,
    How,
    Result,
    Session,
    Test,
    failed_start,
    last_lines,
)


@dataclass(frozen=True)
class Framework:
    listing: Sequence[str]
    """The arguments that make a program list its tests."""
    together: Sequence[str]
    """Those that make it run them all, and mark how each ended."""
    tests: Callable[[str, Command, str], Sequence[Test]]
    """From a program's name, its command and its list."""
    marks: Callable[[str], Sequence[tuple[str, How]]]
    """From what a program printed. The names lack the program's."""


def run(
    session: Session, framework: Framework, programs: Mapping[str, Command], alone: bool = False
) -> Iterator[Result]:
    programs = {
        name: command
        for name, command in programs.items()
        if session.owns(name) and session.keeps(name, as_prefix=True)
    }
    asked = [_with(each, framework.listing) for each in programs.values()]
    single: list[Test] = []
    whole: dict[str, Sequence[Test]] = {}
    for (name, command), ended in zip(programs.items(), session.ended(asked), strict=True):
        if _ended_well(ended):
            tests = framework.tests(name, command, ended.stdout.decode(errors="replace"))
            own = [test for test in tests if not session.project.picks or session.keeps(test.name)]
            if len(own) == len(tests) > 1:
                whole[name] = own
            else:
                single += own
        else:
            why = f"exited with status {ended.status} when asked for its tests"
            yield failed_start(name, ended, command.timeout, why)
    names, commands = list(whole), [_with(programs[n], framework.together) for n in whole]
    unsettled: list[tuple[str, Ended, dict[str, How]]] = []
    for at, ended in session.driver.run(commands, 1 if alone else session.project.parallel):
        name, marks = names[at], _marks(framework, names[at], ended)
        if _ended_well(ended):
            done = {t.name for t in whole[name] if marks.get(t.name) in ("passed", "skipped")}
            yield from (Result(t.name, marks[t.name]) for t in whole[name] if t.name in done)
            whole[name] = [test for test in whole[name] if test.name not in done]
        if whole[name]:
            unsettled.append((name, replace(ended, stdout=ended.stdout[-20_000:]), marks))
    for name, ended, marks in unsettled:
        explained, timeout = _ended_well(ended), programs[name].timeout
        seconds: list[float] = []
        timed = [_timed(test, seconds) for test in whole[name]]
        for result in _each_alone(session, framework, name, timed, marks, ended, alone):
            explained |= result.how in FAILURES
            yield result
        # The limit is for one test. But if they are quick alone, something hangs.
        if not explained and ended.stopped == "time" and sum(seconds) > timeout / 2:
            session.notes.append(f"{name} took over {timeout:g} s, so its tests only ran alone")
        elif not explained:
            result = failed_start(name, ended, timeout)
            why = f"its tests pass alone, but with all in one process it {result.message}"
            yield replace(result, message=why)
    yield from session.run(single, alone)


def _timed(test: Test, seconds: list[float]) -> Test:
    def judge(_: Test, ended: Ended) -> Sequence[Result]:
        seconds.append(ended.seconds)
        return test.judge(test, ended)

    return replace(test, judge=judge)


def _with(command: Command, arguments: Sequence[str]) -> Command:
    return replace(command, argv=[*command.argv, *arguments])


def _ended_well(ended: Ended) -> bool:
    return ended.normally and not ended.status


def _marks(framework: Framework, program: str, ended: Ended) -> dict[str, How]:
    found = framework.marks(ended.stdout.decode(errors="replace"))
    # Of a test that ran twice, a failure counts.
    ordered = sorted(found, key=lambda mark: mark[1] == "failed")
    return {f"{program}::{name}": how for name, how in ordered}


def _each_alone(
    session: Session,
    framework: Framework,
    program: str,
    tests: Sequence[Test],
    marks: Mapping[str, How],
    together: Ended,
    alone: bool,
) -> Iterator[Result]:
    """Each test is judged also by its mark, which says how it ended among the others."""
    marks_alone: dict[str, How] = {}

    def watched(test: Test) -> Test:
        def judge(_: Test, ended: Ended) -> Sequence[Result]:
            marks_alone.update(_marks(framework, program, ended))
            return test.judge(test, ended)

        return replace(test, judge=judge)

    for result in session.run([watched(test) for test in tests], alone):
        name, first = result.name, marks.get(result.name)
        if first == "failed" and result.how in ("passed", "skipped"):
            why = "passed alone, but first failed in one process with the program's other tests"
            yield Result(name, "flaky", f"{why}\n{last_lines(together)}")
        elif first == "passed" and result.how == marks_alone.get(name) == "failed":
            session.notes.append(f"{name} fails alone, and passes after the tests before it")
            yield Result(name, "passed")
        else:
            yield result
