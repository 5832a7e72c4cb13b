"""GoogleTest programs."""

import re
from collections.abc import Sequence
from dataclasses import replace

from crossrig.calls.programs import Command, Ended
from crossrig.suites.projects import frameworks
from crossrig.suites.projects.results import How, Result, failure, passed, text_of
from crossrig.suites.projects.session import Test

_MARKS: dict[str, How] = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}
_LINE = re.compile(r"\[ +(RUN|OK|FAILED|SKIPPED) +\] ([^\s,]+)(?:.*\((\d+) ms\))?.*\n?")


def names(listing: str) -> list[str]:
    """From what --gtest_list_tests printed."""
    found, suite = [], ""
    for line in listing.splitlines():
        if heading := re.fullmatch(r"(\S+\.)(  # .*)?", line):
            suite = heading[1]
        elif suite and (test := re.fullmatch(r"  (\S+)(  # .*)?", line)):
            found.append(suite + test[1])
    return found


def _marks(output: str) -> list[Result]:
    """What lies between a test's two lines is its own account. The summary repeats the second."""
    results, running, start = [], "", 0
    for line in _LINE.finditer(output):
        mark, name, ms = line.groups()
        if mark == "RUN":
            running, start = name, line.end()
        elif ms is not None or name == running:
            said = output[start : line.start()] if name == running else ""
            results.append(Result(name, _MARKS[mark], "", said, int(ms or 0) / 1000))
            running = ""
    return results


def _tests(program: str, command: Command, listing: Ended) -> Sequence[Test]:
    tests = []
    for name in names(text_of(listing)):
        argv = [*command.argv, f"--gtest_filter={name}", "--gtest_color=no"]
        tests.append(Test(f"{program}::{name}", replace(command, argv=argv), _judge))
    # One that lists nothing has a main() of its own, and is judged as a whole.
    return tests or [Test(program, command, _judge)]


def _judge(test: Test, ended: Ended) -> Sequence[Result]:
    own, output = test.name.rpartition("::")[2], text_of(ended)
    marks = [mark for mark in _marks(output) if mark.name == own]
    began = re.search(rf"\[ RUN +\] {re.escape(own)}(?![\w/])", output)
    if failed := [mark for mark in marks if mark.how == "failed"]:
        result = failure(test.name, ended, test.command.timeout, "failed")
        return [replace(result, output=failed[0].output or output) if ended.normally else result]
    if not ended.well or (began and not marks):
        why = "exited in the middle of the test" if ended.well else ""
        return [failure(test.name, ended, test.command.timeout, why)]
    if marks:
        return [passed(test.name, ended, marks[0].how)]
    is_disabled = re.search(r"(^|[./])DISABLED_", own)
    return [
        frameworks.unless_idle(passed(test.name, ended, "skipped" if is_disabled else "passed"))
    ]


FRAMEWORK = frameworks.Framework(["--gtest_list_tests"], ["--gtest_color=no"], _tests, _marks)
