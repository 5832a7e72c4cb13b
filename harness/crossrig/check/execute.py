"""The second step of a run: one part of a suite on one device group, in a worker.

A part's cases and their expected answers are made once, and kept while the worker takes that part
from one device to the next. The scheduler deals parts out that way. If a device is lost, the part
starts again on a like device of its pool, and the first outcome of each case stands.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from crossrig.calls.device import Device, Library
from crossrig.cases.case import Answer, Case
from crossrig.cases.crash_budget import crash_budget_for, small_crash_budget
from crossrig.cases.kept import Kept, Turn
from crossrig.cases.suite import Job, Outcome, Suite, T
from crossrig.check.known import Scope, is_failed_start
from crossrig.check.plan import SUBJECT, Builds
from crossrig.check.tally import DeviceTally, summarise
from crossrig.core.errors import (
    BuildError,
    Crashed,
    DeviceLost,
    DeviceUnavailable,
    Error,
    InputError,
    Timeout,
    ToolchainMissing,
    describe_error,
)
from crossrig.diagnosis.investigate import run_cases
from crossrig.lab import attendance
from crossrig.lab.groups import DeviceGroup, GroupLeaser
from crossrig.subjects.variants import BASELINE
from crossrig.toolchain.artifact import Artifact


@dataclass(frozen=True)
class ConsoleLines:
    device: str
    suite: str
    why: Literal["lost", "failed"]
    """Whether the device was lost or in quarantine, or only had a case that failed."""
    lines: tuple[str, ...]


@dataclass
class PartResult:
    group: str
    suite: str
    part: str
    tallies: list[DeviceTally] = field(default_factory=list)
    problem: str = ""
    """Why it did not finish."""
    problem_kind: Literal["missing", "lost", "input"] = "lost"
    seconds: float = 0.0
    consoles: list[ConsoleLines] = field(default_factory=list)


@dataclass(frozen=True)
class Execution:
    """All that came of a plan. The verdict depends on these two alone."""

    parts: Sequence[PartResult] = ()
    changed_files: Sequence[str] = ()
    """The plan's files that no longer had their digests at the end."""
    interrupted: bool = False
    seconds: float = 0.0


class Worker:
    """What one process keeps from part to part."""

    def __init__(
        self,
        job: Job,
        groups: Sequence[DeviceGroup],
        builds: Mapping[str, Builds],
        leaser: GroupLeaser,
        fetch: Callable[[Artifact], Artifact] = lambda artifact: artifact,
        scope: Scope | None = None,
    ) -> None:
        """`fetch` gives a copy of a pinned artifact that this process can read."""
        self.job, self.groups, self.leaser = job, groups, leaser
        self._builds, self._fetch = builds, fetch
        self.scope = scope or Scope()
        self._exports: dict[str, frozenset[str]] = {}
        self._part = "", ""
        self._batches: dict[Hashable, Kept[Any]] = {}
        self._summed: tuple[Sequence[Outcome], DeviceTally] = [], summarise([])

    def run_part(self, suite: Suite, part: str, group: DeviceGroup) -> PartResult:
        result, started = PartResult(group.name, suite.name, part), time.monotonic()
        if self._has_nothing_to_test(suite, group):
            return result
        if self._part != (suite.name, part):
            self._part, self._batches = (suite.name, part), {}
        judged: set[str] = set()
        # Once for each device of the pool, and once more for one that comes back.
        for _ in range(len(group.specs) + 1):
            context, outcomes = _Context(self, suite, group), list[Outcome]()
            result.tallies.append(context.tally)
            attendance.consoles.clear()
            lost, filtered = False, bool(self.scope.case_filter)
            try:
                for outcome in _outcomes(suite, context, part):
                    if filtered and not self._keeps(suite, outcome):
                        context.leave_out(outcome)
                    elif outcome.case not in judged:  # A wrong answer is never retried into a pass.
                        outcomes.append(outcome)
                result.problem = ""
            except DeviceLost as error:
                result.problem, lost = str(error), True
                context.note(f"lost during the run: {error}")
                judged.update(outcome.case for outcome in outcomes)
                continue
            except ToolchainMissing as error:  # A device that is missing by now was lost.
                result.problem, result.problem_kind = str(error), "missing"
            except (InputError, BuildError) as error:
                result.problem, result.problem_kind = str(error), "input"
            except Error as error:
                result.problem, lost = str(error), isinstance(error, DeviceUnavailable)
            except Exception as error:  # The failures before it still count.
                result.problem = f"the suite {suite.name} itself failed: {describe_error(error)}"
            finally:
                self._fill(context.tally, outcomes)
                if lost or context.tally.failures:
                    result.consoles += [
                        ConsoleLines(name, suite.name, "lost" if lost else "failed", tuple(lines))
                        for name, lines in attendance.read_consoles().items()
                    ]
                context.close()
            break
        result.seconds = time.monotonic() - started
        return result

    def _keeps(self, suite: Suite, outcome: Outcome) -> bool:
        chosen = self.scope.case_filter
        return chosen.keeps(suite.name, outcome.case) or is_failed_start(outcome)

    def _has_nothing_to_test(self, suite: Suite, group: DeviceGroup) -> bool:
        """Known from an earlier part, which saves leasing a device to find it out."""
        exports = self._exports.get(group.name)
        if exports is None or not self.job.subjects or not suite.exports_for(self.job):
            return False
        return exports.isdisjoint(suite.exports_for(self.job)) and not suite.files(self.job)

    def artifact(self, group: DeviceGroup, build: str) -> Artifact:
        artifact = self._builds[group.name][build]
        if isinstance(artifact, BuildError):
            raise artifact
        return self._fetch(artifact)

    def load(self, device: Device, group: DeviceGroup, build: str) -> Library:
        lib = device.load(self.artifact(group, build)).options(timeout=self.job.timeout)
        if build == SUBJECT:
            self._exports[group.name] = frozenset(self.offered(lib))
        return lib

    def offered(self, lib: Library) -> tuple[str, ...]:
        """The subject's exports, and its plain functions, which reports count alike."""
        return tuple(dict.fromkeys([*lib.exports, *(each.name for each in self.job.functions)]))

    def batch(self, key: Hashable, make: Callable[[], Iterable[T]]) -> Iterator[T]:
        kept = self._batches.get(key) or Kept(make)
        if not kept.error:  # It may have been this device's.
            self._batches[key] = kept
        return Turn(kept)

    def _fill(self, tally: DeviceTally, outcomes: Sequence[Outcome]) -> None:
        """Most devices have the very outcomes that the last one had."""
        if outcomes != self._summed[0]:
            self._summed = outcomes, summarise(outcomes)
        tally.add(self._summed[1])


class _Context:
    """Implements `SuiteContext`."""

    def __init__(self, worker: Worker, suite: Suite, group: DeviceGroup) -> None:
        self.job = worker.job.for_cell(BASELINE, group.built_for)
        self.batch = worker.batch
        self.tally = DeviceTally(group.specs[0].name)
        self._worker, self._suite, self._group = worker, suite, group
        self.group, self.groups = group, worker.groups
        self._peers = {other.name: other for other in worker.groups if other != group}
        self._device: Device | None = None
        self._lib: Library | None = None
        self._beside: dict[str, Library] = {}

    @property
    def device(self) -> Device:
        if self._device is None:
            self._let_go_after(self._group.name)
            self._device = self._worker.leaser.lease(self._group)
            self.tally.device = self._device.name
        return self._device

    @property
    def lib(self) -> Library:
        if self._lib is None:
            self._lib = lib = self._worker.load(self.device, self._group, SUBJECT)
            self.tally.exports = self._worker.offered(lib)
            self.tally.compiler, self.tally.artifact = lib.artifact.compiler, lib.artifact.digest
        return self._lib

    @property
    def peers(self) -> Sequence[str]:
        return list(self._peers)

    @contextlib.contextmanager
    def peer(self, name: str) -> Iterator[Library]:
        assert self._device is None, "holding one device while waiting for another can deadlock"
        with self._worker.leaser.lease(self._peers[name]) as device:
            yield self._worker.load(device, self._peers[name], SUBJECT)

    def beside(self, name: str) -> Library:
        if name not in self._beside:
            self._let_go_after(name)
            with contextlib.ExitStack() as on_error:
                device = on_error.enter_context(self._worker.leaser.lease(self._peers[name]))
                self._beside[name] = self._worker.load(device, self._peers[name], SUBJECT)
                on_error.pop_all()
        return self._beside[name]

    def _let_go_after(self, name: str) -> None:
        """Devices are leased in the order of their names, so that no two holders wait in a ring."""
        for later in [each for each in self._beside if each > name]:
            self._beside.pop(later).device.release()
        if self._device and self._group.name > name:
            device, self._device, self._lib = self._device, None, None
            device.release()

    def load(self, build: str) -> Library:
        return self._worker.load(self.device, self._group, f"{self._suite.name}/{build}")

    def artifact(self, build: str) -> Artifact:
        found = self._worker.artifact(self._group, f"{self._suite.name}/{build}")
        if not self._suite.loads_subject:
            self.tally.compiler, self.tally.artifact = found.compiler, found.digest
        return found

    def keeps(self, case: str, *, as_prefix: bool = False) -> bool:
        chosen = self._worker.scope.case_filter
        kept = (chosen.keeps_some if as_prefix else chosen.keeps)(self._suite.name, case)
        if not kept:
            self.leave_out(Outcome(case, "not_run"))
        return kept

    def run_cases(
        self, cases: Iterable[Case], lib: Library | None = None, job: Job | None = None
    ) -> Iterator[Outcome]:
        scope, where = self._worker.scope, (self._group.name, self._suite.name)
        chosen = self._chosen(cases) if scope.case_filter else cases
        job, lib = job or self.job, lib or self.lib
        crash_budget_for(job, lib).is_known = functools.partial(scope.accepts_death, *where)
        return run_cases(job, lib, chosen)

    def answers(self, cases: Iterable[Case]) -> Iterator[tuple[Case, Answer | None]]:
        budget, where = small_crash_budget(self.job), (self._group.name, self._suite.name)
        budget.is_known = functools.partial(self._worker.scope.accepts_death, *where)
        return budget.answers(self.lib, cases)

    def incomplete(self, text: str) -> None:
        self.tally.doubts.append(text)

    def _chosen(self, cases: Iterable[Case]) -> Iterator[Case]:
        for case in cases:
            if self._worker.scope.runs(self._group.name, self._suite.name, case):
                yield case
            else:
                self.leave_out(Outcome.of(case, "not_run"))

    def leave_out(self, outcome: Outcome) -> None:
        self.tally.left_out.add((outcome.function, outcome.dtype, outcome.category))

    def note(self, text: str) -> None:
        self.tally.notes.append(text)

    def untested(self, text: str) -> None:
        self.tally.untested.append(text)

    def trait(self, name: str, value: str | int | bool) -> None:
        self.tally.traits[name] = value

    def close(self) -> None:
        self._let_go_after("")


def _outcomes(suite: Suite, context: _Context, part: str) -> Iterator[Outcome]:
    try:
        yield from suite.run(context, part)
    except (Crashed, Timeout) as error:  # Outside any case, as in a subject's constructor.
        yield Outcome(f"{part}/start", "failed", str(error))
