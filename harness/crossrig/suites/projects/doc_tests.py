"""Rust's doc tests.

rustdoc compiles each as it runs it, and then deletes the program. So the build runs rustdoc with a
runner that only copies the program, and writes its number into rustdoc's own output, beside the
test's name. Devices then run those copies, and compile nothing.

From the 2024 edition, a crate's doc tests are merged into one program, which prints their results.
"""

import functools
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from crossrig.calls.programs import Ended
from crossrig.core.errors import BuildError
from crossrig.packing.host_tools import ToolFailed
from crossrig.suites.projects import libtest
from crossrig.suites.projects.building import Build
from crossrig.suites.projects.results import (
    Result,
    distinct,
    failed_start,
    failure,
    passed,
    text_of,
)
from crossrig.suites.projects.session import ProjectSession, Test
from crossrig.toolchain.diagnostics import describe_failure

_PREFIX = "doc"
_COPIED = r"\{copied (\d+)\}\n"


def build(
    build: Build, flags: Sequence[str], runner: libtest.NotingRunner, crates: Mapping[str, Path]
) -> dict[str, Any]:
    """`crates` has the folder of each library, by its name."""
    folder, log = build.out / "doc-tests", build.folder / "work/tmp/doc-tests.log"
    folder.mkdir()
    env = runner.prepare(
        f'cp "$1" {shlex.quote(str(folder))}/$number && '
        f'echo "{{copied $number}}" >>{shlex.quote(str(log))}'
    )
    env["RUST_TEST_THREADS"] = "1"  # So that a test's name is printed just before it starts.
    argv = ["cargo", "test", "--doc", "--no-fail-fast", *(f for f in flags if f != "--doc")]
    argv += ["--", *_without_threads(build.project.args)]
    try:
        build.run("building", ["sh", "-c", 'exec "$@" >>"$0" 2>&1', log, *argv], env=env)
    except ToolFailed:  # As it does when the runner succeeds, and the test should panic.
        if "test result: FAILED" not in (said := log.read_text(errors="replace")):
            doing = f"building the doc tests for {build.target}"
            raise BuildError(describe_failure(doing, "cargo", said)) from None
    output = _with_whole_paths(log.read_text(errors="replace"), crates, build.copy)
    programs = {
        number: {"path": str(folder / number), "folder": start.folder, "env": start.env}
        for number, start in runner.starts(env).items()
    }
    numbers = iter(
        re.findall(rf"(?m)^test .+? \.\.\. (?:{_COPIED})?(?:ok$|FAILED|ignored)", output)
    )
    marks = libtest.marks(re.sub(_COPIED, "", output))
    alone, settled = [], []
    for mark, name in zip(marks, distinct(mark.name for mark in marks), strict=True):
        if number := next(numbers):
            alone.append(programs.pop(number) | {"name": name, "panics": mark.how == "failed"})
        else:
            settled.append({"name": name, "how": mark.how, "output": mark.output})
    return {"alone": alone, "settled": settled, "merged": list(programs.values())}


def _with_whole_paths(output: str, crates: Mapping[str, Path], top: Path) -> str:
    """An older Cargo names a test's file from its crate's folder, and a newer one from the top."""
    folder, lines = top, []
    for line in output.split("\n"):
        if heading := re.fullmatch(r" *Doc-tests (\S+)", line):
            folder = crates.get(heading[1].replace("-", "_"), top)
        elif (test := re.match(r"(test |---- )(\S+\.\w+) - ", line)) and (
            folder / test[2]
        ).exists():
            line = test[1] + os.path.relpath(folder / test[2], top) + line[test.end(2) :]
        lines.append(line)
    return "\n".join(lines)


def _without_threads(args: Sequence[str]) -> Iterator[str]:
    for before, word in zip(["", *args], args, strict=False):
        if before != "--test-threads" and not word.startswith("--test-threads"):
            yield word


def run(session: ProjectSession, docs: Mapping[str, Any]) -> Iterator[Result]:
    def is_ours(name: str) -> bool:
        return session.owns(name) and session.keeps(name)

    tests = []
    for entry in docs["settled"]:
        if is_ours(name := f"{_PREFIX}::{entry['name']}"):
            yield _settled(name, entry["how"], entry["output"])
    for entry in docs["alone"]:
        if is_ours(name := f"{_PREFIX}::{entry['name']}"):
            command = session.command([entry["path"]], entry["folder"], entry["env"])
            tests.append(Test(name, command, functools.partial(_judge, entry["panics"])))
    if session.owns(_PREFIX) and session.keeps(_PREFIX, as_prefix=True):
        for entry in docs["merged"]:
            # With this, it starts itself again for each test, as it does under rustdoc.
            env = {**entry["env"], "RUSTDOC_DOCTEST_BIN_PATH": entry["path"]}
            command = session.command([entry["path"]], entry["folder"], env)
            tests.append(Test(_PREFIX, command, _judge_merged))
    yield from session.run(tests)


def _settled(name: str, how: str, output: str) -> Result:
    """For one that rustdoc judged with no program to run."""
    if how == "passed":
        return Result(name, "no program", "it is only compiled")
    if how == "failed":
        return Result(name, "failed", "failed as it was compiled", output)
    return Result(name, "skipped")


def _judge(should_panic: bool, test: Test, ended: Ended) -> Sequence[Result]:
    if should_panic and ended.well:
        return [
            failure(test.name, ended, test.command.timeout, "succeeded, though it should panic")
        ]
    if ended.well or (should_panic and not ended.stopped and not ended.unstarted):
        return [passed(test.name, ended)]
    return [failure(test.name, ended, test.command.timeout)]


def _judge_merged(test: Test, ended: Ended) -> Sequence[Result]:
    output = text_of(ended)
    only_compiled = set(re.findall(r"(?m)^test (.+) - compile \.\.\. ok$", output))
    results = []
    for mark in libtest.marks(output):
        name = f"{_PREFIX}::{mark.name}"
        is_compiled = mark.name in only_compiled
        results.append(_settled(name, mark.how, "") if is_compiled else replace(mark, name=name))
    if not ended.well and not (ended.normally and any(each.how == "failed" for each in results)):
        results.append(failed_start(_PREFIX, ended, test.command.timeout))
    return results
