"""A project laid out on one device, and the judging of its tests' commands."""

import copy
import json
import os
import re
import shlex
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from crossrig.calls.device import Device
from crossrig.calls.driver import Driver, file_request, words
from crossrig.calls.programs import Command, Ended
from crossrig.cases.project import Project
from crossrig.suites.projects.tree import PRELOADED, hidden
from crossrig.toolchain.artifact import Artifact

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/system/bin"
_LAST_LINES = 30
How = Literal[
    "passed", "skipped", "failed", "crashed", "timed out", "flaky", "no-start", "unstarted"
]
"""With "no-start" the project's code failed before its tests. With "unstarted", none of it ran."""
FAILURES: tuple[How, ...] = ("failed", "crashed", "timed out", "flaky")


@dataclass(frozen=True)
class Result:
    name: str
    how: How
    message: str = ""


@dataclass(frozen=True)
class Test:
    """One command. Most give one result, under the test's name."""

    name: str
    command: Command
    judge: Callable[["Test", Ended], Sequence[Result]]


def last_lines(ended: Ended) -> str:
    lines = ended.stdout[-20_000:].decode(errors="replace").strip().splitlines()
    return "\n".join(lines[-_LAST_LINES:])


def failure(name: str, ended: Ended, timeout: float, why: str = "") -> Result:
    """For a command that did not pass, in the words of how it ended."""
    how: How = "failed"
    if ended.unstarted:
        return Result(name, "unstarted", f"cannot start {ended.unstarted}")
    if ended.stopped == "time":
        how, why = "timed out", f"did not end within {timeout:g} s"
    elif ended.stopped:
        why = "printed over 256 MiB, and was stopped"
    elif ended.signal:
        how, why = "crashed", f"was killed by {ended.signal}"
    return Result(name, how, f"{why or f'exited with status {ended.status}'}\n{last_lines(ended)}")


def failed_start(name: str, ended: Ended, timeout: float, why: str = "") -> Result:
    """It stands for tests that never ran, so no filter drops it and no entry excuses it."""
    result = failure(f"{name}/start", ended, timeout, why)
    return result if ended.unstarted else replace(result, how="no-start")


def after_retry(first: Result, again: Result | None) -> Result:
    """A test that has failed once never counts as passed."""
    if first.how in FAILURES and first.how != "flaky" and again and again.how == "passed":
        return Result(first.name, "flaky", f"passed when tried again, but first {first.message}")
    return first


class Session:
    def __init__(
        self,
        device: Device,
        build: Artifact,
        project: Project,
        timeout: float,
        shard: int = 0,
        keeps: Callable[..., bool] = lambda *_, **__: True,
    ) -> None:
        """`keeps` is as in `SuiteContext`."""
        self.project, self.timeout, self.shard, self.keeps = project, timeout, shard, keeps
        self._manifest = manifest = json.loads(build.path.read_bytes())
        self.tests: Any = manifest["tests"]
        self.notes: list[str] = manifest["notes"]
        self.programs: dict[str, list[str]] = manifest["programs"]
        self.folders: list[str] = manifest["folders"]
        self.driver = Driver(device, Path(manifest["driver"]))
        self.root = f"{self.driver.folder}/root"
        self.on_this_machine = os.path.isdir(self.driver.folder)  # noqa: PTH112
        folders = "|".join(map(re.escape, self.folders))
        self._host_paths = re.compile(rf"(?:(?<![\w./-])|(?<=-[IL]))(?:{folders})(?![\w.-])")

    def lay_out(self) -> None:
        for path, digest in self._manifest["packs"]:
            self.driver.unpack(Path(path), digest)
        requests = [words("folder", "home/", "folder", "tmp/")]
        for path in self.programs:
            start = shlex.join(self._start(path, "\0"))
            start = start.replace("\0:", "'\"${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}\"'")
            script = f'#!/bin/sh\nexec {start} "$@"\n'
            requests.append(file_request(f"root{path}", os.fsencode(script), True))
        self.driver.send(b"".join(requests))
        for path in self._manifest["scripts"]:
            text = self.mapped(os.fsdecode(self.driver.read(f"root{path}")))
            self.driver.send(file_request(f"root{path}", os.fsencode(text), True))

    def mapped(self, text: str) -> str:
        """With each path into the project's folders changed to where that is on the device."""
        return self._host_paths.sub(lambda found: self.root + found[0], text)

    def unmapped(self, text: str) -> str:
        return text.replace(self.root, "").replace(f"{self.driver.folder}/", "")

    def command(
        self,
        argv: Sequence[str],
        folder: str | Path,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Command:
        """All paths are this machine's."""
        given = {**(env or {}), **self.project.env}
        variables = self.clean_env() | {name: self.mapped(value) for name, value in given.items()}
        first = [self.mapped(argv[0])]
        if argv[0] in self.programs:
            first = self._start(argv[0], variables.get("LD_LIBRARY_PATH", ""))
        rest = map(self.mapped, argv[1:])
        return Command(
            [*first, *rest], self.mapped(str(folder)), variables, timeout or self.timeout
        )

    def clean_env(self) -> dict[str, str]:
        env = {
            "PATH": f"{self.driver.folder}/bin:{_SYSTEM_PATH}",
            "HOME": f"{self.driver.folder}/home",
            "TMPDIR": f"{self.driver.folder}/tmp",
            "LANG": "C.UTF-8",
            "CROSSRIG_ROOT": self.root,
            "CROSSRIG_FOLDERS": "".join(f"{each}\n" for each in self.folders),
        }
        if any(name.startswith("libasan") for name in self._manifest["libraries"]):
            env["ASAN_OPTIONS"] = "verify_asan_link_order=0"  # It wants to be loaded first.
        return env

    def _start(self, program: str, library_path: str) -> list[str]:
        argv, lib = list(self.driver.emulator), f"{self.driver.folder}/lib"
        loader, *runpath = self.programs[program]
        if loader.startswith("ld"):  # Android's `linker` is the device's own.
            own = [each for folder in runpath if (each := self.mapped(folder)) != folder]
            search = ":".join(filter(None, [library_path, *own, lib]))
            argv += [f"{lib}/{loader}", "--library-path", search, "--argv0", self.root + program]
            argv += ["--preload", PRELOADED] * (PRELOADED in self._manifest["libraries"])
        elif argv:
            argv += ["-0", self.root + program]
        return [*argv, self.root + hidden(program)]

    def owns(self, key: str) -> bool:
        """Whether this part runs the tests with that key. It is the same on every device."""
        return zlib.crc32(os.fsencode(key)) % self.project.shards == self.shard

    def undivided(self) -> "Session":
        """The same session, as the owner of every test."""
        whole = copy.copy(self)
        whole.project, whole.shard = replace(self.project, shards=1), 0
        return whole

    def ended(self, commands: Sequence[Command]) -> list[Ended]:
        return [e for _, e in sorted(self.driver.run(commands, self.project.parallel))]

    def run(self, tests: Sequence[Test], alone: bool = False) -> Iterator[Result]:
        """Each failure is then tried again, with nothing beside it."""
        failed: list[tuple[Test, list[Result]]] = []
        parallel = 1 if alone else self.project.parallel
        try:
            for at, ended in self.driver.run([test.command for test in tests], parallel):
                results = tests[at].judge(tests[at], ended)
                if bad := [each for each in results if each.how in FAILURES]:
                    failed.append((tests[at], bad))
                yield from (each for each in results if each.how not in FAILURES)
            for _ in range(self.project.retries):
                steady = [each for each in failed if any(r.how != "flaky" for r in each[1])]
                for at, ended in self.driver.run([test.command for test, _ in steady]):
                    test, bad = steady[at]
                    again = {each.name: each for each in test.judge(test, ended)}
                    bad[:] = [after_retry(each, again.get(each.name)) for each in bad]
        except Exception:  # A device that is lost takes no failure with it.
            yield from (each for _, bad in failed for each in bad)
            raise
        yield from (each for _, bad in failed for each in bad)
