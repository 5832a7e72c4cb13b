"""Runs one suite inside a user's test: the same plan, worker and verdict, with no xdist."""

import contextlib
import os
from collections.abc import Mapping, Sequence

from crossrig.calls.device import Device
from crossrig.cases.suite import Job, Suite
from crossrig.check.execute import Execution, Worker
from crossrig.check.plan import SUBJECT, Plan, PlannedDevice, Request, make_plan
from crossrig.check.results import Results
from crossrig.check.verdict import judge
from crossrig.core.errors import InputError
from crossrig.lab import current_run
from crossrig.lab.api import QUEUE_SECONDS, Lab, inventory_of
from crossrig.lab.groups import DeviceGroup, GroupLeaser, find_groups
from crossrig.lab.spec import Spec
from crossrig.subjects.settings import subject_artifact
from crossrig.subjects.variants import BASELINE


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
    worker = Worker(plan.job, plan.groups, plan.builds, leaser)
    parts = [worker.run_part(suite, part, group) for _, part in plan.parts for group in plan.groups]
    return judge(plan, Execution(parts, seconds=sum(each.seconds for each in parts)))


def check_held(job: Job, suite: Suite, devices: Sequence[Device]) -> Results:
    held = {device.name: device for device in devices}
    if len(held) < len(devices):
        raise InputError("a device is given twice, and comparing it with itself proves nothing")
    parts = [(suite.name, part) for part in suite.parts(job)]
    planned, groups, builds = [], [], {}
    for name, device in held.items():
        target, features, bits = device.target, tuple(device.features), device.vector_bits
        cpu = target.find_cpu(device.cpu or "") if job.build_for_cpu else None
        planned.append(
            PlannedDevice(
                name,
                name,
                None,
                target,
                device.emulated,
                cpu=device.cpu,
                features=features,
                vector_bits=bits,
            )
        )
        groups.append(
            DeviceGroup(
                name,
                (Spec(name),),
                built_for=cpu,
                target=target,
                features=features,
                vector_bits=bits,
            )
        )
        builds[name] = {SUBJECT: subject_artifact(job.for_cell(BASELINE, cpu), target)}
    plan = Plan(
        Request(job),
        [suite],
        [suite],
        parts,
        planned,
        groups,
        builds=builds,
        known_exports=suite.exports_for(job),
    )
    return _run(plan, suite, _Borrowing(held))


def check_selected(job: Job, suite: Suite, lab: Lab | None, selectors: Sequence[str]) -> Results:
    """In a pytest run that chose its devices, `selectors` choose among those."""
    run = current_run.runs[-1] if current_run.runs else None
    marks = (tuple(selectors),) if selectors else ()
    with contextlib.ExitStack() as stack:
        if run and lab is None:
            participant = run.participate()
            inventory, groups = participant.inventory, participant.groups(marks)
            leaser: GroupLeaser = _Borrowing(run.held, participant.leaser)
        else:
            lab = lab or stack.enter_context(Lab.open(os.environ.get("CROSSRIG_LAB") or None))
            inventory = inventory_of(lab)
            groups = find_groups(inventory, selectors)
            leaser = GroupLeaser(inventory, QUEUE_SECONDS, 0, "")
        plan = make_plan(Request(job, [suite.name]), inventory, lambda: groups, lambda _: None)
        return _run(plan, suite, leaser)
