"""The state of each device, for `crossrig devices`."""

from collections.abc import Sequence
from typing import Any

from crossrig.core.errors import DeviceUnavailable
from crossrig.core.text import printable, table
from crossrig.lab.inventory import in_parallel
from crossrig.lab.lab_device import LabDevice, WrongDevice
from crossrig_rpc.status import Unauthenticated
from crossrig_rpc.v1 import agent_pb2 as pb

_PROBE_SECONDS = 5.0
_STATE_AFTER: dict[type, str] = {WrongDevice: "mismatched", Unauthenticated: "unauthorized"}
Row = dict[str, Any]


def device_status(devices: Sequence[LabDevice]) -> list[Row]:
    return in_parallel(_row, devices)


def _row(device: LabDevice) -> Row:
    problem, found = None, pb.Description()
    try:
        found = device.probe(_PROBE_SECONDS)
        busy = "leased" if len(found.holders) >= found.slots else "free"
        state = {found.DRAINING: "draining", found.QUARANTINED: "quarantined"}.get(
            found.state, busy
        )
        state = "drained" if state == "draining" and not found.holders else state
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
        "pool": device.spec.pool,
        "tags": sorted(device.tags),
        "state": state,
        "reason": found.state_reason or None,
        "problem": problem,
        "slots": found.slots,
        "holders": [_claim(claim) for claim in found.holders],
        "queue": [_claim(claim) for claim in found.queue],
        "waiting": found.waiting,
    }


def _claim(claim: pb.Claim) -> Row:
    return {
        "lease": claim.serial,
        "holder": claim.holder,
        "priority": claim.priority,
        "seconds": round(claim.seconds, 1),
    }


def render(rows: Sequence[Row]) -> str:
    def who(claim: Row) -> str:
        return f"#{claim['lease']} {claim['holder']}, {claim['seconds']:.0f} s"

    cells = [
        (
            row["name"],
            "@".join(filter(None, [row["target"] or "?", row["cpu"]]))
            + (" (emulated)" if row["emulated"] else ""),
            row["pool"] or "-",
            row["state"],
            "; ".join(map(who, row["holders"])) or "-",
            str(row["waiting"]),
            " ".join(tag for tag in row["tags"] if tag not in ("native", "emulated")),
        )
        for row in rows
    ]
    lines = [table([("device", "target", "pool", "state", "holder", "queue", "tags"), *cells])]
    for row in rows:
        notes = [f"waiting: {who(c)}, priority {c['priority']}" for c in row["queue"]]
        notes += [f"QEMU_CPU={row['qemu_cpu']}"] if row["qemu_cpu"] else []
        notes = [f"{row['name']}: {note}" for note in (row["reason"], *notes) if note]
        lines += [printable(note, keep="") for note in (row["problem"], *notes) if note]
    return "\n".join(lines)
