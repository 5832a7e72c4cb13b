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
from crossrig.check.case_filter import CaseFilter
from crossrig.check.known_file import KnownFile
from crossrig.check.provenance import Provenance
from crossrig.core.errors import BuildError, InputError, ToolchainMissing
from crossrig.core.text import suggestion
from crossrig.lab.groups import DeviceGroup
from crossrig.lab.inventory import Inventory, in_parallel
from crossrig.lab.lab_device import LabDevice, twins
from crossrig.subjects.settings import (
    check_build_for_cpu,
    shared_libraries,
    subject_artifact,
    unsanitized_files,
)
from crossrig.subjects.variants import BASELINE
from crossrig.toolchain import cache
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Cpu, Target, find_target

SUBJECT = ""
"""The name of the subject's own build, among those that suites add."""
Builds = Mapping[str, Artifact | BuildError]
_Build = tuple[Target, Cpu | None]
"""What to compile for. With no CPU, it is the target's baseline."""

_BUILD_ATTEMPTS = 3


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
    tags: frozenset[str] = frozenset()
    cpu: str | None = None
    features: tuple[str, ...] = ()
    vector_bits: int | None = None
    qemu_cpu: str | None = None
    built_for: str | None = None
    """The CPU that its subject is compiled for, if not for the target's baseline."""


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
    left_out: Sequence[PlannedDevice] = ()
    """The lab's other devices, on which a known failure may live on."""
    forbidden: Sequence[str] = ()
    """Why each device that the user may not use, and did not ask for, was left out."""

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
    wanted_by_job = [name for name in known if files[name] or known[name].is_asked_for(job)]
    asked_for = dict.fromkeys([*request.suites, *wanted_by_job])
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
    errors |= twins([device for device in everyone if not errors[device]])
    wanted = _builds_wanted(job, [[d for d in each if not errors[d]] for each in by_group.values()])
    built = _build_all(job, suites, list(dict.fromkeys(wanted.values())))
    built_for = {device: cpu for device, (_, cpu) in wanted.items()}

    def problem(device: LabDevice) -> str:
        if errors[device] or device.target is None:
            return str(errors[device])
        subject = built[wanted[device]].get(SUBJECT)
        return str(subject) if isinstance(subject, BuildError) else ""

    usable = {name: [one for one in each if not problem(one)] for name, each in by_group.items()}
    pinned = [PinnedFile(path, cache.file_digest(path)) for path in shared_libraries(job)]
    for name, paths in files.items():
        by_subject = bool(job.subjects) and known[name].tests_subject(job)
        classes = known[name].file_classes(job)
        pinned += [
            PinnedFile(p, cache.file_digest(p), name, by_subject, classes.get(p, ""))
            for p in dict.fromkeys(paths)
        ]
    return Plan(
        request,
        suites,
        [known[name] for name in asked_for],
        parts,
        [
            _planned(one, name, problem(one), built_for.get(one))
            for name, each in by_group.items()
            for one in each
        ],
        [_group_of(name, each, built_for[each[0]]) for name, each in usable.items() if each],
        {each.name: each.problem for each in groups if each.problem},
        {name: built[wanted[each[0]]] for name, each in usable.items() if each},
        pinned,
        frozenset[str]().union(*(suite.exports_for(job) for suite in known.values())),
        unsanitized_files(job),
        left_out=left_out_of(inventory, everyone) if request.known else (),
        forbidden=list(inventory.forbidden.values()),
    )


def _builds_wanted(job: Job, groups: Sequence[Sequence[LabDevice]]) -> dict[LabDevice, _Build]:
    """A pool's devices share one build."""
    wanted: dict[LabDevice, _Build] = {}
    for devices in groups:
        cpus = {device.cpu for device in devices}
        cpu = cpus.pop() if job.build_for_cpu and len(cpus) == 1 else None
        wanted |= {device: (device.target, cpu) for device in devices if device.target}
    if job.build_for_cpu and wanted:
        check_build_for_cpu(job, [cpu for _, cpu in wanted.values()])
    return wanted


def _build_all(job: Job, suites: Sequence[Suite], wanted: Sequence[_Build]) -> dict[_Build, Builds]:
    """Starts again if a file is saved meanwhile, so that all builds are of the same sources."""
    for _ in range(_BUILD_ATTEMPTS):
        with cache.watching_inputs() as changed:
            builds = in_parallel(functools.partial(_build, job, suites), wanted)
        if not changed:
            return dict(zip(wanted, builds, strict=True))
    raise InputError(
        f"{min(changed)} keeps changing while the subject is built. Run this again once whatever "
        "writes it has finished."
    )


def _build(job: Job, suites: Sequence[Suite], wanted: _Build) -> Builds:
    target, cpu = wanted
    job = job.for_cell(BASELINE, cpu)
    builds: dict[str, Artifact | BuildError] = {}
    try:
        if not suites or any(suite.loads_subject for suite in suites):
            builds[SUBJECT] = subject_artifact(job, target)
    except ToolchainMissing as error:
        return {SUBJECT: error}
    for suite in suites:
        for name, make in suite.builds(job, target).items():
            try:
                builds[f"{suite.name}/{name}"] = make()
            except BuildError as error:
                builds[f"{suite.name}/{name}"] = error
    return builds


def _group_of(name: str, devices: Sequence[LabDevice], built_for: Cpu | None) -> DeviceGroup:
    slots = sum(device.description.slots for device in devices if device.description)
    specs, first = tuple(device.spec for device in devices), devices[0]
    facts = first.target, first.features, first.vector_bits or None
    return DeviceGroup(name, specs, slots, "", built_for, *facts)


def left_out_of(inventory: Inventory, chosen: Sequence[LabDevice]) -> list[PlannedDevice]:
    return [_planned(each, "", "", None) for each in inventory.listed() if each not in chosen]


def _planned(device: LabDevice, group: str, problem: str, built_for: Cpu | None) -> PlannedDevice:
    planned = PlannedDevice(
        device.name, group, device.spec.pool, device.target, device.emulated, problem=problem
    )
    planned.cpu = device.cpu.name if device.cpu else None
    planned.built_for = built_for.name if built_for else None
    planned.tags = frozenset(device.tags)
    if found := device.description:
        planned.features, planned.vector_bits = device.features, device.vector_bits or None
        planned.qemu_cpu = found.qemu_cpu or None
        planned.target = find_target(found.target)
        planned.agent_machine, planned.agent_stack = found.agent_machine, found.agent_stack
        planned.system = found.system
    return planned
