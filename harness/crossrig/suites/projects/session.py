"""A project laid out for one device, and the judging of its tests' commands."""

import contextlib
import copy
import functools
import logging
import os
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from crossrig.calls.crashes import RACE_REPORT, STOPPED_BY_SANITIZER
from crossrig.calls.device import Device
from crossrig.calls.driver import Driver
from crossrig.calls.programs import Command, Ended
from crossrig.cases.project import Project
from crossrig.core.errors import Error
from crossrig.core.text import listed
from crossrig.suites.projects import debugging, evidence
from crossrig.suites.projects.manifest import Manifest
from crossrig.suites.projects.places import InPlace, Place, place_for
from crossrig.suites.projects.results import FAILURES, Result, with_retries
from crossrig_devices import host_programs

_DIRECT = "CROSSRIG_STARTS_TARGET"
"""Marks the commands that start a program of the target themselves, of which nothing is noted."""


Judge = Callable[["Test", Ended], Sequence[Result]]


@dataclass(frozen=True)
class Test:
    """One command. Most give one result, under the test's name."""

    name: str
    command: Command
    judge: Judge


@contextlib.contextmanager
def open_session(
    device: Device,
    driver: Driver,
    manifest: Manifest,
    project: Project,
    timeout: float,
    shard: int = 0,
    keeps: Callable[..., bool] = lambda *_, **__: True,
    is_shared: bool = False,
) -> Iterator["ProjectSession"]:
    """`keeps` is as in `SuiteContext`, and `is_shared` as in `place_for`."""
    with place_for(manifest, driver, is_shared) as place:
        if isinstance(place, InPlace) and host_programs.log.isEnabledFor(logging.DEBUG):
            from crossrig.suites.projects import pasting

            driver.line_for = functools.partial(pasting.line_for, manifest, driver.emulator)
        yield ProjectSession(device, manifest, project, timeout, shard, keeps, driver, place)


@dataclass
class ProjectSession:
    device: Device
    manifest: Manifest
    project: Project
    timeout: float
    shard: int
    keeps: Callable[..., bool]
    driver: Driver
    place: Place

    def __post_init__(self) -> None:
        self.tests: Any = self.manifest.tests
        self.notes: list[str] = []
        self.in_place = isinstance(self.place, InPlace)
        """Whether tests run on this machine, where they have its tools."""
        self.on_start: Callable[[str], object] = lambda _: None
        """Is told the name of a test that is running."""
        self._began = time.time() - 1  # The dates of files are coarser than the clock.
        self._variables = self.place.variables()
        self._tools_are_foreign = bool(self.driver.emulator) or "CROSSRIG_HIDDEN" in self._variables

    def unmapped(self, text: str) -> str:
        return self.manifest.unmapped(self.place.unmapped(text))

    def in_users_terms(self, result: Result) -> Result:
        name, why, output = map(self.unmapped, (result.name, result.why, result.output))
        return replace(result, name=name, why=why, output=output)

    def name_of(self, path: Path) -> str:
        """A file's, from the project's folder. One in a build folder apart is in `build/`."""
        out = Path(self.manifest.folder, "work/build")
        if self.manifest.folder and path.is_relative_to(out):
            return str("build" / path.relative_to(out))
        return os.path.relpath(path, self.manifest.project)

    def found_at(self, path: Path) -> Path:
        """Where this process finds a file of work/: in the tests' copy, or else in the build's."""
        if isinstance(self.place, InPlace):
            return self.place.found_at(path)
        work = Path(self.manifest.folder, "work")
        return work.with_name("built") / path.relative_to(work)

    def set_variables(self, variables: Mapping[str, str]) -> None:
        self._variables |= variables

    def variable(self, name: str) -> str:
        return self._variables.get(name, "")

    def command(
        self,
        argv: Sequence[str],
        folder: str | Path,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Command:
        """All paths are those that the build saw."""
        project, mapped, variables = self.project, self.place.mapped, dict(self._variables)
        for name, value in {**(env or {}), **project.env, **project.experiment_env}.items():
            variables[name] = self._joined(name, mapped(value))
        variables["PWD"] = mapped(str(folder))
        words, is_direct = self.place.argv(argv, variables)
        if is_direct:
            variables[_DIRECT] = "1"
        return Command(words, variables["PWD"], variables, timeout or self.timeout)

    def _joined(self, name: str, value: str) -> str:
        """A test's own value for a list must not drop what makes this machine the target."""
        ours = self._variables.get(name) if self.in_place else None
        if ours and name == "PATH":
            tools = ours.partition(":")[0]
            return value if tools in value.split(":") else f"{tools}:{value}"
        if ours and name in ("LD_PRELOAD", "LD_LIBRARY_PATH", "ASAN_OPTIONS") and ours not in value:
            return f"{value}:{ours}"
        return value

    def owns(self, key: str) -> bool:
        """Whether this part runs the tests with that key. It is the same on every device.

        It is the same on every machine too, though their checkouts and caches may lie elsewhere.
        """
        key = self.unmapped(key).replace(str(self.project.folder), "")
        return zlib.crc32(os.fsencode(key)) % self.project.shards == self.shard

    def undivided(self) -> "ProjectSession":
        """The same session, as the owner of every test."""
        whole = copy.copy(self)
        whole.project, whole.shard = replace(self.project, shards=1), 0
        return whole

    def ended(self, commands: Sequence[Command]) -> list[Ended]:
        found = dict(self.driver.run(commands, self.project.parallel))
        return [found[at] for at in range(len(commands))]

    def weighed(self, result: Result, command: Command, record: bytes) -> Result:
        """What a result is worth, given the `record` of what its command started."""
        started = evidence.Started.read(record + b"T \n" * (_DIRECT in command.env))
        target = self.device.target
        if self.manifest.is_foreign:
            started.note_new_programs(self._began)
        if hidden := started.of(evidence.HIDDEN_TOOL):
            self.notes.append(
                f"tests found no {listed(hidden)}, which cannot work on {target} code"
            )
        if flags := started.of(evidence.LEFT_OUT):
            self.notes.append(evidence.about_left_out(flags, target))
            result = replace(result, went_without=flags)
        if started.threads:
            result = replace(result, threads=started.threads)
        if result.how == "passed" and RACE_REPORT in result.output:
            result = replace(result, how="failed", why="has a data race", telling=RACE_REPORT)
        elif RACE_REPORT in result.output:
            result = replace(result, telling=RACE_REPORT)
        return evidence.weighed(result, started, target, self._tools_are_foreign)

    def judged(self, test: Test, ended: Ended) -> list[Result]:
        results = list(test.judge(test, ended))
        has_raced = evidence.Started.read(ended.started).of(evidence.RACED)
        if has_raced and results and not any(each.how in FAILURES for each in results):
            why = f"a program of it {STOPPED_BY_SANITIZER}"
            results[-1] = replace(results[-1], how="failed", why=why)
        return [self.weighed(each, test.command, ended.started) for each in results]

    def running(
        self, names: Sequence[str], commands: Sequence[Command], parallel: int
    ) -> Iterator[tuple[int, Ended]]:
        """Like the driver's `run`, and names the one that has been running longest."""
        waiting = dict(enumerate(names))
        if waiting:
            self.on_start(names[0])
        for at, ended in self.driver.run(commands, parallel):
            del waiting[at]
            self.on_start(next(iter(waiting.values()), ""))
            yield at, ended

    def run(self, tests: Sequence[Test], alone: bool = False) -> Iterator[Result]:
        """Each failure is then tried again, with nothing beside it."""
        if (file := self.project.command_file) and self.in_place:
            for test in (test for test in tests if _DIRECT in test.command.env):
                debugging.save_command(file, self.manifest, test.command, self.driver.emulator)
        yield from with_retries(
            self._results(tests, range(len(tests)), 1 if alone else self.project.parallel),
            lambda failed: self._results(tests, failed, 1),
            self.project.retries,
        )

    def _results(
        self, tests: Sequence[Test], chosen: Sequence[int], parallel: int
    ) -> Iterator[tuple[int, Result]]:
        """Of the tests at the `chosen` indexes, each with its index."""
        names, commands = [tests[at].name for at in chosen], [tests[at].command for at in chosen]
        lacked_python: dict[int, Ended] = {}
        for position, ended in self.running(names, commands, parallel):
            at = chosen[position]
            if self.in_place and evidence.Started.read(ended.started).of(evidence.HOST_PYTHON):
                lacked_python[at] = ended
            else:
                yield from ((at, result) for result in self.judged(tests[at], ended))
        if lacked_python and self._provide_python():
            again = self.ended([tests[at].command for at in lacked_python])
            lacked_python = dict(zip(lacked_python, again, strict=True))
        for at, ended in lacked_python.items():
            yield from ((at, result) for result in self.judged(tests[at], ended))

    def _provide_python(self) -> bool:
        """Building one takes minutes, so that is done only for a test, and outside its timeout."""
        from crossrig.packing.python_root import interpreter  # Its imports would slow every run.

        try:
            interpreter(self.device.target)
        except Error as error:
            self.notes.append(f"no Python can be had for {self.device.target}: {error}")
            return False
        return True
