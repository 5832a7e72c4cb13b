"""`crossrig devices`."""

import argparse
import contextlib
import json
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from crossrig.cli import options
from crossrig.cli.outcome import INCOMPLETE, PASSED, say
from crossrig.core.errors import DeviceUnavailable, InputError
from crossrig.core.text import listed
from crossrig_rpc.agent.arguments import count, seconds

if TYPE_CHECKING:
    from crossrig.lab.inventory import Inventory
    from crossrig.lab.lab_device import LabDevice
    from crossrig_rpc.v1.agent_pb2 import Description

HELP = "show each device's state, holder and queue; or act on one, such as to drain it"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(trailing="selectors")
    add = parser.add_argument
    add("action", nargs="?", choices=["revoke", "drain", "restore", "recover", "retire", "history"],
        help="end the leases; grant no new ones; end a drain or a quarantine; "
             "reset and check it; forget one that is missing; or print its past")  # fmt: skip
    add("selectors", nargs="*", metavar="SELECTOR", help="the devices to act on")
    options.add_lab(parser)
    options.add_devices(parser)
    add("--json", action="store_true", help="print JSON; with --watch, a line at each refresh")
    add("--watch", type=seconds, nargs="?", const=1.0, metavar="SECONDS", help="keep refreshing")
    add("--reason", default="", help="shown to holders and waiters")
    add("--lease", type=count, default=0, metavar="N", help="revoke only this holder or waiter")
    add("--limit", type=count, default=50, metavar="N", help="rows of history (default: 50)")
    add("--wait", action="store_true", help="with drain, return only once the holders have left")
    add("--timeout", type=seconds, default=600.0, metavar="SECONDS",
        help="how long recover and drain --wait may wait (default: 600)")  # fmt: skip


def run(args: argparse.Namespace) -> int:
    from crossrig.lab import device_status
    from crossrig.lab.inventory import Inventory

    selectors = [*args.device, *args.selectors]
    if args.wait and args.action != "drain":
        raise InputError("--wait goes with drain: crossrig devices drain NAME --wait")
    if args.action == "history":
        from crossrig.hub.printing import print_history

        print_history(args.lab, selectors, args.limit, args.json)
        return PASSED
    if args.action and not selectors:
        raise InputError(f"say which devices to {args.action}: crossrig devices {args.action} NAME")
    with contextlib.closing(Inventory.open(args.lab, args.agent)) as inventory:
        chosen = inventory.choose(selectors)
        if args.lease and args.action and (args.action != "revoke" or len(chosen) > 1):
            raise InputError("--lease goes with revoke, and a selector that matches one device")
        if args.action == "retire":
            return _retire(inventory, chosen, args.json)
        done = not args.action or _operate(chosen, args)
        while True:
            rows = device_status.device_status(inventory.choose(selectors) or inventory.listed())
            if args.json:
                print(json.dumps({"schema": 1, "devices": rows}, indent=None if args.watch else 2))
            elif args.watch and sys.stdout.isatty():
                print("\x1b[H\x1b[2J" + device_status.render(rows))
            else:
                print(device_status.render(rows), end="\n\n" if args.watch else "\n")
            if not args.watch:
                # Another team's device is no problem, unless it was asked for or there is no other.
                ours = [row for row in rows if selectors or row["state"] != "forbidden"] or rows
                return PASSED if done and not any(row["problem"] for row in ours) else INCOMPLETE
            sys.stdout.flush()
            try:
                time.sleep(args.watch)
            except KeyboardInterrupt:
                return PASSED


def _operate(devices: "list[LabDevice]", args: argparse.Namespace) -> bool:
    from crossrig_rpc.v1.agent_pb2 import OperateRequest

    for device in devices:
        if device.spec.private:
            raise InputError(
                f"each run starts its own agent for {device.name}, so there is nothing shared to "
                f"{args.action}. Run `crossrig agent` for it, and give its address in a lab file."
            )
    taken = []
    for device in devices:
        try:
            action = getattr(OperateRequest, args.action.upper())
            device.connect().operate(action, args.reason, args.lease)
            taken.append(device)
        except DeviceUnavailable as error:
            say(error)
    deadline, done = time.monotonic() + args.timeout, taken == devices
    for device in taken:
        if args.action == "recover" and not _wait(device, _recovery_left, deadline):
            say(f"{device.name} is not back after {args.timeout:g} s, and stays quarantined")
            done = False
        elif args.wait and not _wait(device, _drain_left, deadline):
            say(f"{device.name} is still in use after {args.timeout:g} s")
            done = False
    return done


def _wait(
    device: "LabDevice", what_is_left: "Callable[[Description], list[str]]", deadline: float
) -> bool:
    """Prints each thing that it waits for, once. False if the deadline came first."""
    said = set()
    while left := what_is_left(device.connect().describe()):
        for line in left:
            if line not in said:
                said.add(line)
                say(f"{device.name}: {line}")
        if time.monotonic() > deadline:
            return False
        time.sleep(0.25)
    return True


def _recovery_left(found: "Description") -> list[str]:
    return ["recovering", *found.warnings] if found.state == found.QUARANTINED else []


def _drain_left(found: "Description") -> list[str]:
    if found.state == found.READY:
        raise DeviceUnavailable("somebody restored the device meanwhile, so it is not drained")
    return [f"waiting for #{claim.serial} {claim.holder}" for claim in found.holders]


def _retire(inventory: "Inventory", devices: "list[LabDevice]", as_json: bool) -> int:
    if inventory.retire is None:
        raise InputError(
            f"{inventory.title} does not remember devices, as etcd and a hub do. "
            "To retire a device of a lab file, remove it from the file."
        )
    if not (names := [device.name for device in devices if device.spec.missing]):
        raise InputError(
            f"{listed(device.name for device in devices)}: only a missing device can be retired. "
            "Stop its agent first."
        )
    for name in names:
        inventory.retire(name)
    print(json.dumps({"schema": 1, "retired": names}) if as_json else f"retired {', '.join(names)}")
    return PASSED
