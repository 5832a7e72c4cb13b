"""`crossrig console`."""

import argparse
import contextlib
import sys

from crossrig.cli import options
from crossrig.cli.outcome import PASSED, say
from crossrig.core.errors import InputError
from crossrig.core.text import listed

HELP = "hold a device and type on its console, or print the console's log"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_lab(parser)
    options.add_queueing(parser)
    add = parser.add_argument
    add("selector", metavar="DEVICE")
    add("--log", action="store_true", help="print what it has printed, without holding the device")
    add("--follow", "-f", action="store_true", help="like --log, and go on until Ctrl-C")
    add("--maintenance", action="store_true", help="as an operator, take a device that is drained")


def run(args: argparse.Namespace) -> int:
    from crossrig.lab import console
    from crossrig.lab.api import acquire
    from crossrig.lab.inventory import Inventory

    reads = args.log or args.follow
    if reads and args.maintenance:
        raise InputError("--log and --follow need no lease, so leave out --maintenance")
    with contextlib.closing(Inventory.open(args.lab, args.agent)) as inventory:
        devices = console.with_consoles(inventory.select(args.selector))
        if reads:
            if len(devices) > 1:
                raise InputError(f"name one device: {listed(each.name for each in devices)}")
            console.print_log(devices[0].connect(), args.follow)
            return PASSED
        device, lease = acquire(
            devices, args.queue_timeout, args.priority, maintenance=args.maintenance
        )
        try:
            if sys.stdin.isatty():
                say(f"on the console of {device.name}. Ctrl-] leaves it.")
            console.attach(lease)
        finally:
            lease.release()
    return PASSED
