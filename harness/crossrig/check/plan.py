"""The first step of a run: lists all that was asked for, and pins what will be tested.

Devices are probed and the subject is built here, before any worker starts, so that a problem is
found once and early. Workers never build the subject. They get these artifacts by digest, so an
edit during the run cannot put two builds under one verdict.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from crossrig.cases.cell import Cell
from crossrig.cases.suite import Job, Suite, all_suites
from crossrig.check import added_cells, against, races
from crossrig.check.case_filter import CaseFilter
from crossrig.check.known_file import KnownFile
from crossrig.check.provenance import Provenance
from crossrig.check.shard import Shard
from crossrig.core.errors import BuildError, Error, InputError, ToolchainMissing, first_error
from crossrig.core.text import listed, suggestion
from crossrig.core.threads import in_parallel
from crossrig.lab.groups import DeviceGroup
from crossrig.lab.inventory import Inventory
from crossrig.lab.lab_device import LabDevice, twins
from crossrig.lab.spec import built_in_spec
from crossrig.reach.conditions import is_about_layout
from crossrig.reach.sites import Survey
from crossrig.reach.sources import Sources, sources_of
from crossrig.reach.steered import SteeredCode, given_up
from crossrig.reach.survey import survey
from crossrig.subjects.settings import (
    check_builds_differ,
    prebuilt_files,
    shared_libraries,
    subject_artifact,
    unsanitized_files,
)
from crossrig.subjects.variants import BASELINE, Variant, label
from crossrig.toolchain import cache
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.probe import own_features, own_target
from crossrig_devices.targets import Cpu, Target, find_target

SUBJECT = ""
"""The name of the subject's own build, among those that suites add."""
Builds = Mapping[str, Artifact | BuildError]
_Build = tuple[Target, Cpu | None, Variant]
"""What to compile for, and how. With no CPU, it is for every CPU of the target."""

_BUILD_ATTEMPTS = 3
_ROUNDS_OF_SUBSTITUTES = 2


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

    def cases_key(self) -> object:
        """Its repr shows all that this run's cases follow from, besides the builds."""
        digests = [file.digest for file in self.files]
        for spec in (spec for spec in self.job.functions if spec.samples):
            from crossrig.suites.functions.samples import sample_files

            for paths in sample_files(spec).values():
                digests += [f"{path.name} {cache.file_digest(path)}" for path in paths]
        return self.job, self.own_parts, self.request.case_filter, digests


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
    usable = {name: [one for one in each if not errors[one]] for name, each in by_group.items()}
    pinned = [PinnedFile(path, cache.file_digest(path)) for path in shared_libraries(job)]
    for name, paths in files.items():
        by_subject = bool(job.subjects) and known[name].tests_subject(job)
        classes = known[name].file_classes(job)
        pinned += [
            PinnedFile(p, cache.file_digest(p), name, by_subject, classes.get(p, ""))
            for p in dict.fromkeys(paths)
        ]
    plan = Plan(
        request,
        suites,
        [known[name] for name in asked_for],
        parts,
        [
            _planned(device, name, str(errors[device] or ""))
            for name, devices in by_group.items()
            for device in devices
        ],
        unmatched={each.name: each.problem for each in groups if each.problem},
        files=pinned,
        known_exports=frozenset[str]().union(*(s.exports_for(job) for s in known.values())),
        unsanitized=unsanitized_files(job),
        prebuilt=prebuilt_files(job),
        left_out=left_out_of(inventory, everyone) if request.known else (),
    )
    ready = [_group_of(name, each) for name, each in usable.items() if each]
    plan = with_cells(plan, ready, inventory)
    builds = [build for by_name in plan.builds.values() for build in by_name.values()]
    if any(d.problem for d in plan.devices) or any(isinstance(b, ToolchainMissing) for b in builds):
        from crossrig.check.tools_needed import what_is_lacking

        plan = replace(plan, lacking_tools=what_is_lacking(job, everyone, inventory.built_in))
    return plan


def with_cells(
    plan: Plan, groups: Sequence[DeviceGroup], inventory: Inventory | None = None
) -> Plan:
    """Gives the plan's devices their variants, and builds for each of the usable `groups`.

    With an `inventory`, this machine may join them to look for races.
    """
    job, variants = plan.job, (BASELINE, *plan.job.variants)
    cells = []
    for variant, group in itertools.product(variants, groups):
        members = [d for d in plan.devices if d.group == group.name and not d.problem]
        if cell := _cell(job, group, members, variant):
            cells.append(cell)
    _check_native_flag(job, cells)
    if cells:
        check_builds_differ(job, [cell.built_for for cell in cells if cell.variant == BASELINE])
    wanted = {cell.name: (cell.target, cell.built_for, cell.variant) for cell in cells}
    if len(wanted) < len(cells):
        raise InputError("a device has the name of another device with a variant. Rename it.")
    built = _build_all(job, plan.suites, list(dict.fromkeys(wanted.values())))
    builds = {name: built[build] for name, build in wanted.items()}

    devices = []
    for device, variant in itertools.product(plan.devices, variants):
        row = replace(device, variant=variant.name)
        if row.cell in wanted:
            cpu, error = wanted[row.cell][1], builds[row.cell].get(SUBJECT)
            row.built_for = cpu.name if cpu else None
            if isinstance(error, BuildError) and not row.problem:
                row.problem = f"for {row.cell}: {error}" if row.variant else str(error)
                row.does_not_compile = not isinstance(error, ToolchainMissing)
        if row.cell in wanted or (row.problem and _can_run(row, variant)):
            devices.append(row)
    cells = [cell for cell in cells if not isinstance(builds[cell.name].get(SUBJECT), BuildError)]
    builds = {cell.name: builds[cell.name] for cell in cells}
    plan = replace(plan, devices=devices, cells=cells, builds=builds)
    if cells and subject_suites(plan):
        plan = _with_added_cells(plan, _sources(plan), inventory)
    return _steered(plan) if plan.request.steers else plan


def _check_native_flag(job: Job, cells: Sequence[Cell]) -> None:
    """Every build would die of an instruction, crossrig's own probes too."""
    flag = next((each for each in job.cflags if each in ("-march=native", "-mcpu=native")), None)
    for cell in cells if flag and not job.project else ():
        here = own_features(cell.target)[0] if cell.target == own_target() else ()
        if lacking := [name for name in here if name not in cell.features]:
            raise InputError(
                f"{flag} builds for this machine's CPU, but {cell.group.name} lacks "
                f"{listed(lacking)}. Leave it out: each CPU's own branches get a build anyway."
            )


def _steered(plan: Plan) -> Plan:
    if plan.survey is None or plan.job.has_python_subject:
        return plan
    survey, job, errors = plan.survey, plan.job, list[str]()
    cpus = added_cells.steerable_cpus(survey, plan.cells)
    own, chosen = own_target(), [cell.target for cell in plan.cells]
    places = []
    if own in chosen or (own and own.name not in survey.broken):
        places.append(SteeredCode(survey.files, str(own), cpus, survey.foreign_constants))
    if own not in chosen:  # The code may not be for this machine. Then qemu must serve.
        places.append(SteeredCode(survey.files, chosen[0].name, (), survey.foreign_constants))
    if cell := next((x for x in plan.cells if x.variant == BASELINE and x.built_for), None):
        # Under --build-for-cpu, the code may not compile for any plainer CPU.
        constants = survey.foreign_constants
        places.append(SteeredCode(survey.files, cell.target.name, (), constants, cell.built_for))
    for suite in plan.suites:
        try:
            job = _steered_by(suite, job, places)
        except Error as error:
            errors.append(first_error(error))
    left_undone = list(plan.left_undone)
    if names := given_up(job.steered):
        why = "the usual cases crash its build for that search"
        left_undone.append(f"the search for rare branches of {listed(names)} stopped: {why}")
    plan = replace(plan, request=replace(plan.request, job=job), left_undone=left_undone)
    return replace(plan, unsteered=errors[0]) if errors else plan


def _steered_by(suite: Suite, job: Job, places: Sequence[SteeredCode]) -> Job:
    """On the first target where the subject builds and survives its usual cases, or the last."""
    for place in places[:-1]:
        with contextlib.suppress(Error):
            steered = suite.steer(job, place)
            if given_up(steered.steered) == given_up(job.steered):
                return steered
    return suite.steer(job, places[-1])


def subject_suites(plan: Plan) -> list[Suite]:
    """The suites of this run whose cases may call the subject."""
    return [suite for suite in plan.testing_suites if suite.loads_subject or suite.lists_cases]


def with_late_cells(plan: Plan, inventory: Inventory) -> Plan | None:
    """After a run whose tests compiled, the plan with the cells that those sources call for.

    Shards must all have one plan, so they keep the first.
    """
    if plan.request.shard or not (sources := _compiled_by_suites(plan, after_run=True)):
        return None
    added = {cell.name for cell in plan.cells if cell.is_added}
    devices = [device for device in plan.devices if device.cell not in added]
    cells = [cell for cell in plan.cells if cell.name not in added]
    builds = {cell.name: plan.builds[cell.name] for cell in cells}
    asked_for = replace(plan, devices=devices, cells=cells, builds=builds)
    return _with_added_cells(asked_for, sources, inventory)


def _own_builds(plan: Plan, suite: Suite) -> dict[str, dict[str, Artifact]]:
    """The baseline's, by target."""
    builds: dict[str, dict[str, Artifact]] = {}
    for cell in (cell for cell in plan.cells if cell.variant == BASELINE):
        made = ((name.partition("/"), each) for name, each in plan.builds[cell.name].items())
        own = {n[2]: x for n, x in made if n[0] == suite.name and isinstance(x, Artifact)}
        builds.setdefault(cell.target.name, own)
    return builds


def _subject_artifacts(plan: Plan) -> list[Artifact]:
    builds = (plan.builds[x.name].get(SUBJECT) for x in plan.cells if x.variant == BASELINE)
    return [each for each in builds if isinstance(each, Artifact)]


def _compiled_by_suites(plan: Plan, *, after_run: bool) -> Sources | None:
    for suite in subject_suites(plan):
        if found := suite.compilations(plan.job, _own_builds(plan, suite), after_run=after_run):
            return found
    return None


def _sources(plan: Plan) -> Sources | None:
    if sites := {x.target.name: x.extensions for x in _subject_artifacts(plan) if x.extensions}:
        from crossrig.suites.projects.reaching import extensions

        return extensions(sites)
    found = _compiled_by_suites(plan, after_run=False)
    return found or sources_of(plan.job, plan.cells[0].target.name)


def _prebuilt_with_threads(plan: Plan) -> str:
    """The name of a file that starts some, in a run that compiles nothing. Empty if none does."""
    if plan.prebuilt and races.links_threads(plan.job, _subject_artifacts(plan)):
        return plan.prebuilt[0]
    suites = subject_suites(plan)
    programs = (
        x for each in suites for x in each.finished_programs(plan.job, _own_builds(plan, each))
    )
    return next((path.name for path in programs if races.file_starts_threads(path)), "")


def _with_added_cells(plan: Plan, sources: Sources | None, inventory: Inventory | None) -> Plan:
    """Surveys the sources, and builds the cells that they call for."""
    job, suites = plan.job, subject_suites(plan)
    if sources is None:
        if plan.request.added_builds and (name := _prebuilt_with_threads(plan)):
            return replace(plan, unchecked_races=added_cells.cannot_see_into(name))
        return plan
    found = survey(job, sources, [cell.recipe for cell in plan.cells])
    if not plan.request.added_builds:
        return _with_own_code_marked(replace(plan, survey=found))
    members = {
        cell.group.name: [d for d in plan.devices if d.cell == cell.name and not d.problem]
        for cell in plan.cells
        if cell.variant == BASELINE
    }
    models = {name: cpu for name, devices in members.items() if (cpu := _model_of(devices))}
    native = [name for name, devices in members.items() if not any(d.emulated for d in devices)]
    # A build for a CPU must run on every device of a pool.
    asked = [replace(x, features=_shared_features(members.get(x.group.name))) for x in plan.cells]
    hidden = [path.name for path in sources.linked if races.file_starts_threads(path)]
    threaded = found.threads.are_started or bool(hidden)
    if not (threaded or found.has_idle_threads):
        threaded = races.links_threads(job, _subject_artifacts(plan))
    now = added_cells.Situation(
        job, found, suites, asked, models, native, [*hidden, *plan.prebuilt], threaded
    )
    has_host = any(added_cells.can_find_races(now, cell) for cell in now.baselines)
    wants_host = threaded and not has_host
    if inventory and wants_host and (host := _this_machine(plan, inventory)):
        members[host.name] = [_planned(host, host.name, "")]
        cell = _cell(job, _group_of(host.name, [host]), members[host.name], BASELINE)
        now = replace(now, this_machine=cell)

    added = added_cells.additions(now)
    built, errors = _build_added(job, suites, added.cells)
    for _ in range(_ROUNDS_OF_SUBSTITUTES if errors else 0):
        others = added_cells.substitutes(now, list(built), errors)
        more_built, more_errors = _build_added(job, suites, others)
        built, errors = built | more_built, errors | more_errors

    devices = list(plan.devices)
    for cell in built:
        built_for = cell.built_for.name if cell.built_for else None
        devices += [
            replace(device, variant=cell.variant.name, built_for=built_for)
            for device in members[cell.group.name]
        ]
    order = list(dict.fromkeys(device.name for device in devices))
    devices.sort(key=lambda device: order.index(device.name))
    builds = {**plan.builds, **{cell.name: each for cell, each in built.items()}}
    plan = replace(plan, devices=devices, cells=[*plan.cells, *built], builds=builds, survey=found)
    # Where a project's baseline did not build either, that has been said.
    sound = {name for name in members if not _errors_among(plan.builds.get(name, {}))}
    errors = {cell: error for cell, error in errors.items() if cell.group.name in sound}
    unbuilt = added_cells.shortfalls(now, list(built), errors)
    plan = replace(plan, unbuilt=unbuilt, unchecked_races=added.unchecked_races)
    return _with_own_code_marked(plan)


def _build_added(
    job: Job, suites: Sequence[Suite], cells: Sequence[Cell]
) -> tuple[dict[Cell, Builds], dict[Cell, BuildError]]:
    wanted = {cell: (cell.target, cell.built_for, cell.variant) for cell in cells}
    made = _build_all(job, suites, list(dict.fromkeys(wanted.values())))
    built, errors = {}, {}
    for cell, build in wanted.items():
        if failed := _errors_among(made[build]):
            errors[cell] = failed[0]
        else:
            built[cell] = made[build]
    return built, errors


def _errors_among(builds: Builds) -> list[BuildError]:
    return [each for each in builds.values() if isinstance(each, BuildError)]


def _this_machine(plan: Plan, inventory: Inventory) -> LabDevice | None:
    """As a device, if it is a 64-bit one that the run does not have already."""
    target = own_target()
    if target is None or target.pointer_bits < 64:
        return None
    taken = {name for device in plan.devices for name in (device.name, device.group)}
    if target.name in taken:
        return None
    device = inventory.device_for(built_in_spec(target, None))
    return None if device.probe_error() or device.emulated else device


def _with_own_code_marked(plan: Plan) -> Plan:
    """Cases that are too dear to emulate everywhere must still run where nothing else can."""
    assert plan.survey
    native = {device.group for device in plan.devices if device.emulated is False}
    recipes = {cell.recipe.name for cell in plan.cells if cell.group.name in native}
    only_emulated = {
        build
        for site in plan.survey.sites
        if recipes.isdisjoint(site.builds)
        if site.kind != "layout" and not is_about_layout(site.condition)
        for build in site.builds
    }
    cells = [replace(cell, has_own_code=cell.recipe.name in only_emulated) for cell in plan.cells]
    return replace(plan, cells=cells)


def _model_of(devices: Sequence[PlannedDevice]) -> Cpu | None:
    first = devices[0]
    if first.target and len({device.cpu for device in devices}) == 1:
        return first.target.find_cpu(first.cpu or "")
    return None


def _shared_features(devices: Sequence[PlannedDevice] | None) -> tuple[str, ...]:
    first, *others = [device.features for device in devices] if devices else [()]
    return tuple(name for name in first if all(name in features for features in others))


def _can_run(device: PlannedDevice, variant: Variant) -> bool:
    """ThreadSanitizer maps terabytes at fixed addresses, which needs 64 bits and no emulator."""
    narrow = device.target is not None and device.target.pointer_bits < 64
    return not (variant.finds_races and (device.emulated or narrow))


def _cell(
    job: Job, group: DeviceGroup, members: Sequence[PlannedDevice], variant: Variant
) -> Cell | None:
    """None if the variant is not for these devices. A pool's devices share one build."""
    first = members[0]
    assert first.target
    cpu = _model_of(members) if job.builds_for_cpu(variant) else None
    if variant.build_for_cpu and cpu is None:
        return None
    if not all(_can_run(device, variant) for device in members):
        return None
    return Cell(group, first.target, first.features, first.vector_bits, variant, cpu)


def _build_all(job: Job, suites: Sequence[Suite], wanted: Sequence[_Build]) -> dict[_Build, Builds]:
    """Starts again if a file is saved meanwhile, so that all builds are of the same sources."""
    for _ in range(_BUILD_ATTEMPTS):
        with cache.watching_inputs() as changed:
            build = functools.partial(build_for, job, suites)
            builds = in_parallel(build, wanted, often_cached=True)
        if not changed:
            return dict(zip(wanted, builds, strict=True))
    raise InputError(
        f"{min(changed)} keeps changing while the subject is built. Run this again once whatever "
        "writes it has finished."
    )


def build_for(job: Job, suites: Sequence[Suite], wanted: _Build) -> Builds:
    target, cpu, variant = wanted
    job = job.for_cell(variant, cpu)
    builds: dict[str, Artifact | BuildError] = {}
    try:
        if not suites or any(suite.loads_subject for suite in suites):
            builds[SUBJECT] = subject_artifact(job, target)
    except ToolchainMissing as error:
        return {SUBJECT: error}
    except (BuildError, InputError) as error:
        # A subject that does not compile at all is bad input. A variant that does not is a gap.
        if variant == BASELINE:
            raise
        return {SUBJECT: BuildError(str(error))}
    for suite in suites:
        for name, make in suite.builds(job, target).items():
            try:
                builds[f"{suite.name}/{name}"] = make()
            except BuildError as error:
                builds[f"{suite.name}/{name}"] = error
    return builds


def _group_of(name: str, devices: Sequence[LabDevice]) -> DeviceGroup:
    capacity = sum(device.capacity for device in devices)
    return DeviceGroup(name, tuple(device.spec for device in devices), capacity)


def left_out_of(inventory: Inventory, chosen: Sequence[LabDevice]) -> list[PlannedDevice]:
    return [_planned(each, "", "") for each in inventory.listed() if each not in chosen]


def _planned(device: LabDevice, group: str, problem: str) -> PlannedDevice:
    planned = PlannedDevice(
        device.name, group, device.spec.pool, device.target, device.emulated, problem=problem
    )
    planned.cpu = device.cpu.name if device.cpu else None
    planned.tags = frozenset(device.tags)
    if found := device.description:
        planned.features, planned.vector_bits = device.features, device.vector_bits or None
        planned.qemu_cpu = found.qemu_cpu or None
        planned.target = find_target(found.target)
        planned.agent_machine, planned.agent_stack = found.agent_machine, found.agent_stack
        planned.system = found.system
    return planned
