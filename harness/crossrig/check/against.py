"""`--against`: finds the device that gives the expected answers, which must not judge itself."""

from collections.abc import Sequence

from crossrig.cases.suite import Job, Suite
from crossrig.core.errors import InputError
from crossrig.core.text import listed
from crossrig.core.threads import in_parallel
from crossrig.lab.groups import DeviceGroup, find_groups
from crossrig.lab.inventory import Inventory
from crossrig.lab.lab_device import LabDevice


def with_judge(
    job: Job, suites: Sequence[Suite], inventory: Inventory, groups: Sequence[DeviceGroup]
) -> tuple[list[DeviceGroup], str]:
    """The run's groups with the judge among them, and the judge's name."""
    flag = f"--against {job.against}"
    if not any(suite.takes_against for suite in suites) or not job.subjects:
        raise InputError(
            f"{flag} has nothing to judge: it needs --subject and --model or --function"
        )
    judge, *more = find_groups(inventory, [job.against])
    if judge.problem:
        raise InputError(f"{flag}: {judge.problem}")
    if more:
        raise InputError(
            f"{flag} matches {listed(each.name for each in (judge, *more))}. Name one."
        )
    others = [group for group in groups if group.name != judge.name]
    if not others and not job.variants:
        raise InputError(f"{flag} would compare a device with itself. Add another with --device.")
    ours = [inventory.device_for(spec) for spec in judge.specs]
    theirs = [inventory.device_for(spec) for group in others for spec in group.specs]
    errors = in_parallel(LabDevice.probe_error, [*ours, *theirs])[: len(ours)]
    if all(errors):
        raise errors[0] or AssertionError
    agents = {device.agent_id for device in ours} - {None, ""}
    if same := [device.name for device in theirs if device.agent_id in agents]:
        raise InputError(
            f"{flag} would compare a device with itself: {listed(same)} has the same agent."
        )
    return [judge, *others], judge.name
