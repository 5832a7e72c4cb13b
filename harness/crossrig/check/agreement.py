"""What a run proves of code that has no reference, where the cells only judge each other.

Agreement says something only if the cells could have disagreed. So there must be two that the user
chose, and they must differ in their machine code or in their CPU. Otherwise the run is incomplete.
If they do differ, every report still says that a fault which they share would pass.
"""

from crossrig.check.plan import SUBJECT, Plan
from crossrig.check.results import DeviceResult, Gap, Results
from crossrig.core.text import listed
from crossrig.toolchain.artifact import Artifact

_REMEDY = "Add a device of another kind, or give a function a reference or `expect`."


def apply(plan: Plan, results: Results) -> None:
    cells_of: dict[str, set[str]] = {}
    for part in results.parts:
        for name, judge in (pair for tally in part.tallies for pair in tally.compared.items()):
            cells_of.setdefault(name, set()).update(filter(None, [part.cell, judge]))
    added = {cell.name for cell in plan.cells if cell.is_added}
    for name, cells in sorted(cells_of.items()):
        names = [cell.name for cell in plan.cells if cell.name in cells]
        chosen = [cell for cell in names if cell not in added]
        devices = [each for each in results.devices.values() if each.cell in chosen]
        if len(chosen) < 2:
            message = (
                f"{name} has no reference and no other device to be compared with, so it was only "
                f"checked for crashes. {_REMEDY}"
            )
            results.add_gap(Gap(listed(chosen), message))
        elif _are_alike(devices, plan):
            message = (
                f"{name} has no reference, and {listed(chosen)} run the same machine code on the "
                f"same kind of CPU, so their agreement proves nothing. {_REMEDY}"
            )
            results.add_gap(Gap("", message))
        else:
            results.only_compared[name] = names


def _are_alike(devices: list[DeviceResult], plan: Plan) -> bool:
    """True if deterministic code must give the same answers on all of them."""
    usable = [device for device in devices if not device.problem]
    if plan.job.link == "dynamic" and len({device.group for device in usable}) > 1:
        return False  # Each has its own libraries.
    cpus = {(d.emulated, d.cpu, d.qemu_cpu, d.features, d.vector_bits) for d in usable}
    builds = (plan.builds.get(device.cell, {}).get(SUBJECT) for device in usable)
    digests = {build.digest for build in builds if isinstance(build, Artifact)}
    return len(cpus) == len(digests) == 1
