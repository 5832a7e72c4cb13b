"""`crossrig devices`."""

import argparse
import contextlib
import json
import sys
import time
from typing import TYPE_CHECKING

from crossrig.cli import options
from crossrig.cli.outcome import INCOMPLETE, PASSED, say
from crossrig.core.errors import DeviceUnavailable, InputError
from crossrig_rpc.agent.arguments import count, seconds

if TYPE_CHECKING:
    from crossrig.lab.lab_device import LabDevice

HELP = "show each device's state, holder and queue; or revoke, drain or restore one"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(trailing="selectors")
    add = parser.add_argument
    add("action", nargs="?", choices=["revoke", "drain", "restore"],
        help="end the leases; grant no new ones; or end a drain or a quarantine")  # fmt: skip
    add("selectors", nargs="*", metavar="SELECTOR", help="the devices to act on")
    options.add_lab(parser)
    options.add_devices(parser)
    add("--json", action="store_true", help="print JSON; with --watch, a line at each refresh")
    add("--watch", type=seconds, nargs="?", const=1.0, metavar="SECONDS", help="keep refreshing")
    add("--reason", default="", help="shown to holders and waiters")
    add("--lease", type=count, default=0, metavar="N", help="revoke only this holder or waiter")


def run(args: argparse.Namespace) -> int:
    from crossrig.lab import device_status
    from crossrig.lab.inventory import Inventory

    selectors = [*args.device, *args.selectors]
    if args.action and not selectors:
        raise InputError(f"say which devices to {args.action}: crossrig devices {args.action} NAME")
    with contextlib.closing(Inventory.open(args.lab, args.agent)) as inventory:
        done = not args.action or _operate(inventory.choose(selectors), args)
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

    if args.lease and (args.action != "revoke" or len(devices) > 1):
        raise InputError("--lease goes with revoke, and a selector that matches one device")
    for device in devices:
        if device.spec.private:
            raise InputError(
                f"each run starts its own agent for {device.name}, so there is nothing shared to "
                f"{args.action}. Run `crossrig agent` for it, and give its address in a lab file."
            )
    done = True
    for device in devices:
        try:
            action = getattr(OperateRequest, args.action.upper())
            device.connect().operate(action, args.reason, args.lease)
        except DeviceUnavailable as error:
            say(error)
            done = False
    return done
