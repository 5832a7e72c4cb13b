"""Runs CTest's tests on a device, by CTest's rules.

Tests run in waves. A wave holds those whose DEPENDS and fixtures have ended, and no two that share
a RESOURCE_LOCK. Tests that are tied by any of these stay in one part, and so on one device.
"""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from crossrig.calls.programs import Command, Ended
from crossrig.suites.projects import cxx_frameworks, googletest
from crossrig.suites.projects.frameworks import unless_idle
from crossrig.suites.projects.results import Result, failure, passed
from crossrig.suites.projects.session import ProjectSession, Test

_JUDGING = ("WILL_FAIL", "PASS_REGULAR_EXPRESSION", "FAIL_REGULAR_EXPRESSION", "SKIP_RETURN_CODE")
_FIXTURES = ("FIXTURES_SETUP", "FIXTURES_REQUIRED", "FIXTURES_CLEANUP")
# A board has no CMake, but its shell does what `cmake -E` is mostly asked.
_CMAKE_TOOLS = {
    "make_directory": "mkdir -p", "remove": "rm -f", "remove_directory": "rm -rf", "rm": "rm",
    "copy": "cp", "copy_if_different": "cp", "rename": "mv", "touch": "touch", "echo": "echo",
    "cat": "cat", "compare_files": "cmp", "true": "true", "false": "false", "sleep": "sleep",
    "env": "env",
}  # fmt: skip


@dataclass(frozen=True)
class _Entry:
    name: str
    argv: Sequence[str]
    framework: str
    properties: Mapping[str, Any]
    discovered: Sequence[str] = ()
    """For the first test that CMake discovered in a GoogleTest program, all that it listed."""

    @property
    def is_housekeeping(self) -> bool:
        """True if no code of the project's is due in it."""
        is_tool = self.argv[1:2] == ["-E"] and self.argv[2:3] not in (["env"], ["chdir"], ["time"])
        return is_tool or bool(self.values("FIXTURES_SETUP", "FIXTURES_CLEANUP"))

    def values(self, *names: str) -> list[str]:
        return [value for name in names for value in self.properties.get(name, ())]

    @property
    def holds_tests(self) -> bool:
        """A framework's program, unless CTest already asks it for one test or judges it whole."""
        one = any(re.fullmatch(r"--gtest_filter=[^*?:-]+", word) for word in self.argv)
        whole = any(map(self.properties.get, _JUDGING)) or self.values(*_FIXTURES[::2])
        if self.framework != cxx_frameworks.GOOGLETEST:
            whole = whole or self.values("SKIP_REGULAR_EXPRESSION")
        return cxx_frameworks.can_be_split(self.framework, self.argv) and not one and not whole


def run(session: ProjectSession) -> Iterator[Result]:
    entries = _as_on_this_cpu(session, [_Entry(**each) for each in session.tests])
    housekeeping = {entry.name for entry in entries if entry.is_housekeeping}
    before = _predecessors(entries)
    # A framework's program that is tied to nothing finds its owner in `frameworks`.
    tied = {name for key, names in before.items() if names for name in (key, *names)}
    shared = {e.name for e in entries if e.holds_tests and not e.values("RESOURCE_LOCK")} - tied
    pending, failed = _chosen(session, entries, before, shared), set[str]()
    setups = _by_value(entries, "FIXTURES_SETUP")
    while pending:
        wave = _next_wave(pending, before)
        alone = bool(wave[0].properties.get("RUN_SERIAL"))
        tests, programs = [], dict[bool, dict[str, tuple[str, Command]]]({True: {}, False: {}})
        for entry in wave:
            needed = (n for each in entry.values("FIXTURES_REQUIRED") for n in setups.get(each, ()))
            broken = [name for name in needed if name in failed]
            if result := _without_running(entry, broken) or _lacks_a_file(session, entry):
                failed |= {entry.name} if result.how != "skipped" else set()
                if entry.name not in shared or session.owns(entry.name):
                    yield result
            elif entry.holds_tests:
                programs[entry.name in shared][entry.name] = (
                    entry.framework,
                    _command(session, entry),
                )
            else:
                judge = functools.partial(_judge, entry.properties)
                tests.append(Test(entry.name, _command(session, entry), judge))
        for result in itertools.chain(
            session.run(tests, alone),
            cxx_frameworks.run(session, programs[True], alone),
            cxx_frameworks.run(session.undivided(), programs[False], alone),
        ):
            if result.how == "host only" and result.name in housekeeping:
                result = replace(result, how="no program")
            if result.how not in ("passed", "skipped", "host only", "no program"):
                failed |= {result.name, re.sub("::[^:]*$|/start$", "", result.name)}
            yield result
        done = {entry.name for entry in wave}
        pending = [entry for entry in pending if entry.name not in done]


def _as_on_this_cpu(session: ProjectSession, entries: list[_Entry]) -> list[_Entry]:
    """CMake discovered GoogleTest's tests on the build's CPU, and this one may have others."""
    for first in [entry for entry in entries if entry.discovered]:
        program = first.argv[0]
        asking = replace(first, argv=[program, "--gtest_list_tests"])
        (ended,) = session.ended([_command(session, asking)])
        if not ended.well:
            continue
        here = googletest.names(ended.stdout.decode(errors="replace"))
        gone = {f"--gtest_filter={name}" for name in set(first.discovered) - set(here)}
        entries = [e for e in entries if e.argv[:1] != [program] or gone.isdisjoint(e.argv)]
        rest = [word for word in first.argv[1:] if not word.startswith("--gtest_filter=")]
        for name in sorted(set(here) - set(first.discovered)):
            properties = {**first.properties, "DISABLED": "DISABLED_" in name}
            argv = [program, f"--gtest_filter={name}", *rest]
            entries.append(_Entry(name, argv, first.framework, properties))
    return entries


def _by_value(entries: Sequence[_Entry], *properties: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for entry in entries:
        for value in entry.values(*properties):
            found.setdefault(value, []).append(entry.name)
    return found


def _predecessors(entries: Sequence[_Entry]) -> dict[str, set[str]]:
    setups, users = _by_value(entries, _FIXTURES[0]), _by_value(entries, *_FIXTURES[:2])
    return {
        entry.name: {
            *entry.values("DEPENDS"),
            *(name for each in entry.values("FIXTURES_REQUIRED") for name in setups.get(each, ())),
            *(name for each in entry.values("FIXTURES_CLEANUP") for name in users.get(each, ())),
        }
        - {entry.name}
        for entry in entries
    }


def _chosen(
    session: ProjectSession,
    entries: Sequence[_Entry],
    before: Mapping[str, set[str]],
    shared: set[str],
) -> list[_Entry]:
    """This part's tests that the filter keeps, with the fixtures that they need."""
    leader = {entry.name: entry.name for entry in entries}

    def find(name: str) -> str:
        while leader[name] != name:
            leader[name] = leader[leader[name]]
            name = leader[name]
        return name

    ties = [[name, *others] for name, others in before.items() if others]
    for tied in (*ties, *_by_value(entries, "RESOURCE_LOCK").values()):
        leaders = sorted({find(name) for name in tied if name in leader})
        leader.update(dict.fromkeys(leaders, leaders[0]))
    own = [entry for entry in entries if entry.name in shared or session.owns(find(entry.name))]
    kept = {entry.name for entry in own if session.keeps(entry.name, as_prefix=entry.holds_tests)}
    while True:
        needed = {f for e in own if e.name in kept for f in e.values("FIXTURES_REQUIRED")}
        more = {e.name for e in own if needed.intersection(e.values(*_FIXTURES[::2]))}
        if more <= kept:
            return [entry for entry in own if entry.name in kept]
        kept |= more


def _next_wave(pending: Sequence[_Entry], before: Mapping[str, set[str]]) -> list[_Entry]:
    waiting = {entry.name for entry in pending}
    # In a circle of DEPENDS nothing is ready, and the first goes anyway.
    ready = [entry for entry in pending if before[entry.name].isdisjoint(waiting)] or [pending[0]]
    wave, held = [], set[str]()
    for entry in ready:
        locks = entry.values("RESOURCE_LOCK")
        if not entry.properties.get("RUN_SERIAL") and held.isdisjoint(locks):
            wave.append(entry)
            held.update(locks)
    return wave or ready[:1]


def _without_running(entry: _Entry, failed_setups: Sequence[str]) -> Result | None:
    if entry.properties.get("DISABLED"):
        return Result(entry.name, "skipped")
    if failed_setups:
        return Result(entry.name, "failed", f"was not run: its fixture {failed_setups[0]} failed")
    if not entry.argv:
        return Result(entry.name, "unstarted", "CTest finds no program for it. Is it built?")
    return None


def _lacks_a_file(session: ProjectSession, entry: _Entry) -> Result | None:
    """The build may have made it here, or a fixture on the device."""
    folder = entry.properties["WORKING_DIRECTORY"]
    for name in entry.values("REQUIRED_FILES"):
        look = session.command(["sh", "-c", 'test -e "$0"', name], folder)
        if session.ended([look])[0].status:
            return Result(entry.name, "failed", f"was not run: its required file {name} is missing")
    return None


def _command(session: ProjectSession, entry: _Entry) -> Command:
    env = dict(each.partition("=")[::2] for each in entry.values("ENVIRONMENT"))
    for change in entry.values("ENVIRONMENT_MODIFICATION"):
        _modify(env, change, session.variable)
    argv = list(entry.argv)
    is_tool = PurePosixPath(argv[0]).name == "cmake" and argv[1:2] == ["-E"] and len(argv) > 2
    if is_tool and not session.in_place:
        flags = any(word.startswith("--") for word in argv[3:4])
        argv[:3] = argv[:3] if flags else _CMAKE_TOOLS.get(argv[2], "").split() or argv[:3]
        if argv[0] == "cp" and len(argv) == 3:  # CMake makes the folder of the copy.
            argv[:1] = ["sh", "-c", 'mkdir -p "$(dirname "$2")" && cp -f "$1" "$2"', "copy"]
    timeout = entry.properties.get("TIMEOUT")
    command = session.command(argv, entry.properties["WORKING_DIRECTORY"], env, timeout)
    if later := entry.properties.get("TIMEOUT_AFTER_MATCH"):
        any_of = "|".join(map(_as_posix, later["regex"]))
        command = replace(command, timeout_after=(later["timeout"], any_of))
    return command


def _as_posix(pattern: str) -> str:
    """One of CMake's expressions, as an extended one of POSIX."""

    def plain(found: re.Match[str]) -> str:
        if found[0][0] == "[":
            return found[0]
        return f"\\{found[0][-1]}" if found[0][-1] in r".[]()*+?{}|^$\\" else found[0][-1]

    return re.sub(r"\\.|[{}]|\[\^?\]?[^]]*\]", plain, pattern)


def _modify(env: dict[str, str], change: str, default: Callable[[str], str]) -> None:
    name, _, rest = change.partition("=")
    how, _, value = rest.partition(":")
    between = {"path_list": ":", "cmake_list": ";"}.get(how.rpartition("_")[0], "")
    parts = [env.get(name, default(name)), value]
    if how in ("unset", "reset"):
        env.pop(name, None)
    elif how == "set":
        env[name] = value
    else:
        env[name] = between.join(filter(None, parts if how.endswith("append") else parts[::-1]))


def _found(patterns: Sequence[str], output: str) -> re.Match[str] | None:
    """In CMake's expressions, a backslash only quotes, braces are plain and `.` takes newlines."""

    def plain(found: re.Match[str]) -> str:
        if found[0][0] == "[":
            return found[0].replace("\\", "\\\\").replace("[", "\\[")[1:]
        return r"\Z" if found[0] == "$" else re.escape(found[0][-1])

    for pattern in patterns:
        translated = re.sub(r"\\.|[{}$]|\[\^?\]?[^]]*\]", plain, pattern, flags=re.DOTALL)
        with contextlib.suppress(re.error):  # As in CTest, it matches nothing.
            if found := re.search(translated, output, re.DOTALL):
                return found
    return None


def _as_ctest_reads(printed: bytes) -> str:
    """A NUL ends a line too, carriage returns at a line's end go, and the last line is ended."""
    text = re.sub(rb"\r+\n", b"\n", printed.replace(b"\0", b"\n")).decode(errors="replace")
    return text if text.endswith("\n") or not text else f"{text}\n"


def _judge(properties: Mapping[str, Any], test: Test, ended: Ended) -> Sequence[Result]:
    output, limit = _as_ctest_reads(ended.stdout), test.command.timeout
    if not ended.normally:
        return [failure(test.name, ended, test.command.timeout_after[0] or limit)]
    skips = _found(properties.get("SKIP_REGULAR_EXPRESSION", ()), output)
    if skips or ended.status == properties.get("SKIP_RETURN_CODE"):
        return [passed(test.name, ended, "skipped")]
    why, telling = f"exited with status {ended.status}" if ended.status else "", ""
    if wanted := properties.get("PASS_REGULAR_EXPRESSION"):
        why = ""
        if not _found(wanted, output):
            why = f"printed nothing that matches {' or '.join(map(repr, wanted))}"
    for pattern in properties.get("FAIL_REGULAR_EXPRESSION", ()):
        if found := _found([pattern], output):
            why, telling = f"printed what matches {pattern!r}", found[0][:200]
    if properties.get("WILL_FAIL"):
        why = "" if why else "succeeded, though it is marked WILL_FAIL"
    if why:
        return [replace(failure(test.name, ended, limit, why), telling=telling)]
    return [unless_idle(passed(test.name, ended))]
