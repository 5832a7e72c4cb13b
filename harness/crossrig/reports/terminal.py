"""The summary that ends `crossrig check`."""

from collections import Counter

from crossrig.check.results import STATUSES, DeviceResult, Results
from crossrig.suites.base import Status
from crossrig.text import printable, table

_FAILURES_SHOWN = 10


def render(results: Results) -> str:
    lines = [
        printable(f"FAILED {each.device} {each.suite} {each.outcome.case}: {each.outcome.message}")
        for each in results.failures[:_FAILURES_SHOWN]
    ]
    if len(results.failures) > _FAILURES_SHOWN:
        lines.append(f"... and {len(results.failures) - _FAILURES_SHOWN:,} more")
    rows = [
        (device.name, cpu(device), *(cell(device.suites.get(s, Counter())) for s in results.suites))
        for device in results.devices.values()
    ]
    if rows:
        lines += ["", table([("device", "CPU", *results.suites), *rows]), ""]
    for device in results.devices.values():
        lines += [printable(f"note: {device.name}: {note}") for note in device.notes]
    for gap in results.gaps:
        lines.append(printable(f"{'SKIPPED' if gap.skipped else 'NOT TESTED'}: {gap.message}"))
    if results.bad_input:
        lines.append(printable(f"ERROR: {results.bad_input}"))
    totals = cell(Counter({status: results.total(status) for status in STATUSES}))
    lines.append(f"{results.verdict.upper()}: {totals}, in {results.seconds:.1f} s")
    return "\n".join(lines)


def cpu(device: DeviceResult) -> str:
    if device.target is None:
        return "unknown"
    name = [device.target.name] if device.target.name != device.name else []
    return " ".join([*name, *device.target.tags]) + (", emulated" if device.emulated else "")


def cell(counts: Counter[Status]) -> str:
    words = [f"{counts[s]:,} {s.replace('_', ' ')}" for s in STATUSES if counts[s]]
    return ", ".join(words) or "no case"
