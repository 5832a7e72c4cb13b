"""The first step of a run: lists all that was asked for, and pins what will be tested.

Devices are probed and the subject is built here, before any worker starts, so that a problem is
found once and early. Workers never build the subject. They get these artifacts by digest, so an
edit during the run cannot put two builds under one verdict.
"""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from crossrig.cases.cell import Cell
from crossrig.cases.suite import Job, Suite, all_suites
from crossrig.check import added_cells, against
from crossrig.check.cell_builds import (
    build_all,
    can_run,
    cell_for,
    group_of,
    left_out_of,
    planned_device,
)
from crossrig.check.plan import (
    SUBJECT,
    PinnedFile,
    Plan,
    Request,
    subject_suites,
)
from crossrig.check.plan_additions import sources_to_survey, with_added_cells
from crossrig.core.errors import BuildError, Error, InputError, ToolchainMissing, first_error
from crossrig.core.text import listed, suggestion
from crossrig.core.threads import in_parallel
from crossrig.lab.groups import DeviceGroup
from crossrig.lab.inventory import Inventory
from crossrig.lab.lab_device import LabDevice, twins
from crossrig.reach.steered import SteeredCode, given_up
from crossrig.subjects.settings import (
    check_builds_differ,
    prebuilt_files,
    shared_libraries,
    unsanitized_files,
)
from crossrig.subjects.variants import BASELINE
from crossrig.toolchain import cache
from crossrig_devices.probe import own_features, own_target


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
            planned_device(device, name, str(errors[device] or ""))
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
    ready = [group_of(name, each) for name, each in usable.items() if each]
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
        if cell := cell_for(job, group, members, variant):
            cells.append(cell)
    _check_native_flag(job, cells)
    if cells:
        check_builds_differ(job, [cell.built_for for cell in cells if cell.variant == BASELINE])
    wanted = {cell.name: (cell.target, cell.built_for, cell.variant) for cell in cells}
    if len(wanted) < len(cells):
        raise InputError("a device has the name of another device with a variant. Rename it.")
    built = build_all(job, plan.suites, list(dict.fromkeys(wanted.values())))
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
        if row.cell in wanted or (row.problem and can_run(row, variant)):
            devices.append(row)
    cells = [cell for cell in cells if not isinstance(builds[cell.name].get(SUBJECT), BuildError)]
    builds = {cell.name: builds[cell.name] for cell in cells}
    plan = replace(plan, devices=devices, cells=cells, builds=builds)
    if cells and subject_suites(plan):
        plan = with_added_cells(plan, sources_to_survey(plan), inventory)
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
