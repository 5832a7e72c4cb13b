"""Runs one named case again through its suite, for a finding whose replay holds no calls."""

import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from crossrig.cases.suite import FURTHER, Job, Outcome, Suite
from crossrig.check.case_filter import CaseFilter
from crossrig.check.cell_builds import build_for
from crossrig.check.execute import Worker
from crossrig.check.known import Scope
from crossrig.check.plan import Builds, Plan
from crossrig.core.errors import BuildError, Inconclusive
from crossrig.core.folders import from_here
from crossrig.diagnosis import crash_reports
from crossrig.diagnosis.experiments import changes
from crossrig.diagnosis.experiments.calls import sources_of
from crossrig.diagnosis.experiments.trials import Attempt, Budget, Setup
from crossrig.diagnosis.location import location_at
from crossrig.diagnosis.traces import muting, symptoms, trace
from crossrig.diagnosis.traces.alignment import Run
from crossrig.diagnosis.traces.forcing import VARIABLE as FORCING_VARIABLE
from crossrig.diagnosis.traces.search import Search
from crossrig.lab.groups import GroupLeaser
from crossrig.packing.sources import ProjectFiles
from crossrig.subjects.variants import BASELINE, Variant
from crossrig.toolchain.options import CXX_SUFFIXES
from crossrig.toolchain.symbols import CodePlace
from crossrig_devices.cache import cache_dir

_FILES = {trace.VARIABLE: "crossrig.trace", crash_reports.VARIABLE: "crossrig.crash"}
_NOT_C = ("go", "cargo")
_CRASH_OF_A_CHILD = re.compile(
    r"(Bus error|Segmentation fault|Illegal instruction|Floating point exception)\b"
)
"""As make or a shell tells it. The test itself then only exits with a status."""
_IN_A_BUILD = re.compile(r"(?P<folder>/[^/]+)/work/(?P<inside>(?:src(?P<original>/.*)|.*))")


def setup_of(plan: Plan, label: str) -> Setup:
    """For a device with a variant, or for a cell. Of a pool, it is just that device."""
    named = [device for device in plan.devices if device.label == label]
    device = (named or [device for device in plan.devices if device.cell == label])[0]
    cell = next(cell for cell in plan.cells if cell.name == device.cell)
    specs = tuple(spec for spec in cell.group.specs if spec.name == device.name)
    cell = replace(cell, group=replace(cell.group, specs=specs or cell.group.specs))
    job = plan.job.for_cell(cell.variant, cell.built_for)
    return Setup(device.label, cell, job, bool(device.emulated))


class Rebuilder:
    """Keeps the builds of a run's experiments, which all its failed tests share."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._builds = {
            _key(plan.job.for_cell(cell.variant, cell.built_for), cell.target.name): builds
            for cell in plan.cells
            if (builds := plan.builds[cell.name])
        }
        self._own = set(self._builds)

    def is_own(self, setup: Setup) -> bool:
        return _key(setup.job, setup.target.name) in self._own

    def builds(self, setup: Setup, job: Job) -> Builds:
        """`job` is the setup's, with whatever every experiment adds."""
        key = _key(setup.job, setup.target.name)
        if key not in self._builds:
            wanted = setup.target, None, BASELINE
            self._builds[key] = build_for(job, self._plan.suites, wanted)
        for build in self._builds[key].values():
            if isinstance(build, BuildError):
                raise build
        return self._builds[key]

    @cached_property
    def sources(self) -> list[str]:
        job = self._plan.job
        if not (project := job.project):
            return sources_of(job)
        if project.kind in _NOT_C or project.build_dirs:
            return []
        files = ProjectFiles(project.folder, project.excluded_files, project.included_files).files
        return [str(path) for path in files if path.suffix in (".c", *CXX_SUFFIXES)]


def _key(job: Job, target: str) -> object:
    return target, job.cflags, job.toolchain, job.sanitize, job.link


class CaseReproducer:
    def __init__(
        self,
        suite: Suite,
        part: str,
        case: str,
        rebuilder: Rebuilder,
        leaser: GroupLeaser,
        budget: Budget,
    ) -> None:
        self._suite, self._part, self._case = suite, part, case
        self._rebuilder, self._leaser, self._budget = rebuilder, leaser, budget
        self.sources: Sequence[str] = rebuilder.sources
        self.is_project = suite.lists_cases

    def run(self, setup: Setup, traced: bool = False) -> Attempt:
        job, is_own = setup.job, self._rebuilder.is_own(setup)
        if not self.is_project:
            if traced:
                raise Inconclusive("this case is too large to trace")
            return _trial_of(self._outcome(setup, job))
        with tempfile.TemporaryDirectory(prefix="crossrig-") as folder:
            job = self._for_one_test(setup, Path(folder), {})
            self._rebuilder.builds(setup, job)
            started = time.monotonic()
            outcome = self._outcome(setup, job)
            seconds = time.monotonic() - started
            files = {name: _largest(Path(folder), file) for name, file in _FILES.items()}
        trial = replace(_trial_of(outcome), is_of_the_runs_build=is_own, seconds=seconds)
        if data := files[trace.VARIABLE]:
            trial = replace(trial, trace=trace.Trace(data, setup.target, setup.name, _own_path))
        if outcome and (data := files[crash_reports.VARIABLE]):
            trial = self._with_backtrace(trial, data.decode(errors="replace"), setup)
        return trial

    def fails_with(self, attempt: Attempt, forcing: str) -> bool:
        assert attempt.setup
        with tempfile.TemporaryDirectory(prefix="crossrig-") as folder:
            job = self._for_one_test(attempt.setup, Path(folder), {FORCING_VARIABLE: forcing})
            job = replace(job, timeout=min(job.timeout, attempt.patience))
            outcome = self._outcome(attempt.setup, job)
        if outcome and (outcome.evidence or {}).get("mark") == "timed out":
            raise Inconclusive("it does not end")
        return outcome is not None

    def _for_one_test(self, setup: Setup, folder: Path, env: dict[str, str]) -> Job:
        """A device elsewhere writes beside the test, and those files are kept in `folder`."""
        job = setup.job
        if not self._rebuilder.is_own(setup):
            reporter = changes.linked_in(changes.toolchain_of(setup), "crash_report.c")
            job = replace(job, cflags=("-g", "-funwind-tables", *job.cflags, reporter))
        assert job.project
        is_here = all(spec.via in ("local", "qemu") for spec in setup.cell.group.specs)
        files = {name: str(folder / file) if is_here else file for name, file in _FILES.items()}
        project = replace(
            job.project,
            experiment_env={**files, muting.VARIABLE: setup.muted, **env},
            kept_files=() if is_here else tuple(_FILES.values()),
            findings=folder,
            shards=1,
            retries=0,
            filtered=True,
            picks=True,
        )
        return replace(job, project=project, timeout=min(job.timeout, self._budget.seconds_left))

    def _outcome(self, setup: Setup, job: Job) -> Outcome | None:
        """None if the case passes."""
        builds = self._rebuilder.builds(setup, job)
        self._budget.check()
        cell = replace(setup.cell, variant=Variant("experiment"), built_for=None, only_suites=None)
        name = self._case.split(FURTHER)[0]
        scope = Scope(CaseFilter(globs=(re.sub(r"[*?\\]", r"\\\g<0>", name),)))
        worker = Worker(job, [cell], {cell.name: builds}, self._leaser, scope=scope)
        result = worker.run_part(self._suite, "0" if job.project else self._part, cell)
        self._budget.check()  # Or a test that was stopped for the budget would count as failed.
        for tally in result.tallies:
            for outcome in (each for each in tally.failures if each.case == self._case):
                return outcome
            if any(record.case == name and record.status == "passed" for record in tally.records):
                return None
        raise Inconclusive(result.problem or "the case was not run")

    def _with_backtrace(self, trial: Attempt, text: str, setup: Setup) -> Attempt:
        def built_file(path: str) -> Path | None:
            found = _in_a_build(path)
            return Path(_built(found)) if found and Path(_built(found)).is_file() else None

        report = crash_reports.read_crash_report(text, setup.target, built_file)
        if not report or not report.frames:
            return trial
        first, stop = report.frames[0], trial.stop
        file, _, line = first.line.rpartition(":")
        if trial.undefined or not report.is_abort:
            evidence = stop["evidence"] if stop else f"It crashes here on {setup.name}."
            stop = location_at(_own_path(file), int(line), first.function, evidence)
        return replace(trial, backtrace=list(map(_describe_frame, report.frames)), stop=stop)

    def symptoms(self, run: Run, wrong: Attempt, right: Attempt) -> Iterator[Search]:
        assert wrong.setup
        if (project := wrong.setup.job.project) and project.kind == "pytest":
            return symptoms.of_extension(run, wrong.crashed)
        return symptoms.of_test(run, wrong.crashed or bool(wrong.backtrace))


def trial_of(outcome: Outcome) -> Attempt:
    evidence = outcome.evidence or {}
    crashed = evidence.get("mark") == "crashed" or "crash-" in evidence.get("cause", [""])[0]
    crashed |= bool(_CRASH_OF_A_CHILD.search(outcome.message))
    stop = evidence.get("location")
    undefined = re.search(r"sanitizer stops here.*?: (.*)\.", stop["evidence"]) if stop else None
    if undefined:
        return Attempt(True, outcome.message, crashed, undefined=undefined[1], stop=stop)
    return Attempt(True, outcome.message, crashed)


def _trial_of(outcome: Outcome | None) -> Attempt:
    return trial_of(outcome) if outcome else Attempt(failed=False)


def _describe_frame(frame: CodePlace) -> str:
    file, _, line = frame.line.rpartition(":")
    return f"{frame.function} ({from_here(_own_path(file))}:{line})"


def _largest(folder: Path, name: str) -> bytes:
    files = sorted(folder.rglob(name), key=lambda path: path.stat().st_size)
    return files[-1].read_bytes() if files else b""


def _in_a_build(path: str) -> re.Match[str] | None:
    """A device that was sent the build has this machine's paths below a folder of its own."""
    _, is_inside, rest = path.partition(str(cache_dir("projects").resolve()))
    return _IN_A_BUILD.fullmatch(rest) if is_inside else None


def _own_path(file: str) -> str:
    """The user's source, for the copy that was compiled. A generated one stays in the cache."""
    if not (found := _in_a_build(file)):
        return file
    return found["original"] if Path(found["original"] or "/").is_file() else _built(found)


def _built(found: re.Match[str]) -> str:
    return f"{cache_dir('projects').resolve()}{found['folder']}/built/{found['inside']}"
