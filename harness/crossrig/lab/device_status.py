"""The state of each device, for `crossrig devices`."""

import contextlib
from collections.abc import Sequence
from typing import Any

from crossrig.core.errors import DeviceUnavailable
from crossrig.core.text import printable, table
from crossrig.core.threads import in_parallel
from crossrig.lab.lab_device import LabDevice, Missing, Unprobed, ViewOnly, WrongDevice
from crossrig_rpc.status import Forbidden, Unauthenticated
from crossrig_rpc.v1 import agent_pb2 as pb

_PROBE_SECONDS = 5.0
_STATE_AFTER: dict[type, str] = {
    WrongDevice: "mismatched",
    Unauthenticated: "unauthorized",
    Missing: "missing",
}
Row = dict[str, Any]


def device_status(devices: Sequence[LabDevice]) -> list[Row]:
    return in_parallel(_row, devices)


def state_of(found: pb.Description) -> str:
    if any(claim.maintenance for claim in found.holders):
        return "maintenance"
    if found.state == found.QUARANTINED:
        return "quarantined"
    if found.state == found.DRAINING:
        return "draining" if found.holders else "drained"
    return "leased" if found.holders else "free"


def state_details(state: str, slots: int, holders: int, drained: bool) -> list[str]:
    """What the one word of the state leaves out."""
    if state == "leased" and slots > 1:
        return [f"{holders} of {slots} slots"]
    return ["drained"] if drained and state == "quarantined" else []


def _row(device: LabDevice) -> Row:
    problem, found = None, pb.Description()
    try:
        with contextlib.suppress(ViewOnly):
            device.probe(_PROBE_SECONDS)
        assert device.description
        found = device.description
        state = state_of(found)
    except Unprobed as error:
        found = error.description
        state = state_of(found)
    except Forbidden as error:
        problem, state = str(error), "forbidden"
    except DeviceUnavailable as error:
        problem, state = str(error), _STATE_AFTER.get(type(error), "unreachable")
    target = device.target
    return {
        "name": device.name,
        "target": target and target.name,
        "byteorder": target and target.byteorder,
        "pointer_bits": target and target.pointer_bits,
        "cpu": device.cpu and device.cpu.name,
        "features": list(device.features),
        "vector_bits": device.vector_bits or None,
        "qemu_cpu": found.qemu_cpu or None,
        "emulated": device.emulated,
        "agent_machine": found.agent_machine or None,
        "agent_version": found.version or None,
        "pool": device.spec.pool,
        "tags": sorted(device.tags),
        "state": state,
        "reason": found.state_reason or None,
        "drained": found.drain_reason or None,
        "problem": problem,
        "warnings": list(found.warnings),
        "user": found.user or None,
        "role": None if problem else found.role or "operate",
        "console": found.has_console,
        "slots": found.slots,
        "holders": [_claim(claim) for claim in found.holders],
        "queue": [_claim(claim) for claim in found.queue],
        "waiting": found.waiting,
    }


def _claim(claim: pb.Claim) -> Row:
    return {
        "lease": claim.serial,
        "holder": claim.holder,
        "user": claim.user or None,
        "maintenance": claim.maintenance,
        "activity": claim.activity or None,
        "priority": claim.priority,
        "seconds": round(claim.seconds, 1),
    }


def render(rows: Sequence[Row]) -> str:
    def who(claim: Row) -> str:
        activity = f" ({claim['activity']})" if claim["activity"] else ""
        return f"#{claim['lease']} {claim['holder']}, {claim['seconds']:.0f} s{activity}"

    def state(row: Row) -> str:
        details = state_details(row["state"], row["slots"], len(row["holders"]), row["drained"])
        details += ["view only"] if row["role"] == "view" else []
        return f"{row['state']} ({', '.join(details)})" if details else str(row["state"])

    cells = [
        (
            row["name"],
            "@".join(filter(None, [row["target"] or "?", row["cpu"]]))
            + (" (emulated)" if row["emulated"] else ""),
            row["pool"] or "-",
            state(row),
            "; ".join(map(who, row["holders"])) or "-",
            str(row["waiting"]),
            row["agent_version"] or "?",
            " ".join(tag for tag in row["tags"] if tag not in ("native", "emulated")),
        )
        for row in rows
    ]
    heading = "device", "target", "pool", "state", "holder", "queue", "agent", "tags"
    lines = [table([heading, *cells])]
    for row in rows:
        notes = [f"waiting: {who(c)}, priority {c['priority']}" for c in row["queue"]]
        notes += [f"QEMU_CPU={row['qemu_cpu']}"] if row["qemu_cpu"] else []
        reasons = dict.fromkeys([row["reason"], row["drained"]])
        notes = [f"{row['name']}: {note}" for note in (*reasons, *row["warnings"], *notes) if note]
        lines += [printable(note, keep="") for note in (row["problem"], *notes) if note]
    return "\n".join(lines)
