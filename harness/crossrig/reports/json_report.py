"""`--json`. Keys are only ever added within a schema."""

import dataclasses
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from crossrig.cases.suite import STATUSES, Status
from crossrig.check import matrix
from crossrig.check.known import Review, cause_of
from crossrig.check.plan import PinnedFile
from crossrig.check.results import JUDGED, DeviceResult, Results
from crossrig.diagnosis.findings import Failure
from crossrig.reports import outputs, what_ran

_Judged = dict[str, dict[str, list[str]]]


def render(results: Results) -> str:
    replays = {index: str(path) for index, path in results.replays.items()}
    judged, aside, project = _judged(results), results.set_aside, results.job.project
    printed = outputs.of_failed_tests(results)
    report = {
        "schema": 1,
        "verdict": results.verdict,
        "seed": results.job.seed,
        "seconds": round(results.seconds, 2),
        "subject": list(results.job.subjects),
        "devices": [_device(results, name, judged) for name in results.device_names()],
        "failures": [_failure(each) for each in results.failures],
        "findings": [
            finding.to_json() | {"replay": replays.get(index)}
            for index, finding in enumerate(results.findings)
        ],
        "run": dataclasses.asdict(results.provenance),
        "files": [
            {
                "path": str(file.path),
                "sha256": file.digest,
                "suite": file.suite or None,
                "read_by": _reader(file),
            }
            for file in results.files
        ],
        "consoles": [
            dataclasses.asdict(each)
            for name in results.device_names()
            for each in results.consoles(name)
        ],
        "dialect": results.job.dialect.to_json(),
        "plugins": list(results.job.plugins),
        "tested": results.tested(),
        "no_reference": results.only_compared,
        "ops": [
            {
                "suite": suite,
                "op": op,
                "devices": {name: {s: n[s] for s in STATUSES} for name, n in row.items()},
            }
            for (suite, op), row in results.ops().items()
        ],
        **what_ran.json_keys(results),
        "warnings": results.warnings,
        "incomplete": [
            {"device": g.device, "message": g.message} for g in results.gaps if not g.skipped
        ],
        "skipped": [{"device": g.device, "message": g.message} for g in results.gaps if g.skipped],
        "error": results.bad_input or None,
        "profile": results.job.profile,
        "sanitize": results.job.sanitize,
        "variants": [dataclasses.asdict(variant) for variant in results.job.variants],
        "filtered": str(results.case_filter) or None,
        "shard": results.shard_report,
        "known_file": results.known_file and str(results.known_file.path),
        "known": [_review(review) for review in results.reviews],
        "known_failures": [
            _failure(failure)
            for review in results.reviews
            for failure in review.failures
            if failure.outcome.status == "failed"
        ],
        "set_aside": None if aside is None else [_failure(each) for each in aside],
        "project": project and {"folder": str(project.folder), "kind": project.kind},
        "matrix": [
            {"test": name, "summary": section.title, "results": cells}
            | ({"outputs": list(map(vars, printed[name]))} if name in printed else {})
            for section in matrix.sections(results)
            for name, cells in section.rows.items()
        ],
    }
    return json.dumps(report, indent=2) + "\n"


def _failure(failure: Failure) -> dict[str, Any]:
    return {
        "device": failure.device,
        "variant": failure.variant or None,
        "suite": failure.suite,
        "case": failure.outcome.case,
        "message": failure.outcome.message,
        "cause": cause_of(failure),
    }


def _review(review: Review) -> dict[str, Any]:
    entry = review.entry
    return {
        "line": entry.line,
        "reason": entry.reason,
        "suite": entry.suite,
        **entry.lists,
        **entry.limits,
        "count": len(review.failures),
        "worse": review.why_worse or None,
        "stale": review.is_stale,
    }


def _judged(results: Results) -> _Judged:
    """By a device's label and suite: each export and dtype, and each case that has no class."""
    found: dict[str, dict[str, set[str]]] = {name: {} for name in results.devices}
    for device in results.devices.values():
        for (suite, function, dtype, status), count in device.coverage.items():
            if count and status in JUDGED:
                name = f"{function} ({dtype})" if dtype else function
                found[device.label].setdefault(suite, set()).add(name)
    for part in results.parts:
        for tally in part.tallies:
            if not all(function and dtype for function, dtype, _ in tally.counts):
                names = (r.case for r in tally.records if r.status in JUDGED and not r.category)
                found[tally.label].setdefault(part.suite, set()).update(names)
    return {name: {s: sorted(each) for s, each in suites.items()} for name, suites in found.items()}


def _reader(file: PinnedFile) -> str:
    if not file.was_read:
        return "nobody"
    return "subject" if file.read_by_subject else "reference runtime"


def _device(results: Results, name: str, judged: _Judged) -> dict[str, Any]:
    """The counts cover all of its cells. The other facts of a build are the baseline's."""
    cells = [each for each in results.devices.values() if each.name == name]
    device, target = cells[0], cells[0].target
    return {
        "name": device.name,
        **({"pool": device.pool} if device.pool else {}),
        "target": target and target.name,
        "byteorder": target and target.byteorder,
        "pointer_bits": target and target.pointer_bits,
        "cpu": device.cpu,
        "features": device.features,
        "vector_bits": device.vector_bits,
        "qemu_cpu": device.qemu_cpu,
        "emulated": device.emulated,
        "agent_machine": device.agent_machine,
        "agent_stack": device.agent_stack,
        **_build(device, judged),
        "suites": _counts(cells),
        "cells": [
            {"name": each.label, "variant": each.variant or None, **_build(each, judged)}
            for each in cells
        ],
    }


def _build(device: DeviceResult, judged: _Judged) -> dict[str, Any]:
    return {
        "built_for": device.built_for,
        "compiler": device.compiler,
        "artifact": device.artifact,
        "suites": _counts([device]),
        "exports": device.exports,
        "traits": device.traits,
        "notes": device.notes,
        "judged": judged[device.label],
    }


def _counts(cells: Sequence[DeviceResult]) -> dict[str, dict[Status, int]]:
    totals: dict[str, Counter[Status]] = {}
    for cell in cells:
        for suite, counts in cell.suites.items():
            totals.setdefault(suite, Counter()).update(counts)
    return {suite: {s: counts[s] for s in STATUSES} for suite, counts in totals.items()}
