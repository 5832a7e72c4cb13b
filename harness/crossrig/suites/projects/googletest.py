"""GoogleTest programs."""

import mmap
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from crossrig.calls.programs import Command, Ended
from crossrig.suites.projects import frameworks
from crossrig.suites.projects.session import How, Result, Session, Test, failure

_MARKS: dict[str, How] = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}


def is_googletest(program: Path) -> bool:
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        return data.find(b"This program contains tests written using ") >= 0 or (
            data.find(b"\0libgtest") >= 0
        )


def run(session: Session, programs: Mapping[str, Command], alone: bool = False) -> Iterator[Result]:
    framework = frameworks.Framework(["--gtest_list_tests"], ["--gtest_color=no"], _tests, _marks)
    return frameworks.run(session, framework, programs, alone)


def _marks(output: str) -> list[tuple[str, How]]:
    found = re.findall(r"\[ +(OK|FAILED|SKIPPED) +\] ([^\s,]+)", output)
    return [(name, _MARKS[mark]) for mark, name in found]


def _tests(program: str, command: Command, listing: str) -> Sequence[Test]:
    tests, suite = [], ""
    for line in listing.splitlines():
        if found := re.fullmatch(r"(\S+\.)(  # .*)?", line):
            suite = found[1]
        elif suite and (found := re.fullmatch(r"  (\S+)(  # .*)?", line)):
            argv = [*command.argv, f"--gtest_filter={suite}{found[1]}", "--gtest_color=no"]
            tests.append(Test(f"{program}::{suite}{found[1]}", replace(command, argv=argv), _judge))
    # One that lists nothing has a main() of its own, and is judged as a whole.
    return tests or [Test(program, command, _judge)]


def _judge(test: Test, ended: Ended) -> Sequence[Result]:
    own, output = test.name.rpartition("::")[2], ended.stdout.decode(errors="replace")
    marks = re.findall(rf"\[ +(RUN|OK|FAILED|SKIPPED) +\] {re.escape(own)}(?![\w/])", output)
    why = ""
    if "FAILED" in marks:
        why = "failed"
        # What lies between the two marks is the test's own account.
        if said := re.search(r"\[ RUN +\] \S+\n(.*?)\[  FAILED  \]", output, re.DOTALL):
            ended = replace(ended, stdout=said[1].encode())
    elif marks == ["RUN"] and not ended.status:
        why = "exited in the middle of the test"
    if why or ended.status or not ended.normally:
        return [failure(test.name, ended, test.command.timeout, why)]
    disabled = not marks and re.search(r"(^|[./])DISABLED_", own)
    none_ran = not marks and "Running 0 tests" in output
    return [
        Result(test.name, "skipped" if disabled or none_ran or "SKIPPED" in marks else "passed")
    ]
