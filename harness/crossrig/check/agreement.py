"""What a run proves of code that has no reference, where the cells only judge each other.

Agreement says something only if the cells could have disagreed. So there must be two that the user
chose, and they must differ in their machine code or in their CPU. Otherwise the run is incomplete.
If they do differ, every report still says that a fault which they share would pass.
"""

from crossrig.check.plan import SUBJECT, Plan
from crossrig.check.results import JUDGED, DeviceResult, Gap, Results
from crossrig.core.text import listed
from crossrig.toolchain.artifact import Artifact

_REMEDY = "Add a device of another kind, or give a function `expect` or a reference of its own."


def apply(plan: Plan, results: Results) -> None:
    cells_of: dict[str, set[str]] = {}
    code: dict[str, str] = {}
    with_a_reference: set[str] = set()
    tallies = [(part, tally) for part in results.parts for tally in part.tallies]
    for part, tally in tallies:
        code |= tally.code
        for name, judge in tally.compared.items():
            cells = cells_of.setdefault(name, set())
            if judge != part.cell:
                cells.update(filter(None, [part.cell, judge]))
        # A reference in C may be other code than the function in only some builds.
        judged = {name for (name, _, status), n in tally.counts.items() if n and status in JUDGED}
        if not part.problem:
            with_a_reference |= judged - tally.compared.keys()
    added = {cell.name for cell in plan.cells if cell.is_added}
    for name, cells in sorted(cells_of.items()):
        if name in with_a_reference:
            continue
        names = [cell.name for cell in plan.cells if cell.name in cells]
        chosen = [cell for cell in names if cell not in added]
        devices = [each for each in results.devices.values() if each.cell in chosen]
        if len(chosen) < 2:
            message = (
                f"{name} has no reference and no other device to be compared with, so it was only "
                f"checked for crashes. {_REMEDY}"
            )
            results.add_gap(Gap(listed(chosen), message))
        elif _are_alike(devices, code, plan):
            message = (
                f"{name} has no reference, and {listed(chosen)} run the same machine code on the "
                f"same kind of CPU, so their agreement proves nothing. {_REMEDY}"
            )
            results.add_gap(Gap("", message))
        else:
            results.only_compared[name] = names


def _are_alike(devices: list[DeviceResult], code: dict[str, str], plan: Plan) -> bool:
    """True if deterministic code must give the same answers on all of them."""
    usable = [device for device in devices if not device.problem]
    if plan.job.link == "dynamic" and len({device.group for device in usable}) > 1:
        return False  # Each has its own libraries.
    cpus = {(d.emulated, d.cpu, d.qemu_cpu, d.features, d.vector_bits) for d in usable}
    digests = {code.get(device.cell) or _digest(plan, device) for device in usable}
    return len(cpus) == len(digests) == 1


def _digest(plan: Plan, device: DeviceResult) -> str:
    build = plan.builds.get(device.cell, {}).get(SUBJECT)
    return build.digest if isinstance(build, Artifact) else device.cell
