"""Runs CTest's tests on a device, by CTest's rules.

Tests run in waves. A wave holds those whose DEPENDS and fixtures have ended, and no two that share
a RESOURCE_LOCK. Tests that are tied by any of these stay in one part, and so on one device.
"""

import functools
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from crossrig.calls.programs import Command, Ended
from crossrig.suites.projects import googletest
from crossrig.suites.projects.session import Result, Session, Test, failure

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
    googletest: bool
    properties: Mapping[str, Any]

    def values(self, *names: str) -> list[str]:
        return [value for name in names for value in self.properties.get(name, ())]

    @property
    def holds_tests(self) -> bool:
        """A GoogleTest program, unless CTest already asks it for one test or judges it whole."""
        one = any(re.fullmatch(r"--gtest_filter=[^*?:-]+", word) for word in self.argv)
        whole = any(map(self.properties.get, _JUDGING)) or self.values(*_FIXTURES[::2])
        return self.googletest and not one and not whole


def run(session: Session) -> Iterator[Result]:
    entries = [_Entry(**each) for each in session.tests]
    before = _predecessors(entries)
    # A GoogleTest program that is tied to nothing finds its owner in `frameworks`.
    tied = {name for key, names in before.items() if names for name in (key, *names)}
    shared = {e.name for e in entries if e.holds_tests and not e.values("RESOURCE_LOCK")} - tied
    pending, failed = _chosen(session, entries, before, shared), set[str]()
    setups = _by_value(entries, "FIXTURES_SETUP")
    tools = {PurePosixPath(e.argv[0]).name for e in pending if _is_outside(session, e)}
    if tools and session.driver.emulator:
        session.notes.append(f"tests start {', '.join(sorted(tools))}, which the host's CPU runs")
    while pending:
        wave = _next_wave(pending, before)
        alone = bool(wave[0].properties.get("RUN_SERIAL"))
        tests, programs = [], dict[bool, dict[str, Command]]({True: {}, False: {}})
        for entry in wave:
            needed = (n for each in entry.values("FIXTURES_REQUIRED") for n in setups.get(each, ()))
            broken = [name for name in needed if name in failed]
            if result := _without_running(entry, broken) or _lacks_a_file(session, entry):
                failed |= {entry.name} if result.how != "skipped" else set()
                if entry.name not in shared or session.owns(entry.name):
                    yield result
            elif entry.holds_tests:
                programs[entry.name in shared][entry.name] = _command(session, entry)
            else:
                judge = functools.partial(_judge, entry.properties)
                tests.append(Test(entry.name, _command(session, entry), judge))
        for result in itertools.chain(
            session.run(tests, alone),
            googletest.run(session, programs[True], alone),
            googletest.run(session.undivided(), programs[False], alone),
        ):
            if result.how not in ("passed", "skipped"):
                failed |= {result.name, re.sub("::[^:]*$|/start$", "", result.name)}
            yield result
        done = {entry.name for entry in wave}
        pending = [entry for entry in pending if entry.name not in done]


def _is_outside(session: Session, entry: _Entry) -> bool:
    tools = entry.argv[1:2] == ["-E"]
    return bool(entry.argv) and entry.argv[0] not in session.programs and not tools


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
    session: Session, entries: Sequence[_Entry], before: Mapping[str, set[str]], shared: set[str]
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


def _lacks_a_file(session: Session, entry: _Entry) -> Result | None:
    """The build may have made it here, or a fixture on the device."""
    folder = entry.properties["WORKING_DIRECTORY"]
    for name in entry.values("REQUIRED_FILES"):
        look = session.command(["sh", "-c", 'test -e "$0"', name], folder)
        if not Path(folder, name).exists() and session.ended([look])[0].status:
            return Result(entry.name, "failed", f"was not run: its required file {name} is missing")
    return None


def _command(session: Session, entry: _Entry) -> Command:
    env = dict(each.partition("=")[::2] for each in entry.values("ENVIRONMENT"))
    for change in entry.values("ENVIRONMENT_MODIFICATION"):
        _modify(env, change, session.clean_env())
    argv = list(entry.argv)
    if PurePosixPath(argv[0]).name == "cmake" and argv[1:2] == ["-E"] and len(argv) > 2:
        flags = any(word.startswith("--") for word in argv[3:4])
        argv[:3] = argv[:3] if flags else _CMAKE_TOOLS.get(argv[2], "").split() or argv[:3]
        if argv[0] == "cp" and len(argv) == 3:  # CMake makes the folder of the copy.
            argv[:1] = ["sh", "-c", 'mkdir -p "$(dirname "$2")" && cp -f "$1" "$2"', "copy"]
    timeout = entry.properties.get("TIMEOUT")
    command = session.command(argv, entry.properties["WORKING_DIRECTORY"], env, timeout)
    outside = os.path.isabs(argv[0]) and command.argv[0] == argv[0]  # noqa: PTH117
    if outside and not session.on_this_machine:  # The device's own copy may lie elsewhere.
        command = replace(command, argv=[PurePosixPath(argv[0]).name, *command.argv[1:]])
    return command


def _modify(env: dict[str, str], change: str, defaults: Mapping[str, str]) -> None:
    name, _, rest = change.partition("=")
    how, _, value = rest.partition(":")
    between = {"path_list": ":", "cmake_list": ";"}.get(how.rpartition("_")[0], "")
    parts = [env.get(name, defaults.get(name, "")), value]
    if how in ("unset", "reset"):
        env.pop(name, None)
    elif how == "set":
        env[name] = value
    else:
        env[name] = between.join(filter(None, parts if how.endswith("append") else parts[::-1]))


def _found(patterns: Sequence[str], output: str) -> str | None:
    """In CMake's expressions, a backslash only quotes, braces are plain and `.` takes newlines."""

    def plain(found: re.Match[str]) -> str:
        if found[0][0] == "[":
            return found[0].replace("\\", "\\\\").replace("[", "\\[")[1:]
        return r"\Z" if found[0] == "$" else re.escape(found[0][-1])

    for pattern in patterns:
        try:
            translated = re.sub(r"\\.|[{}$]|\[\^?\]?[^]]*\]", plain, pattern, flags=re.DOTALL)
            if re.search(translated, output, re.DOTALL):
                return pattern
        except re.error:  # As in CTest, it matches nothing.
            continue
    return None


def _judge(properties: Mapping[str, Any], test: Test, ended: Ended) -> Sequence[Result]:
    output, limit = ended.stdout.decode(errors="replace"), test.command.timeout
    if not ended.normally:
        return [failure(test.name, ended, limit)]
    skip = _found(properties.get("SKIP_REGULAR_EXPRESSION", ()), output)
    if skip is not None or ended.status == properties.get("SKIP_RETURN_CODE"):
        return [Result(test.name, "skipped")]
    why = f"exited with status {ended.status}" if ended.status else ""
    if wanted := properties.get("PASS_REGULAR_EXPRESSION"):
        missing = _found(wanted, output) is None
        why = f"printed nothing that matches {' or '.join(map(repr, wanted))}" * missing
    if (bad := _found(properties.get("FAIL_REGULAR_EXPRESSION", ()), output)) is not None:
        why = f"printed what matches {bad!r}"
    if properties.get("WILL_FAIL"):
        why = "" if why else "succeeded, though it is marked WILL_FAIL"
    return [failure(test.name, ended, limit, why) if why else Result(test.name, "passed")]
