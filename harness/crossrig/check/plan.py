"""What a run was asked for, and all that it will test, pinned by digest. planning.py makes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from crossrig.cases.cell import Cell
from crossrig.cases.suite import Job, Suite
from crossrig.check import added_cells
from crossrig.check.case_filter import CaseFilter
from crossrig.check.known_file import KnownFile
from crossrig.check.provenance import Provenance
from crossrig.check.shard import Shard
from crossrig.core.errors import BuildError
from crossrig.reach.sites import Survey
from crossrig.subjects.variants import label
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Target

SUBJECT = ""
"""The name of the subject's own build, among those that suites add."""
Builds = Mapping[str, Artifact | BuildError]


@dataclass(frozen=True)
class Request:
    job: Job
    suites: Sequence[str] = ()
    """Empty for all that apply."""
    allow_missing: bool = False
    allow_unsupported: bool = False
    provenance: Provenance = field(default_factory=Provenance)
    known: KnownFile | None = None
    case_filter: CaseFilter = field(default_factory=CaseFilter)
    only_differences: bool = False
    shard: Shard | None = None
    added_builds: bool = False
    """Whether to test the builds that `added_cells` chooses."""
    steers: bool = False
    """Whether suites search for inputs that reach more of the subject."""
    coverage: bool = False
    require_coverage: bool = False
    allow_unchecked_races: bool = False

    @property
    def wants_coverage(self) -> bool:
        return self.coverage or self.require_coverage


@dataclass
class PlannedDevice:
    """One device with one variant. Reports have a row for each."""

    name: str
    group: str
    pool: str | None = None
    target: Target | None = None
    emulated: bool | None = None
    """None, like the target, if the device never answered and the lab does not say."""
    agent_machine: str | None = None
    agent_stack: str | None = None
    system: str = ""
    problem: str = ""
    """Why it cannot be used."""
    tags: frozenset[str] = frozenset()
    cpu: str | None = None
    features: tuple[str, ...] = ()
    vector_bits: int | None = None
    qemu_cpu: str | None = None
    built_for: str | None = None
    """The CPU that its subject is compiled for, if not for the target's baseline."""
    variant: str = ""
    does_not_compile: bool = False
    """True if the `problem` is an error in the variant's build, and so nothing that is missing."""

    @property
    def label(self) -> str:
        return label(self.name, self.variant)

    @property
    def cell(self) -> str:
        return label(self.group, self.variant)


@dataclass(frozen=True)
class PinnedFile:
    path: Path
    digest: str
    suite: str = ""
    """The one that reads it. Empty for a part of the subject."""
    read_by_subject: bool = True
    """False if crossrig's reference runtime reads it."""
    category: str = ""
    """The class of the cases that read it, if not all of its suite's do."""
    was_read: bool = True
    """The verdict clears this if no such case was judged."""


@dataclass(frozen=True)
class Plan:
    request: Request
    suites: Sequence[Suite] = ()
    """Those that have parts."""
    asked_for: Sequence[Suite] = ()
    """Those that must judge a case: the ones that were named, or given a file."""
    parts: Sequence[tuple[str, str]] = ()
    """Suite and part."""
    devices: Sequence[PlannedDevice] = ()
    cells: Sequence[Cell] = ()
    """Those with a device that can be used, and a build. The baseline's come first."""
    unmatched: Mapping[str, str] = field(default_factory=dict)
    """Each selector or pool that gave no device, and why."""
    builds: Mapping[str, Builds] = field(default_factory=dict)
    """By cell."""
    files: Sequence[PinnedFile] = ()
    known_exports: frozenset[str] = frozenset()
    """All that any suite tests, in this run or not."""
    unsanitized: Sequence[str] = ()
    prebuilt: Sequence[str] = ()
    """The names of the subject's files that no variant changes."""
    left_out: Sequence[PlannedDevice] = ()
    """The lab's other devices, on which a known failure may live on."""
    lacking_tools: str = ""
    """Names every tool that this machine lacks, where each device names only its first."""
    survey: Survey | None = None
    """Of the subject's sources, if it has any."""
    left_undone: Sequence[str] = ()
    """What would have been added unasked, and why it was not."""
    unbuilt: Sequence[added_cells.UnbuiltCell] = ()
    unsteered: str = ""
    """Why there was no search for inputs, though the run was to have one."""
    unchecked_races: str = ""
    """Why no cell can rule out races, though the subject starts threads."""

    @property
    def job(self) -> Job:
        return self.request.job

    @property
    def testing_suites(self) -> list[Suite]:
        """Those whose cases say something of the subject."""
        reading = {file.suite for file in self.files if file.read_by_subject}
        return [s for s in self.suites if s.tests_subject(self.job) or s.name in reading]

    @property
    def own_parts(self) -> Sequence[tuple[str, str]]:
        """Those that this run does: all of them, unless it is a shard."""
        return self.request.shard.share(self.parts) if self.request.shard else self.parts


def subject_suites(plan: Plan) -> list[Suite]:
    """The suites of this run whose cases may call the subject."""
    return [suite for suite in plan.testing_suites if suite.loads_subject or suite.lists_cases]
