"""`--json`. Keys are only ever added within a schema."""

import dataclasses
import json
from typing import Any

from crossrig.cases.suite import STATUSES
from crossrig.check.results import DeviceResult, Results


def render(results: Results) -> str:
    replays = {index: str(path) for index, path in results.replays.items()}
    report = {
        "schema": 1,
        "verdict": results.verdict,
        "seed": results.job.seed,
        "seconds": round(results.seconds, 2),
        "subject": list(results.job.subjects),
        "devices": [_device(device) for device in results.devices.values()],
        "failures": [
            {
                "device": f.device,
                "suite": f.suite,
                "case": f.outcome.case,
                "message": f.outcome.message,
            }
            for f in results.failures
        ],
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
                "read_by": "subject" if file.read_by_subject else "reference runtime",
            }
            for file in results.files
        ],
        "dialect": results.job.dialect.to_json(),
        "plugins": list(results.job.plugins),
        "tested": results.tested(),
        "warnings": results.warnings,
        "incomplete": [
            {"device": g.device, "message": g.message} for g in results.gaps if not g.skipped
        ],
        "skipped": [{"device": g.device, "message": g.message} for g in results.gaps if g.skipped],
        "error": results.bad_input or None,
    }
    return json.dumps(report, indent=2) + "\n"


def _device(device: DeviceResult) -> dict[str, Any]:
    target = device.target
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
        "built_for": device.built_for,
        "emulated": device.emulated,
        "agent_machine": device.agent_machine,
        "agent_stack": device.agent_stack,
        "compiler": device.compiler,
        "artifact": device.artifact,
        "suites": {
            name: {s: counts[s] for s in STATUSES} for name, counts in device.suites.items()
        },
        "exports": device.exports,
        "traits": device.traits,
        "notes": device.notes,
    }
