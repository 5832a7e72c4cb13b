"""Catch2 and doctest programs. Their XML reports are alike, and change little between versions.

The XML is read by patterns, since a test's output lies unescaped in it, and a crash cuts it off.
"""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from crossrig.calls.programs import Command, Ended
from crossrig.suites.projects.frameworks import Framework, unless_idle
from crossrig.suites.projects.results import How, Result, distinct, failure, passed, text_of
from crossrig.suites.projects.session import Test

_CATCH_XML = ("--reporter", "xml", "--durations", "yes")
_DOCTEST_XML = ("--dt-reporters=xml", "--dt-duration=true")
_NOT_HIDDEN = "~[.]"
"""Some versions of Catch2 list the hidden tests, which they do not run."""
_MOST_STATUS = 255
_TEST_CASE = re.compile(
    r'<TestCase name="([^"]*)"(?:"[^"]*"|[^">/])*>(.*?)(</TestCase>|\Z)', flags=re.DOTALL
)
_EXPRESSION = re.compile(
    r'<Expression success="false" type="(\w+)" filename="([^"]*)" line="(\d+)">\s*'
    r"<Original>\s*(.*?)\s*</Original>\s*(?:<Expanded>\s*(.*?)\s*</Expanded>)?",
    flags=re.DOTALL,
)
_PLACED = re.compile(
    r'<(Exception|Failure|FatalErrorCondition|Message)\b[^>]*?filename="([^"]*)" line="(\d+)">\s*'
)
_OTHER_TAGS = re.compile(
    r"</?(Expression|Exception|Failure|FatalErrorCondition|Message|Text|Info|Warning|Skip|Section"
    r'|SubCase|OverallResults?\w*|StdOut|StdErr)\b(?:"[^"]*"|[^">])*>'
)


def _catch_2_tests(program: str, command: Command, listing: Ended) -> Sequence[Test]:
    """It prints a name on each line, and exits with their number."""
    names = listing.stdout.decode(errors="replace").splitlines()
    if not listing.normally or listing.status != min(len(names), _MOST_STATUS):
        return _as_one_test(program, command)
    unquoted = [name[1:-1] if name.startswith('"#') else name for name in names]
    return _catch_tests(program, command, unquoted)


def _catch_3_tests(program: str, command: Command, listing: Ended) -> Sequence[Test]:
    names = re.findall(r"<Name>(.*)</Name>", text_of(listing)) if listing.well else []
    return _catch_tests(program, command, list(map(html.unescape, names)))


def _catch_tests(program: str, command: Command, names: Sequence[str]) -> Sequence[Test]:
    tests = []
    for name, shown in zip(names, distinct(names), strict=True):
        chosen = re.sub(r'^[-/]|[][\\,*~"]', r"\\\g<0>", name)
        argv = [*command.argv, *_CATCH_XML, chosen]
        tests.append(Test(f"{program}::{shown}", replace(command, argv=argv), _judge))
    return tests or _as_one_test(program, command)


def _doctest_tests(program: str, command: Command, listing: Ended) -> Sequence[Test]:
    """They are chosen by their place in the list, since two may have one name."""
    text, tests = text_of(listing), []
    is_a_list = listing.well and "<OverallResultsTestCases unskipped=" in text
    names = re.findall(r'<TestCase name="([^"]*)"', text) if is_a_list else []
    for place, name in enumerate(distinct(map(html.unescape, names)), 1):
        argv = [*command.argv, *_DOCTEST_XML, f"--dt-first={place}", f"--dt-last={place}"]
        tests.append(Test(f"{program}::{name}", replace(command, argv=argv), _judge))
    return tests or _as_one_test(program, command)


def _as_one_test(program: str, command: Command) -> Sequence[Test]:
    """For a program that gave no list, as when its own main() refuses or ignores arguments."""

    def judge(test: Test, ended: Ended) -> Sequence[Result]:
        if ended.well:
            return [unless_idle(passed(test.name, ended))]
        return [failure(test.name, ended, command.timeout)]

    return [Test(program, command, judge)]


def _marks(output: str) -> list[Result]:
    ended = list(_ended_tests(output))
    names = distinct([result.name for result in ended])
    return [replace(result, name=name) for result, name in zip(ended, names, strict=True)]


def _ended_tests(output: str) -> Iterator[Result]:
    for name, inside, end in _TEST_CASE.findall(output):
        verdicts = re.findall(r"<OverallResult(?:sAsserts)? ([^>]*)>", inside)
        if not end or not verdicts:
            continue
        facts = dict(re.findall(r'(\w+)="([^"]*)"', verdicts[-1]))
        success = facts.get("success") or facts.get("test_case_success")
        if success is None:  # doctest before 2.4.7
            success = "true" if facts["failures"] == "0" and "<Exception" not in inside else "false"
        how: How = "passed" if success == "true" else "failed"
        if how == "passed" and facts.get("skips", "0") != "0":
            how = "skipped"
        seconds = facts.get("durationInSeconds") or facts.get("duration")
        why = "failed" if how == "failed" else ""
        yield Result(html.unescape(name), how, why, _readable(inside), float(seconds or 0))


def _readable(xml: str) -> str:
    """What a test's part of the report says, as lines of text."""

    def assertion(found: re.Match[str]) -> str:
        macro, file, line, original, values = found.groups()
        return f"{file}:{line}: {macro}( {original} ) failed" + (f": {values}" if values else "")

    text = _EXPRESSION.sub(assertion, xml)
    text = _PLACED.sub(r"\2:\3: \1: ", text)
    text = re.sub(r'<(?:Section|SubCase) name="([^"]*)"[^>]*>', r"in \1:", text)
    lines = (line.strip() for line in _OTHER_TAGS.sub("", text).splitlines())
    return html.unescape("\n".join(filter(None, lines)))


def _judge(test: Test, ended: Ended) -> Sequence[Result]:
    """For a test that ran alone."""
    output, timeout = text_of(ended), test.command.timeout
    marks, began = _marks(output), _TEST_CASE.search(output)
    if not began and ended.normally and re.search(r"</(Catch\w*|doctest)>", output):
        return [Result(test.name, "unstarted", "its program lists it, but does not run it alone")]
    said = "\n".join(mark.output for mark in marks) or (_readable(began[2]) if began else output)
    hows = {mark.how for mark in marks}
    if hows == {"skipped"} and ended.normally:  # Catch2 then exits with status 4.
        result = passed(test.name, ended, "skipped")
    elif "failed" in hows:
        result = failure(test.name, ended, timeout, "failed")
    elif not ended.well:
        return [failure(test.name, ended, timeout)]  # The cause may lie outside the test's part.
    elif not marks:
        result = failure(test.name, ended, timeout, "exited in the middle of the test")
    else:
        result = passed(test.name, ended)
    return [replace(result, output=said)]


CATCH_2 = Framework(
    ["--list-test-names-only", *_CATCH_XML, _NOT_HIDDEN],
    _CATCH_XML,
    _catch_2_tests,
    _marks,
    must_list=False,
)
CATCH_3 = Framework(
    ["--list-tests", *_CATCH_XML, _NOT_HIDDEN], _CATCH_XML, _catch_3_tests, _marks, must_list=False
)
DOCTEST = Framework(
    ["--dt-list-test-cases", *_DOCTEST_XML], _DOCTEST_XML, _doctest_tests, _marks, must_list=False
)
