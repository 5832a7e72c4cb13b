"""The second step of a run: one part of a suite in one cell, in a worker.

A part's cases and their expected answers are made once, and kept while the worker takes that part
from one cell to the next. The scheduler deals parts out that way. If a device is lost, the part
starts again on a like device of its pool, and the first outcome of each case stands.
"""

import contextlib
import functools
import itertools
import re
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from crossrig.calls.counts import take_counts
from crossrig.calls.crashes import OVERFLOWED_THE_STACK
from crossrig.calls.device import Device, Library
from crossrig.cases.case import Answer, Case
from crossrig.cases.cell import Cell
from crossrig.cases.crash_budget import crash_budget_for, small_crash_budget
from crossrig.cases.kept import BatchCursor, CaseBatch
from crossrig.cases.stored import shelf_for
from crossrig.cases.suite import Job, KeptCases, Outcome, Suite, T
from crossrig.check import races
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
from crossrig.diagnosis.explained import Explained
from crossrig.lab import attendance
from crossrig.lab.groups import GroupLeaser
from crossrig.reach.counts import Counts, Measurement
from crossrig.toolchain.artifact import Artifact
from crossrig.toolchain.diagnostics import NEEDS_MORE_FEATURES

_COMPILE_ERROR = re.compile(r"\S+:\d+:\d+: (fatal )?error: .*|undefined reference to .*")


@dataclass(frozen=True)
class ConsoleLines:
    device: str
    suite: str
    why: Literal["lost", "failed"]
    """Whether the device was lost or in quarantine, or only had a case that failed."""
    lines: tuple[str, ...]


@dataclass
class PartResult:
    cell: str
    suite: str
    part: str
    tallies: list[DeviceTally] = field(default_factory=list)
    problem: str = ""
    """Why it did not finish."""
    problem_kind: Literal["missing", "lost", "input"] = "lost"
    seconds: float = 0.0
    consoles: list[ConsoleLines] = field(default_factory=list)
    counts: list[str] = field(default_factory=list)
    """What an instrumented build's runners sent. An empty one stands for counts that were lost."""
    counted: list[Counts] = field(default_factory=list)
    """The same from a suite that reads its programs' counts itself."""

    @property
    def passed(self) -> bool:
        """True if it finished, and no case failed."""
        return not (self.problem or any(tally.failures for tally in self.tallies))


@dataclass(frozen=True)
class Execution:
    """All that came of a plan. The verdict depends on these two alone."""

    parts: Sequence[PartResult] = ()
    changed_files: Sequence[str] = ()
    """The plan's files that no longer had their digests at the end."""
    interrupted: bool = False
    seconds: float = 0.0
    problems: Sequence[str] = ()
    """Of a merged run: why its shards do not make a whole."""
    measurements: Sequence[Measurement] = ()
    explanations: Sequence[Explained] = ()
    """They are sought once there is a verdict, and never change it."""


def has_nothing_to_test(suite: Suite, job: Job, exports: frozenset[str]) -> bool:
    """True if the subject, which has these exports, has none that the suite is for."""
    wanted = suite.exports_for(job)
    if not (job.subjects and wanted):
        return False
    return exports.isdisjoint(wanted | suite.exports_among(exports)) and not suite.files(job)


class Worker:
    """What one process keeps from part to part."""

    def __init__(
        self,
        job: Job,
        cells: Sequence[Cell],
        builds: Mapping[str, Builds],
        leaser: GroupLeaser,
        fetch: Callable[[Artifact], Artifact] = lambda artifact: artifact,
        scope: Scope | None = None,
    ) -> None:
        """`fetch` gives a copy of a pinned artifact that this process can read."""
        self.job, self.cells, self.leaser = job, cells, leaser
        self._builds, self._fetch = builds, fetch
        self.scope = scope or Scope()
        self._exports: dict[str, frozenset[str]] = {}
        self._part = "", ""
        self._batches: dict[Hashable, CaseBatch[Any]] = {}
        self._summed: tuple[Sequence[Outcome], DeviceTally] = [], summarise([])

    def run_part(self, suite: Suite, part: str, cell: Cell) -> PartResult:
        result, started = PartResult(cell.name, suite.name, part), time.monotonic()
        if not cell.runs(suite.name) or self._has_nothing_to_test(suite, cell):
            return result
        if self._part != (suite.name, part):
            self._part, self._batches = (suite.name, part), {}
        judged: set[str] = set()
        # Once for each device of the pool, and once more for one that comes back.
        for _ in range(len(cell.group.specs) + 1):
            context, outcomes = _Context(self, suite, cell), list[Outcome]()
            result.tallies.append(context.tally)
            attendance.consoles.clear()
            lost = False
            try:
                found = _outcomes(suite, context, part)
                if self.scope.case_filter:
                    found = self._kept_by_filter(suite, context, found)
                if judged:  # A wrong answer is never retried into a pass.
                    found = (outcome for outcome in found if outcome.case not in judged)
                outcomes.extend(found)  # If that raises, those before it have been added.
                result.counts += context.counts()
                context.ask_about_threads()
                result.counted += context.own_counts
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

    def _kept_by_filter(
        self, suite: Suite, context: "_Context", outcomes: Iterable[Outcome]
    ) -> Iterator[Outcome]:
        for outcome in outcomes:
            if self.scope.case_filter.keeps(suite.name, outcome.case) or is_failed_start(outcome):
                yield outcome
            else:
                context.leave_out(outcome)

    def _has_nothing_to_test(self, suite: Suite, cell: Cell) -> bool:
        """Known from an earlier part, which saves leasing a device to find it out."""
        exports = self._exports.get(cell.name)
        return exports is not None and has_nothing_to_test(suite, self.job, exports)

    def artifact(self, cell: Cell, build: str) -> Artifact:
        artifact = self._builds[cell.name][build]
        if isinstance(artifact, BuildError):
            raise artifact
        return self._fetch(artifact)

    def load(self, device: Device, cell: Cell, build: str) -> Library:
        lib = device.load(self.artifact(cell, build)).options(
            timeout=self.job.timeout * cell.slowdown
        )
        if build == SUBJECT:
            self._exports[cell.name] = frozenset(self.offered(lib))
        return lib

    def offered(self, lib: Library) -> tuple[str, ...]:
        """The subject's exports, and its plain functions, which reports count alike."""
        return tuple(dict.fromkeys([*lib.exports, *(each.name for each in self.job.functions)]))

    def batch(
        self, key: Hashable, make: Callable[[], Iterable[T]], *, lasting: bool = False
    ) -> BatchCursor[T]:
        kept = self._batches.get(key)
        if kept is None:
            whole = lasting and not self.scope.case_filter
            kept = CaseBatch(make, shelf_for(self.job, (self._part, key)) if whole else None)
        if not kept.error:  # It may have been this device's.
            self._batches[key] = kept
        return BatchCursor(kept)

    def _fill(self, tally: DeviceTally, outcomes: Sequence[Outcome]) -> None:
        """Most devices have the very outcomes that the last one had."""
        if outcomes != self._summed[0]:
            self._summed = outcomes, summarise(outcomes)
        tally.add(self._summed[1])


class _Context:
    """Implements `SuiteContext`."""

    def __init__(self, worker: Worker, suite: Suite, cell: Cell) -> None:
        self.job = worker.job.for_cell(cell.variant, cell.built_for)
        self.batch = worker.batch
        self.tally = DeviceTally(cell.group.specs[0].name, variant=cell.variant.name)
        running = [each for each in worker.cells if each.runs(suite.name)]
        self.cell = cell
        self.cells = [each for each in running if each == cell or not each.only_finds_races]
        self.own_counts: list[Counts] = []
        self._worker, self._suite = worker, suite
        self._peers = {other.name: other for other in self.cells if other != cell}
        self._held: dict[str, Device] = {}
        """By group. The cells of one group share its lease."""
        self._loaded: dict[Cell, Library] = {}

    @property
    def device(self) -> Device:
        device = self._hold(self.cell)
        self.tally.device = device.name
        return device

    @property
    def lib(self) -> Library:
        if self.cell not in self._loaded:
            lib = self._worker.load(self.device, self.cell, SUBJECT)
            self._loaded[self.cell] = lib
            self.tally.exports = self._worker.offered(lib)
            self.tally.compiler, self.tally.artifact = lib.artifact.compiler, lib.artifact.digest
        return self._loaded[self.cell]

    @property
    def peers(self) -> Sequence[str]:
        return list(self._peers)

    def job_of(self, name: str) -> Job:
        cell = self._peers[name]
        return self._worker.job.for_cell(cell.variant, cell.built_for)

    @contextlib.contextmanager
    def peer(self, name: str) -> Iterator[Library]:
        self._let_go_after("")
        cell = self._peers.get(name, self.cell)
        with self._worker.leaser.lease(cell.group) as device:
            yield self._worker.load(device, cell, SUBJECT)

    @contextlib.contextmanager
    def other(self, name: str) -> Iterator["_Context"]:
        assert not self._held, "holding one device while waiting for another can deadlock"
        cell = self.cell if name == self.cell.name else self._peers[name]
        with contextlib.closing(_Context(self._worker, self._suite, cell)) as context:
            yield context

    def beside(self, name: str) -> Library:
        cell = self._peers[name]
        if cell not in self._loaded:
            lib = self._worker.load(self._hold(cell), cell, SUBJECT)
            self._loaded[cell] = lib
        return self._loaded[cell]

    def _hold(self, cell: Cell) -> Device:
        if cell.group.name not in self._held:
            self._let_go_after(cell.group.name)
            self._held[cell.group.name] = self._worker.leaser.lease(cell.group)
        return self._held[cell.group.name]

    def _let_go_after(self, name: str) -> None:
        """Devices are leased in the order of their names, so that no two holders wait in a ring."""
        if own := self._loaded.get(self.cell):
            for said in own.raw.runner.missing_modules:
                self.incomplete(f"some cases were not run: {said}. Name its package with --with.")
        self._loaded = {cell: lib for cell, lib in self._loaded.items() if cell.group.name <= name}
        for later in [group for group in self._held if group > name]:
            self._held.pop(later).release()

    def load(self, build: str) -> Library:
        return self._worker.load(self.device, self.cell, f"{self._suite.name}/{build}")

    def artifact(self, build: str) -> Artifact:
        found = self._worker.artifact(self.cell, f"{self._suite.name}/{build}")
        if not self._suite.loads_subject:
            self.tally.compiler, self.tally.artifact = found.compiler, found.digest
        return found

    def keeps(self, case: str, *, as_prefix: bool = False) -> bool:
        chosen = self._worker.scope.case_filter
        kept = (chosen.keeps_some if as_prefix else chosen.keeps)(self._suite.name, case)
        if not kept:
            self.leave_out(Outcome(case, "not_run"))
        return kept

    def may_run(self, prefix: str) -> bool:
        return self._worker.scope.may_run(self._suite.name, prefix)

    def run_cases(
        self, cases: Iterable[Case], lib: Library | None = None, job: Job | None = None
    ) -> Iterator[Outcome]:
        chosen = self._chosen(cases) if self._worker.scope.case_filter else cases
        return self._run(job or self.job, lib or self.lib, (), chosen)

    def run_kept(self, *batches: KeptCases) -> Iterator[Outcome]:
        cursors = [self.batch(key, make, lasting=lasting) for key, make, lasting in batches]
        if self._worker.scope.case_filter:
            return self.run_cases(itertools.chain(*cursors))
        return self._run(self.job, self.lib, cursors, ())

    def _run(
        self, job: Job, lib: Library, kept: Sequence[BatchCursor[Case]], others: Iterable[Case]
    ) -> Iterator[Outcome]:
        from crossrig.diagnosis.investigate import run_cases

        is_known = functools.partial(
            self._worker.scope.accepts_death, self.cell.name, self._suite.name
        )
        crash_budget_for(job, lib).is_known = is_known
        return run_cases(job, lib, kept, others)

    def answers(self, cases: Iterable[Case]) -> Iterator[tuple[Case, Answer | None]]:
        budget, where = small_crash_budget(self.job), (self.cell.name, self._suite.name)
        budget.is_known = functools.partial(self._worker.scope.accepts_death, *where)
        return budget.answers(self.lib, cases)

    def incomplete(self, text: str) -> None:
        if not self.cell.only_finds_races:
            self.tally.doubts.append(text)

    def _chosen(self, cases: Iterable[Case]) -> Iterator[Case]:
        for case in cases:
            if self._worker.scope.runs(self.cell.name, self._suite.name, case):
                yield case
            else:
                self.leave_out(Outcome.of(case, "not_run"))

    def leave_out(self, outcome: Outcome) -> None:
        self.tally.left_out.add((outcome.function, outcome.dtype, outcome.category))

    def compared(self, name: str, judge: str) -> None:
        self.tally.compared[name] = judge
        chosen = [cell for cell in self.cells if not cell.is_added]
        if len(chosen) > 1 and len({cell.target.name for cell in chosen}) == 1:
            from crossrig.toolchain.symbols import code_digest

            for cell in (cell for cell in chosen if cell.name in (self.cell.name, judge)):
                self.tally.code[cell.name] = code_digest(self._worker.artifact(cell, SUBJECT))

    def note(self, text: str) -> None:
        self.tally.notes.append(text)

    def untested(self, text: str) -> None:
        if not self.cell.only_finds_races:
            self.tally.untested.append(text)

    def unchecked_races(self, why: str) -> None:
        self.tally.unchecked_races.append(why)

    def trait(self, name: str, value: str | int | bool) -> None:
        self.tally.traits[name] = value

    def counted(self, counts: Counts) -> None:
        self.own_counts.append(counts)

    def counts(self) -> list[str]:
        lib = self._loaded.get(self.cell)
        return take_counts(lib) if lib else []

    def ask_about_threads(self) -> None:
        if self.cell.threads and (lib := self._loaded.get(self.cell)):
            self.tally.ran_threads = races.other_threads_ran(lib)

    def close(self) -> None:
        self._let_go_after("")


def _outcomes(suite: Suite, context: _Context, part: str) -> Iterator[Outcome]:
    cell, outcomes = context.cell, _with_failed_start(suite, context, part)
    if cell.is_added and cell.variant.cflags and not cell.only_finds_races:
        outcomes = _without_overflows(outcomes, context)
    if cell.is_added and suite.lists_cases and not cell.threads:
        outcomes = _without_compile_errors(outcomes, context)
    if cell.threads:
        outcomes = races.weighed(outcomes, cell, cell.threads, context.tally.unchecked_races.append)
    return outcomes


def _with_failed_start(suite: Suite, context: _Context, part: str) -> Iterator[Outcome]:
    try:
        yield from suite.run(context, part)
    except (Crashed, Timeout) as error:  # Outside any case, as in a subject's constructor.
        yield Outcome(f"{part}/start", "failed", str(error))


def _without_compile_errors(outcomes: Iterable[Outcome], context: _Context) -> Iterator[Outcome]:
    """A test may compile as it runs. An added build's errors then count as they do in a plan."""
    for outcome in outcomes:
        error = _COMPILE_ERROR.search(outcome.message) if outcome.status == "failed" else None
        if error is None:
            yield outcome
        elif NEEDS_MORE_FEATURES.search(outcome.message) and not context.cell.variant.cflags:
            context.note(f"{outcome.case} was not tested: {error[0]}")
        else:
            context.incomplete(f"{outcome.case} does not compile: {error[0]}")


def _without_overflows(outcomes: Iterable[Outcome], context: _Context) -> Iterator[Outcome]:
    """An added build needs more stack than the one that is shipped, as for a tail call."""
    overflowed, given_up = False, []
    for outcome in outcomes:
        if outcome.status == "failed" and OVERFLOWED_THE_STACK in outcome.message:
            overflowed = True
        elif outcome.status == "not_run":
            given_up.append(outcome)
        else:
            yield outcome
    if overflowed:
        context.note("some cases were left out, since this build of them overflows the stack")
    else:
        yield from given_up
