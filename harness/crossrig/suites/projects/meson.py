"""Meson's tests, by Meson's rules."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from crossrig.calls.programs import Command, Ended
from crossrig.packing.host_tools import CORES
from crossrig.suites.projects import cxx_frameworks, meson_files, tap
from crossrig.suites.projects.build_options import build_with_tests, note_further_tests
from crossrig.suites.projects.building import Build
from crossrig.suites.projects.frameworks import unless_idle
from crossrig.suites.projects.results import Result, distinct, failure, passed
from crossrig.suites.projects.session import ProjectSession, Test

_DEFAULT_SECONDS = 30
"""Meson's own, which an emulator would often miss. --timeout takes its place."""
_SKIP_STATUS, _ERROR_STATUS = 77, 99


def build(build: Build) -> Any:
    build.prepare(build.packages())
    with build.step("building with Meson"):
        build.run("configuring", ["meson", "setup", build.out, *build.args])

        def configure_and_build(options: Sequence[str]) -> None:
            if not (build.out / "build.ninja").exists():
                build.run("configuring", ["meson", "setup", build.out, *build.args])
            if options:
                build.run("configuring", ["meson", "setup", "--reconfigure", build.out, *options])
            ninja = ["ninja", "-C", str(build.out), f"-j{CORES}", "all"]
            build.run("building", [*ninja, "meson-test-prereq"], install="ninja-build")

        has_tests = bool(_told(build, "tests"))
        build_with_tests(build, _options_that_are_off(build), has_tests, configure_and_build)
        note_further_tests(build, _options_that_are_off(build))
    listed = _told(build, "tests")
    names, expectations = distinct(map(_name, listed)), meson_files.expectations(build.out)
    tests = [
        test | {"name": name, "workdir": test["workdir"] or str(build.out)} | expected
        for test, name, expected in zip(listed, names, expectations, strict=True)
    ]
    for test in tests:
        test["framework"] = _framework(test)
        if test["timeout"] == _DEFAULT_SECONDS:
            test["timeout"] = None
    files = (path for path in build.sources.regular_files() if path.name == "meson.build")
    if any(b"add_test_setup" in path.read_bytes() for path in files):
        return meson_files.under_default_setup(build.out, tests)
    return tests


def _framework(test: Mapping[str, Any]) -> str:
    """A GoogleTest program is split only where the project asks for that."""
    if test["protocol"] == "gtest":
        return cxx_frameworks.GOOGLETEST
    found = cxx_frameworks.framework_of(test["cmd"][0])
    return found if test["protocol"] == "exitcode" and found != cxx_frameworks.GOOGLETEST else ""


def _told(build: Build, topic: str) -> Any:
    return json.loads((build.out / f"meson-info/intro-{topic}.json").read_bytes())


def _options_that_are_off(build: Build) -> dict[str, str]:
    """Each with the flag that turns it on. Those that the user set are left out."""
    return {
        option["name"]: f"-D{option['name']}={'true' if option['value'] is False else 'enabled'}"
        for option in _told(build, "buildoptions")
        if (option["value"] is False or option["value"] == "disabled")
        and f"{option['name']}=" not in " ".join(build.args)
    }


def _name(test: Mapping[str, Any]) -> str:
    """As Meson shows it, but for the project's name."""
    suites = [suite.partition(":")[2] for suite in test["suite"] if ":" in suite]
    return f"{'+'.join(suites)} / {test['name']}" if suites else str(test["name"])


def run(session: ProjectSession) -> Iterator[Result]:
    tests: dict[bool, list[Test]] = {True: [], False: []}
    programs: dict[bool, dict[str, tuple[str, Command]]] = {True: {}, False: {}}
    for entry in session.tests:
        name, seconds = entry["name"], entry["timeout"]
        timeout = seconds if seconds and seconds > 0 else None
        env = {"MALLOC_PERTURB_": "85", **_setup_variables(session, entry), **entry["env"]}
        argv = [*entry["cmd"], *session.project.args]
        command = session.command(argv, entry["workdir"], env, timeout)
        is_judged_whole = entry["should_fail"] or entry["expected_status"]
        if cxx_frameworks.can_be_split(entry["framework"], argv) and not is_judged_whole:
            programs[entry["is_parallel"]][name] = entry["framework"], command
        elif session.owns(name) and session.keeps(name, as_prefix=entry["protocol"] == "tap"):
            judge = functools.partial(_judge, entry)
            tests[entry["is_parallel"]].append(Test(name, command, judge))
    for is_parallel in (True, False):
        yield from session.run(tests[is_parallel], alone=not is_parallel)
        yield from cxx_frameworks.run(session, programs[is_parallel], alone=not is_parallel)


def _setup_variables(session: ProjectSession, entry: Mapping[str, Any]) -> dict[str, str]:
    env: dict[str, str] = {}
    for how, name, values, separator in entry.get("setup_env", ()):
        before = list(filter(None, [env.get(name, session.variable(name))]))
        joined = {"_append": [*before, *values], "_prepend": [*values, *before]}.get(how, values)
        env[name] = separator.join(joined)
    return env


def _judge(entry: Mapping[str, Any], test: Test, ended: Ended) -> Sequence[Result]:
    if entry["protocol"] == "tap":
        *points, whole = tap.judge(test, ended)
    elif ended.normally and ended.status == _SKIP_STATUS:
        points, whole = [], passed(test.name, ended, "skipped")
    elif ended.normally and ended.status == entry["expected_status"]:
        points, whole = [], unless_idle(passed(test.name, ended))
    else:
        points, whole = [], failure(test.name, ended, test.command.timeout)
    if not entry["should_fail"] or ended.status == _ERROR_STATUS:
        return [*points, whole]
    if whole.how == "passed":
        return [replace(whole, how="failed", why="succeeded, though it should fail")]
    # Unlike CTest, Meson takes a crash for such a failure.
    return [passed(test.name, ended) if whole.how in ("failed", "crashed") else whole]
