"""Reads a `--json` report back, from this release or an earlier one."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from crossrig.core.json_files import explaining_damage, read_json
from crossrig.subjects.variants import label

REPORT = "a report that --json wrote"


class SavedFailure(NamedTuple):
    device: str
    """Its cell: its pool if it has one, and its variant."""
    suite: str
    case: str
    message: str
    cause: str
    """Empty in an early report."""
    known: bool
    variant: str = ""

    @property
    def group(self) -> str:
        return self.device.removesuffix(label("", self.variant))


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
    """For each cell that judged a case. Empty in an early report."""
    selectors: dict[str, str] = field(default_factory=dict)
    """For each cell."""
    counts: dict[tuple[str, str], Counter[str]] = field(default_factory=dict)
    """By cell and suite."""
    tested: set[tuple[str, str]] = field(default_factory=set)
    """Each export with each of its dtypes, and with none."""
    judged: set[tuple[str, str, str]] | None = None
    """Cell, suite, and an export and dtype or else a case. None in an early report."""
    failures: list[SavedFailure] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    variants: dict[str, str] = field(default_factory=dict)
    """The settings of each, by its name."""


def read_document(path: Path) -> dict[str, Any]:
    """The report as JSON data, of a schema that this release knows."""
    return read_json(path, REPORT, "schema", 1)


def read_report(path: Path) -> SavedReport:
    document = read_document(path)
    with explaining_damage(path, REPORT):
        return _report(document)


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
        # An early report has no cells: there the device's own keys are the baseline's.
        for own_keys in device.get("cells", [{}]):
            _add_cell(report, group, device | own_keys)
    for export, dtypes in document["tested"].items():
        report.tested |= {(export, str(dtype)) for dtype in ("", *dtypes)}
    known = [*document.get("known_failures", ()), *(document.get("set_aside") or ())]
    for excused, failures in ((False, document["failures"]), (True, known)):
        for each in failures:
            suite, case, message = (str(each[key]) for key in ("suite", "case", "message"))
            cause = str(each.get("cause", ""))
            variant = str(each.get("variant") or "")
            cell = label(groups[each["device"]], variant)
            report.failures.append(
                SavedFailure(cell, suite, case, message, cause, excused, variant)
            )
    for settings in document.get("variants", ()):
        report.variants[str(settings["name"])] = json.dumps(settings, sort_keys=True)
    report.gaps = [str(gap["message"]) for gap in (*document["incomplete"], *document["skipped"])]
    report.gaps += [str(document["error"])] if document.get("error") else []
    return report


def _add_cell(report: SavedReport, group: str, row: dict[str, Any]) -> None:
    cell = label(group, str(row.get("variant") or ""))
    report.selectors[cell] = f"{'pool' if row.get('pool') else 'name'}={group}"
    if "cpu" in row and any(row.get("judged", {}).values()):
        facts = row["emulated"] and row["cpu"], row["qemu_cpu"], row["built_for"]
        report.cpus[cell] = SavedCpu(*(str(each or "") for each in facts))
    for suite, counts in row["suites"].items():
        total = report.counts.setdefault((cell, suite), Counter())
        total.update({status: int(count) for status, count in counts.items()})
    if "judged" in row:
        report.judged = report.judged or set()
        report.judged |= {(cell, s, str(x)) for s, xs in row["judged"].items() for x in xs}
