"""Surveys a plan's sources, and builds the cells that added_cells.py then chooses."""

from collections.abc import Sequence
from dataclasses import replace

from crossrig.cases.cell import Cell
from crossrig.cases.suite import Job, Suite
from crossrig.check import added_cells, races
from crossrig.check.cell_builds import build_all, cell_for, group_of, model_of, planned_device
from crossrig.check.plan import SUBJECT, Builds, Plan, PlannedDevice, subject_suites
from crossrig.core.errors import BuildError
from crossrig.lab.inventory import Inventory
from crossrig.lab.lab_device import LabDevice
from crossrig.lab.spec import built_in_spec
from crossrig.reach.conditions import is_about_layout
from crossrig.reach.sources import Sources, sources_of
from crossrig.reach.survey import survey
from crossrig.subjects.variants import BASELINE
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.probe import own_target

_ROUNDS_OF_SUBSTITUTES = 2


def with_added_cells(plan: Plan, sources: Sources | None, inventory: Inventory | None) -> Plan:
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
    models = {name: cpu for name, devices in members.items() if (cpu := model_of(devices))}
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
        members[host.name] = [planned_device(host, host.name, "")]
        cell = cell_for(job, group_of(host.name, [host]), members[host.name], BASELINE)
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
    return with_added_cells(asked_for, sources, inventory)


def sources_to_survey(plan: Plan) -> Sources | None:
    if sites := {x.target.name: x.extensions for x in _subject_artifacts(plan) if x.extensions}:
        from crossrig.suites.projects.reaching import extensions

        return extensions(sites)
    found = _compiled_by_suites(plan, after_run=False)
    return found or sources_of(plan.job, plan.cells[0].target.name)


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


def _prebuilt_with_threads(plan: Plan) -> str:
    """The name of a file that starts some, in a run that compiles nothing. Empty if none does."""
    if plan.prebuilt and races.links_threads(plan.job, _subject_artifacts(plan)):
        return plan.prebuilt[0]
    suites = subject_suites(plan)
    programs = (
        x for each in suites for x in each.finished_programs(plan.job, _own_builds(plan, each))
    )
    return next((path.name for path in programs if races.file_starts_threads(path)), "")


def _build_added(
    job: Job, suites: Sequence[Suite], cells: Sequence[Cell]
) -> tuple[dict[Cell, Builds], dict[Cell, BuildError]]:
    wanted = {cell: (cell.target, cell.built_for, cell.variant) for cell in cells}
    made = build_all(job, suites, list(dict.fromkeys(wanted.values())))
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


def _shared_features(devices: Sequence[PlannedDevice] | None) -> tuple[str, ...]:
    first, *others = [device.features for device in devices] if devices else [()]
    return tuple(name for name in first if all(name in features for features in others))
