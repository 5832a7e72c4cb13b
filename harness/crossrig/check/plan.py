"""The first step of a run: lists all that was asked for, and pins what will be tested.

Devices are probed and the subject is built here, before any worker starts, so that a problem is
found once and early. Workers never build the subject. They get these artifacts by digest, so an
edit during the run cannot put two builds under one verdict.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from crossrig.cases.suite import Job, Suite, all_suites
from crossrig.check import against
from crossrig.check.provenance import Provenance
from crossrig.core.errors import BuildError, InputError, ToolchainMissing
from crossrig.core.text import suggestion
from crossrig.lab.groups import DeviceGroup
from crossrig.lab.inventory import Inventory, in_parallel
from crossrig.lab.lab_device import LabDevice
from crossrig.subjects.settings import shared_libraries, subject_artifact, unsanitized_files
from crossrig.toolchain import cache
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Target, find_target

SUBJECT = ""
"""The name of the subject's own build, among those that suites add."""
Builds = Mapping[str, Artifact | BuildError]

_BUILD_ATTEMPTS = 3


@dataclass(frozen=True)
class Request:
    job: Job
    suites: Sequence[str] = ()
    """Empty for all that apply."""
    allow_missing: bool = False
    allow_unsupported: bool = False
    provenance: Provenance = field(default_factory=Provenance)


@dataclass
class PlannedDevice:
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


@dataclass(frozen=True)
class PinnedFile:
    path: Path
    digest: str
    suite: str = ""
    """The one that reads it. Empty for a part of the subject."""
    read_by_subject: bool = True
    """False if crossrig's reference runtime reads it."""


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
    groups: Sequence[DeviceGroup] = ()
    """Those with a device that can be used."""
    unmatched: Mapping[str, str] = field(default_factory=dict)
    """Each selector or pool that gave no device, and why."""
    builds: Mapping[str, Builds] = field(default_factory=dict)
    """By group."""
    files: Sequence[PinnedFile] = ()
    known_exports: frozenset[str] = frozenset()
    """All that any suite tests, in this run or not."""
    unsanitized: Sequence[str] = ()

    @property
    def job(self) -> Job:
        return self.request.job


def make_plan(
    request: Request,
    inventory: Inventory,
    find_groups: Callable[[], Sequence[DeviceGroup]],
    say: Callable[[str], None],
) -> Plan:
    job, known = request.job, all_suites()
    for name in request.suites:
        if name not in known:
            raise InputError(
                f"there is no suite {name!r}.{suggestion(name, known)} "
                f"The suites are {', '.join(known)}."
            )
    files = {suite.name: suite.files(job) for suite in known.values()}
    asked_for = dict.fromkeys([*request.suites, *filter(files.get, known)])
    chosen = asked_for if request.suites else known
    parts = [(name, part) for name in chosen for part in known[name].parts(job)]
    suites = [known[name] for name in dict.fromkeys(name for name, _ in parts)]

    groups = find_groups()
    if job.against:
        groups, name = against.with_judge(job, suites, inventory, groups)
        job = replace(job, against=name)
        request = replace(request, job=job)
    by_group = {each.name: [inventory.device_for(spec) for spec in each.specs] for each in groups}
    if names := [each.name for each in groups if each.specs]:
        say(f"Connecting to {', '.join(names)}, and building what is not cached")
    everyone = [device for each in by_group.values() for device in each]
    errors = dict(zip(everyone, in_parallel(LabDevice.probe_error, everyone), strict=True))
    targets = {device.target for device in everyone if device.target and not errors[device]}
    built = _build_all(job, suites, sorted(targets, key=str))

    def problem(device: LabDevice) -> str:
        if errors[device] or device.target is None:
            return str(errors[device])
        subject = built[device.target][SUBJECT]
        return str(subject) if isinstance(subject, BuildError) else ""

    usable = {name: [one for one in each if not problem(one)] for name, each in by_group.items()}
    pinned = [PinnedFile(path, cache.file_digest(path)) for path in shared_libraries(job)]
    for name, paths in files.items():
        by_subject = bool(job.subjects) and known[name].tests_subject(job)
        pinned += [
            PinnedFile(p, cache.file_digest(p), name, by_subject) for p in dict.fromkeys(paths)
        ]
    return Plan(
        request,
        suites,
        [known[name] for name in asked_for],
        parts,
        [_planned(one, name, problem(one)) for name, each in by_group.items() for one in each],
        [_group_of(name, devices) for name, devices in usable.items() if devices],
        {each.name: each.problem for each in groups if each.problem},
        {name: built[each[0].target] for name, each in usable.items() if each and each[0].target},
        pinned,
        frozenset[str]().union(*(suite.exports_for(job) for suite in known.values())),
        unsanitized_files(job),
    )


def _build_all(
    job: Job, suites: Sequence[Suite], targets: Sequence[Target]
) -> dict[Target, Builds]:
    """Starts again if a file is saved meanwhile, so that all builds are of the same sources."""
    for _ in range(_BUILD_ATTEMPTS):
        with cache.watching_inputs() as changed:
            builds = in_parallel(functools.partial(_build, job, suites), targets)
        if not changed:
            return dict(zip(targets, builds, strict=True))
    raise InputError(
        f"{min(changed)} keeps changing while the subject is built. Run this again once whatever "
        "writes it has finished."
    )


def _build(job: Job, suites: Sequence[Suite], target: Target) -> Builds:
    try:
        builds: dict[str, Artifact | BuildError] = {SUBJECT: subject_artifact(job, target)}
    except ToolchainMissing as error:
        return {SUBJECT: error}
    for suite in suites:
        for name, make in suite.builds(job, target).items():
            try:
                builds[f"{suite.name}/{name}"] = make()
            except BuildError as error:
                builds[f"{suite.name}/{name}"] = error
    return builds


def _group_of(name: str, devices: Sequence[LabDevice]) -> DeviceGroup:
    slots = sum(device.description.slots for device in devices if device.description)
    return DeviceGroup(name, tuple(device.spec for device in devices), slots)


def _planned(device: LabDevice, group: str, problem: str) -> PlannedDevice:
    planned = PlannedDevice(
        device.name, group, device.spec.pool, device.target, device.emulated, problem=problem
    )
    if found := device.description:
        planned.target = find_target(found.target)
        planned.agent_machine, planned.agent_stack = found.agent_machine, found.agent_stack
        planned.system = found.system
    return planned
