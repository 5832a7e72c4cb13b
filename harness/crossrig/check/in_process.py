"""Runs one suite inside a user's test: the same plan, worker and verdict, with no xdist."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from crossrig.calls.device import Device
from crossrig.cases.suite import Suite
from crossrig.check.execute import Execution, Worker
from crossrig.check.plan import Plan, PlannedDevice, Request
from crossrig.check.planning import make_plan, with_cells
from crossrig.check.results import Results
from crossrig.check.verdict import judge
from crossrig.core.errors import InputError
from crossrig.lab import current_run
from crossrig.lab.api import QUEUE_SECONDS, Lab, inventory_of
from crossrig.lab.groups import DeviceGroup, GroupLeaser, find_groups
from crossrig.lab.inventory import Inventory
from crossrig.lab.spec import Spec
from crossrig_devices.probe import own_target


class _Borrowed(Device):
    """A device that the test holds, and still will afterwards."""

    def __init__(self, device: Device) -> None:
        vars(self).update(vars(device))

    def release(self) -> None:
        pass


class _Borrowing(GroupLeaser):
    def __init__(self, held: Mapping[str, Device], others: GroupLeaser | None = None) -> None:
        self._held, self._others = held, others

    def lease(self, group: DeviceGroup) -> Device:
        for spec in group.specs:
            if spec.name in self._held:
                return _Borrowed(self._held[spec.name])
        assert self._others
        return self._others.lease(group)


def _run(plan: Plan, suite: Suite, leaser: GroupLeaser) -> Results:
    worker = Worker(plan.job, plan.cells, plan.builds, leaser)
    parts = [worker.run_part(suite, part, cell) for _, part in plan.parts for cell in plan.cells]
    return judge(plan, Execution(parts, seconds=sum(each.seconds for each in parts)))


def check_held(request: Request, suite: Suite, devices: Sequence[Device]) -> Results:
    job = request.job
    held = {device.name: device for device in devices}
    if len(held) < len(devices):
        raise InputError("a device is given twice, and comparing it with itself proves nothing")
    parts = [(suite.name, part) for part in suite.parts(job)]
    planned = [
        PlannedDevice(
            name,
            name,
            target=device.target,
            emulated=device.emulated,
            cpu=device.cpu,
            features=tuple(device.features),
            vector_bits=device.vector_bits,
        )
        for name, device in held.items()
    ]
    if not any(device.cpu for device in devices):
        # A test gets one device after another, and only some of them may be named CPUs.
        job = replace(job, build_for_cpu=False)
    request = replace(request, job=job)
    plan = Plan(request, [suite], [suite], parts, planned, known_exports=suite.exports_for(job))
    # This machine may join them, to look for races.
    with contextlib.closing(Inventory.open(None, None)) as built_in:
        groups = [DeviceGroup(name, (_spec_of(device),)) for name, device in held.items()]
        plan = with_cells(plan, groups, built_in)
        return _run(plan, suite, _Borrowing(held, GroupLeaser(built_in, QUEUE_SECONDS, 0, "")))


def _spec_of(device: Device) -> Spec:
    """The built-in lab calls this machine by its target."""
    is_this_machine = device.name == str(own_target()) and not device.emulated
    return Spec(device.name, via="local" if is_this_machine else None)


def check_selected(
    request: Request, suite: Suite, lab: Lab | None, selectors: Sequence[str]
) -> Results:
    """In a pytest run that chose its devices, `selectors` choose among those."""
    run = current_run.runs[-1] if current_run.runs else None
    marks = (tuple(selectors),) if selectors else ()
    with contextlib.ExitStack() as stack:
        if run and lab is None:
            participant = run.participate()
            inventory, groups = participant.inventory, participant.groups(marks)
            leaser: GroupLeaser = _Borrowing(run.held, participant.leaser)
        else:
            lab = lab or stack.enter_context(Lab.open())
            inventory = inventory_of(lab)
            groups = find_groups(inventory, selectors)
            leaser = GroupLeaser(inventory, QUEUE_SECONDS, 0, "")
        plan = make_plan(
            replace(request, suites=[suite.name]), inventory, lambda: groups, lambda _: None
        )
        return _run(plan, suite, leaser)
