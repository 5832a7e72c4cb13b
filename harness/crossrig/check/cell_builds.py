"""Turns a lab's devices into a plan's devices and cells, and builds for those cells."""

import functools
from collections.abc import Sequence

from crossrig.cases.cell import Cell
from crossrig.cases.suite import Job, Suite
from crossrig.check.plan import SUBJECT, Builds, PlannedDevice
from crossrig.core.errors import BuildError, InputError, ToolchainMissing
from crossrig.core.threads import in_parallel
from crossrig.lab.groups import DeviceGroup
from crossrig.lab.inventory import Inventory
from crossrig.lab.lab_device import LabDevice
from crossrig.subjects.settings import (
    subject_artifact,
)
from crossrig.subjects.variants import BASELINE, Variant
from crossrig.toolchain import cache
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Cpu, Target, find_target

WantedBuild = tuple[Target, Cpu | None, Variant]
"""What to compile for, and how. With no CPU, it is for every CPU of the target."""

_BUILD_ATTEMPTS = 3


def planned_device(device: LabDevice, group: str, problem: str) -> PlannedDevice:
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


def left_out_of(inventory: Inventory, chosen: Sequence[LabDevice]) -> list[PlannedDevice]:
    return [planned_device(each, "", "") for each in inventory.listed() if each not in chosen]


def group_of(name: str, devices: Sequence[LabDevice]) -> DeviceGroup:
    capacity = sum(device.capacity for device in devices)
    return DeviceGroup(name, tuple(device.spec for device in devices), capacity)


def model_of(devices: Sequence[PlannedDevice]) -> Cpu | None:
    first = devices[0]
    if first.target and len({device.cpu for device in devices}) == 1:
        return first.target.find_cpu(first.cpu or "")
    return None


def can_run(device: PlannedDevice, variant: Variant) -> bool:
    """ThreadSanitizer maps terabytes at fixed addresses, which needs 64 bits and no emulator."""
    narrow = device.target is not None and device.target.pointer_bits < 64
    return not (variant.finds_races and (device.emulated or narrow))


def cell_for(
    job: Job, group: DeviceGroup, members: Sequence[PlannedDevice], variant: Variant
) -> Cell | None:
    """None if the variant is not for these devices. A pool's devices share one build."""
    first = members[0]
    assert first.target
    cpu = model_of(members) if job.builds_for_cpu(variant) else None
    if variant.build_for_cpu and cpu is None:
        return None
    if not all(can_run(device, variant) for device in members):
        return None
    return Cell(group, first.target, first.features, first.vector_bits, variant, cpu)


def build_all(
    job: Job, suites: Sequence[Suite], wanted: Sequence[WantedBuild]
) -> dict[WantedBuild, Builds]:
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


def build_for(job: Job, suites: Sequence[Suite], wanted: WantedBuild) -> Builds:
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
