"""What a suite is given, and what it gives back."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from crossrig.calls.device import Device, Library
from crossrig.cases.case import VALID_INPUT, Answer, Case, Expectation, Topic
from crossrig.cases.cell import Cell
from crossrig.cases.dialect import Dialect
from crossrig.cases.project import Project
from crossrig.core import plugins
from crossrig.core.errors import InputError
from crossrig.reach.counts import Counts
from crossrig.reach.sources import Sources
from crossrig.reach.steered import SteeredCode
from crossrig.subjects.settings import BuildSettings
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Target

T = TypeVar("T")
Status = Literal["passed", "failed", "known", "unsupported", "not_run"]
"""Only the verdict gives "known", to a failed case that the user has accepted."""
STATUSES: tuple[Status, ...] = ("passed", "failed", "known", "unsupported", "not_run")
FURTHER = ", and also "
"""Follows a case's id in that of a further outcome, where one case shows several faults."""
NO_MEMORY = "the device lacks the memory"
"""The message of a case that was not run for that reason."""


def first_case(case: str) -> str:
    """The id of the case that a further outcome is of. Any other id stays as it is."""
    return case.partition(FURTHER)[0]


@dataclass(frozen=True, kw_only=True)
class Job(BuildSettings):
    """What one run was asked to test."""

    seed: int = 0
    profile: Literal["default", "long"] = "default"
    models: tuple[str, ...] = ()
    params: tuple[str, ...] = ()
    params_left_out: tuple[tuple[str, str], ...] = ()
    """Other files in their folders, each with why it cannot be read, or "" if it has no tensors."""
    require: tuple[str, ...] = ()
    timeout: float = 10.0
    """Seconds for one case."""
    plugins: tuple[str, ...] = ()
    """Those that are not built in."""
    dialect: Dialect = field(default_factory=Dialect)
    against: str = ""
    """The device whose answers are the expected ones. In a plan, it is a baseline cell's name."""
    speeds: str = ""
    """The file of times that functions must not exceed, or to which they are saved."""
    update_speeds: bool = False
    project: Project | None = None
    steered: tuple[tuple[str, str], ...] = ()
    """By function or loader, the inputs that were found to reach more of it."""
    explain: float = 0.0
    """Seconds for the experiments and traces that follow a failure."""


class Outcome(NamedTuple):
    """The verdict on one case."""

    case: str
    """Unique within the suite, and the same on every device and in every run with this seed."""
    status: Status
    message: str = ""
    function: str = ""
    """The export that was tested, or EXPORT:OP. With `dtype`, it makes the coverage table."""
    dtype: str = ""
    evidence: Mapping[str, Any] | None = None
    """JSON data about a failure, for grouping and for reports."""
    category: str = ""
    topics: tuple[Topic, ...] = ()
    """What it tests. Empty if the subject may fairly refuse or decline it."""
    answered: bool = False
    """Whether the subject gave outputs, right or wrong."""

    @classmethod
    def of(
        cls,
        case: Case,
        status: Status,
        message: str = "",
        evidence: Mapping[str, Any] | None = None,
        answered: bool = False,
    ) -> "Outcome":
        topics = (VALID_INPUT, *case.covers) if case.expect.wants_answer else ()
        function, dtype, category = case.kernel, case.dtype, case.category
        return cls(case.id, status, message, function, dtype, evidence, category, topics, answered)


class KeptCases(NamedTuple):
    """The arguments of `SuiteContext.batch`."""

    key: Hashable
    make: Callable[[], Iterable[Case]]
    lasting: bool = False


class SuiteContext(Protocol):
    """What one part of a suite runs with, on one device."""

    @property
    def job(self) -> Job:
        """With the build settings of this cell."""

    @property
    def device(self) -> Device:
        """Leased on first use."""

    @property
    def lib(self) -> Library:
        """The subject, or else the reference runtime, loaded on `device`."""

    @property
    def cell(self) -> Cell:
        """The device group that `device` is of, and the variant that `job` and `lib` are of."""

    @property
    def cells(self) -> Sequence[Cell]:
        """All of the run's, with `cell` among them. The baseline's come first."""

    @property
    def peers(self) -> Sequence[str]:
        """The names of the run's other cells: other devices and pools, and other builds."""

    def job_of(self, name: str) -> Job:
        """With the build settings of another cell."""

    def peer(self, name: str) -> AbstractContextManager[Library]:
        """The subject in any cell, for a while.

        What the part holds is let go first, so that no two wait in a ring. So keep no library
        that `lib` or `beside` gave.
        """

    def beside(self, name: str) -> Library:
        """The subject in another cell, whose device is held with `device` until the part ends.

        Either may be let go and leased again, so keep no library that this or `lib` gave.
        """

    def other(self, name: str) -> AbstractContextManager["SuiteContext"]:
        """A new context for any cell, with its own builds. Use it before `device`, as with `peer`.

        What it notes is dropped: that cell's own parts report on it.
        """

    def load(self, build: str) -> Library:
        """Loads one of the suite's `builds`. Raises the BuildError if it could not be made."""

    def artifact(self, build: str) -> Artifact:
        """One of the suite's `builds`, not loaded. Raises the BuildError if it was not made."""

    def keeps(self, case: str, *, as_prefix: bool = False) -> bool:
        """Whether the run's filters keep that case; or may keep one whose name starts so."""

    def may_run(self, prefix: str) -> bool:
        """False if no case whose name starts so would be run, so that none need be made."""

    def batch(
        self, key: Hashable, make: Callable[[], Iterable[T]], *, lasting: bool = False
    ) -> Iterator[T]:
        """Cases that are made once, for all devices that ask with an equal key in this part.

        `lasting` ones are kept for later runs too. They must follow from nothing but the part, the
        key's repr, the seed, the profile, and whether the job has a subject.
        """

    def run_cases(
        self, cases: Iterable[Case], lib: Library | None = None, job: Job | None = None
    ) -> Iterator[Outcome]:
        """Calls, judges and diagnoses. With another `lib`, `job` tells a replay how to build it."""

    def run_kept(self, *batches: KeptCases) -> Iterator[Outcome]:
        """Like `run_cases`, but a reply that is known to be right is not decoded again."""

    def answers(self, cases: Iterable[Case]) -> Iterator[tuple[Case, Answer | None]]:
        """Only calls, with a crash budget of its own. A case that was given up has no answer."""

    def incomplete(self, text: str) -> None:
        """Says why passing would prove too little, which makes the run incomplete."""

    def compared(self, name: str, judge: str) -> None:
        """Says that `name` has no reference, and that the cell `judge` stood in for one.

        `judge` is empty where this cell's answers are taken to be right, and this cell's own name
        where they are compared with none.
        """

    def note(self, text: str) -> None:
        """Adds a line about this device to the report."""

    def untested(self, text: str) -> None:
        """Says that a part of the user's files was declined, which makes the run incomplete."""

    def unchecked_races(self, why: str) -> None:
        """Says that the code's threads may race unseen, which makes the run incomplete."""

    def counted(self, counts: Counts) -> None:
        """Records the lines that the suite's own instrumented programs ran."""

    def trait(self, name: str, value: str | int | bool) -> None:
        """Records a measured fact about this device."""


class Suite:
    """Makes cases. Most subclasses set `name` and `exports`, and write only `cases`."""

    name: str
    needs = ""
    """What the user must give for it to have cases, such as a flag."""
    only_measures = False
    """True if it describes the devices, so that nobody expects it to test their code."""
    loads_subject = True
    """False if it runs only its own `builds`."""
    lists_cases = False
    """True if its cases are the user's own tests, which reports then show one by one."""
    compares_devices = False
    """True if one device may judge another, so that `--rerun` needs more than those that failed."""
    takes_against = False
    """True if `--against` gives its expected answers, so that it judges nothing on that device."""
    names_ops_late = False
    """True if a case tests many ops and dtypes at once, and names one only when that fails."""
    hidden_if_idle = False
    """True if it is for few subjects, and reports leave it out unless it had a case."""
    tests_functions = False
    """True if it is for plain functions. A run that names some seldom has cases for the others."""
    late_modules: tuple[str, ...] = ()
    """Those that only `run` imports, so that a run with no case for it never does.

    A replay imports them for their expectations, and the workers' parent to spare each the work.
    """

    @property
    def exports(self) -> frozenset[str]:
        """The names that it tests in a subject."""
        return frozenset()

    def cases(self, job: Job, part: str) -> Iterable[Case]:
        """The same for one job and part every time. Called once for all devices."""
        raise NotImplementedError(f"the suite {self.name} has neither `cases` nor `run`")

    def parts(self, job: Job) -> Sequence[str]:
        """Names the units that workers take, each about a second of work. Empty if none applies.

        Called while the run is planned, where bad input should raise InputError.
        """
        return ["all"]

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        """Judges a part's cases on one device; none for a function that the subject lacks.

        It lets DeviceLost through. The part may then run again on a like device, and the first
        outcome of each case stands.
        """
        exports = frozenset(context.lib.exports)
        cases = context.batch(None, lambda: self._checked_cases(context.job, part))
        offered = (case for case in cases if case.function in exports)
        return context.run_kept(KeptCases(exports & self.exports, lambda: offered))

    def _checked_cases(self, job: Job, part: str) -> Iterator[Case]:
        """A slip in a plugin must neither drop cases in silence nor be blamed on the subject."""
        seen: set[str] = set()
        for case in self.cases(job, part):
            if not isinstance(case, Case):
                raise InputError(f"the suite {self.name} gave {case!r:.60}, which is not a Case")
            needs = {
                "text as its id, function, dtype and category": all(
                    isinstance(each, str)
                    for each in (case.id, case.function, case.dtype, case.category)
                ),
                "an id of its own": str(case.id) not in seen,
                f"a function among the suite's exports, not {case.function!r}": (
                    str(case.function) in self.exports
                ),
                "a tuple or dict as its args, such as (x,)": isinstance(
                    case.args, tuple | list | Mapping
                ),
                "Returns(...) or Refuses(...) as what it expects": isinstance(
                    case.expect, Expectation
                ),
            }
            if lacking := [what for what, holds in needs.items() if not holds]:
                raise InputError(
                    f"in the suite {self.name}, the case {case.id!r} needs {lacking[0]}"
                )
            seen.add(case.id)
            yield case
        if not seen:
            raise InputError(f"the suite {self.name} gave no case for its part {part!r}")

    def with_fresh_judge(self, job: Job, case: Case, lib: Library, peer: Library | None) -> Case:
        """A replay's case. If code under test gave its expected answer, that code is asked again.

        `peer` is the subject on the device that was the judge, if one was.
        """
        return case

    def needs_other_devices(self, case: str) -> bool:
        """Whether running that case again takes more devices than the one that it failed on."""
        return self.compares_devices

    def activity(self, job: Job, cell: str, part: str) -> str:
        """What a running part is at, for the progress line. Empty if the suite does not say."""
        return ""

    def exports_for(self, job: Job) -> frozenset[str]:
        """`exports`, and any that the job itself names."""
        return frozenset(self.exports)

    def exports_among(self, exported: Set[str]) -> frozenset[str]:
        """The exports that it tests for the form of their names, where no list could hold them."""
        return frozenset()

    def is_asked_for(self, job: Job) -> bool:
        """Whether the job has something that only this suite tests, besides any `files`."""
        return False

    def tests_subject(self, job: Job) -> bool:
        """Whether its cases say anything of the code under test."""
        return True

    def files(self, job: Job) -> Sequence[Path]:
        """The user's files that it reads. If there are any, the suite counts as asked for."""
        return ()

    def file_classes(self, job: Job) -> Mapping[Path, str]:
        """The class of the cases that read each of the `files`. For one left out, any case does."""
        return {}

    def subject_reads(self, job: Job, path: Path, exports: Set[str]) -> bool:
        """Whether a subject with these exports gets one of the `files`, and no stand-in does."""
        return self.tests_subject(job)

    def steer(self, job: Job, code: SteeredCode) -> Job:
        """The job with inputs that it has found to reach more of the subject's code."""
        return job

    def compilations(
        self, job: Job, builds: Mapping[str, Mapping[str, Artifact]], *, after_run: bool = False
    ) -> Sources | None:
        """What it compiled of the user's, if it builds that itself. `builds` are by target.

        `after_run` takes in what its cases compiled, and gives None if they compiled nothing.
        """
        return None

    def finished_programs(
        self, job: Job, builds: Mapping[str, Mapping[str, Artifact]]
    ) -> Sequence[Path]:
        """The user's programs that its cases start."""
        return ()

    def builds(self, job: Job, target: Target) -> Mapping[str, Callable[[], Artifact]]:
        """Further builds of the subject, by name, which the plan makes and pins with the first."""
        return {}


def all_suites() -> Mapping[str, Suite]:
    suites = plugins.registered("crossrig_suites", Suite)
    for suite in suites.values():
        if not isinstance(suite.exports, Set):
            raise InputError(
                f'the suite {suite.name} needs a set as its exports, such as {{"add"}}'
            )
    return suites
