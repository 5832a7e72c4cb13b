"""Reads a `--json` report back, from this release or an earlier one."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from crossrig.core.errors import InputError

MAX_BYTES = 1 << 30


class SavedFailure(NamedTuple):
    device: str
    """Its pool, if it has one."""
    suite: str
    case: str
    message: str
    cause: str
    """Empty in an early report."""
    known: bool


class SavedCpu(NamedTuple):
    """What a device ran on, beyond what its name says. Each is empty for the default."""

    model: str
    """Only of an emulator: CI's own machines vary from run to run."""
    qemu_cpu: str
    built_for: str

    def __str__(self) -> str:
        cpu = f"QEMU_CPU={self.qemu_cpu}" if self.qemu_cpu else self.model or "its default CPU"
        return f"{cpu} and {'its own' if self.built_for else 'the baseline'} build"


@dataclass
class SavedReport:
    seed: int
    profile: str
    version: str
    filtered: str
    has_subject: bool
    sanitize: bool
    dialect: dict[tuple[str, str], str] = field(default_factory=dict)
    """By export, which is empty for the whole subject, and key."""
    cpus: dict[str, SavedCpu] = field(default_factory=dict)
    """For each device or pool that judged a case. Empty in an early report."""
    selectors: dict[str, str] = field(default_factory=dict)
    """For each device or pool."""
    counts: dict[tuple[str, str], Counter[str]] = field(default_factory=dict)
    """By device and suite."""
    tested: set[tuple[str, str]] = field(default_factory=set)
    """Each export with each of its dtypes, and with none."""
    judged: set[tuple[str, str, str]] | None = None
    """Device, suite, and an export and dtype or else a case. None in an early report."""
    failures: list[SavedFailure] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


def read_report(path: Path) -> SavedReport:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not data or len(data) > MAX_BYTES:
        why = "over 1 GiB" if data else "empty, as a run that did not finish leaves its report"
        raise InputError(f"{path} is {why}")
    try:
        document = json.loads(data)
        if document["schema"] > 1:
            raise InputError(f"{path} is from a later crossrig. Upgrade crossrig.")
        return _report(document)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        why = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise InputError(f"{path} is not a report that --json wrote: {why}") from None


def _report(document: dict[str, Any]) -> SavedReport:
    report = SavedReport(
        int(document["seed"]),
        "long" if document.get("profile") == "long" else "default",
        str(document.get("run", {}).get("version", "")),
        str(document.get("filtered") or ""),
        bool(document["subject"]),
        bool(document.get("sanitize")),
    )
    common = document.get("dialect", {})
    for export, rules in {**common.get("exports", {}), "": common}.items():
        report.dialect |= {(export, key): json.dumps(value) for key, value in rules.items()}
    groups = {}
    for device in document["devices"]:
        groups[device["name"]] = group = str(device.get("pool") or device["name"])
        report.selectors[group] = f"{'pool' if device.get('pool') else 'name'}={group}"
        if "cpu" in device and any(device.get("judged", {}).values()):
            facts = device["emulated"] and device["cpu"], device["qemu_cpu"], device["built_for"]
            report.cpus[group] = SavedCpu(*(str(each or "") for each in facts))
        for suite, counts in device["suites"].items():
            total = report.counts.setdefault((group, suite), Counter())
            total.update({status: int(count) for status, count in counts.items()})
        if "judged" in device:
            report.judged = report.judged or set()
            report.judged |= {(group, s, str(x)) for s, xs in device["judged"].items() for x in xs}
    for export, dtypes in document["tested"].items():
        report.tested |= {(export, str(dtype)) for dtype in ("", *dtypes)}
    known = [*document.get("known_failures", ()), *(document.get("set_aside") or ())]
    for excused, failures in ((False, document["failures"]), (True, known)):
        for each in failures:
            suite, case, message = (str(each[key]) for key in ("suite", "case", "message"))
            cause = str(each.get("cause", ""))
            report.failures.append(
                SavedFailure(groups[each["device"]], suite, case, message, cause, excused)
            )
    report.gaps = [str(gap["message"]) for gap in (*document["incomplete"], *document["skipped"])]
    report.gaps += [str(document["error"])] if document.get("error") else []
    return report
