"""What `run` and `exec` share: the device for a program, and how its end is told."""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from crossrig.cli import options
from crossrig.cli.outcome import FAILED, TIMED_OUT, say
from crossrig.core.errors import InputError
from crossrig_devices.elf import HEADER_BYTES, elf_cpu
from crossrig_devices.targets import Target
from crossrig_devices.user_files import read_start
from crossrig_rpc.agent.arguments import seconds

if TYPE_CHECKING:
    from crossrig.calls.device import Device
    from crossrig.calls.programs import Ended
    from crossrig.lab.inventory import Inventory
    from crossrig.lab.lab_device import LabDevice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_lab(parser)
    options.add_one_device(parser, "default: any device of the program's target")
    options.add_queueing(parser)
    add = parser.add_argument
    add("--env", action="append", default=[], metavar="NAME=VALUE")
    add("--timeout", type=seconds, default=600.0, metavar="SECONDS", help="default: 600")


def target_of(args: argparse.Namespace) -> Target | None:
    """None only if --device chooses."""
    cpu = elf_cpu(read_start(args.program, HEADER_BYTES))
    target = cpu.target if cpu else None
    if args.device is None and target is None:
        what = f"built for {cpu}" if cpu else "not an ELF executable"
        raise InputError(f"{args.program} is {what}, so choose a device with --device")
    return target


def candidates(
    inventory: "Inventory", args: argparse.Namespace, target: Target | None
) -> list["LabDevice"]:
    return _able_to_run(inventory.select(target if args.device is None else args.device), target)


@contextlib.contextmanager
def leased(args: argparse.Namespace, target: Target | None) -> Iterator["Device"]:
    from crossrig.lab.api import lease_any
    from crossrig.lab.inventory import Inventory

    with contextlib.closing(Inventory.open(args.lab, args.agent)) as inventory:
        able = candidates(inventory, args, target)
        with lease_any(able, args.queue_timeout, args.priority) as device:
            yield device


def show(stream: str, data: bytes) -> None:
    output = (sys.stdout if stream == "stdout" else sys.stderr).buffer
    output.write(data)
    output.flush()


def exit_status(ended: "Ended", args: argparse.Namespace, device: "Device") -> int:
    """Says how the program ended, unless it exited by itself. A signal gives 128 + its number."""
    if ended.unstarted:
        raise InputError(f"cannot start {ended.unstarted}, on {device.name}")
    if ended.normally:
        return ended.status
    say(f"{args.program.name} {ended.describe(args.timeout)} on {device.name}")
    if ended.stopped:
        return TIMED_OUT if ended.stopped == "time" else FAILED
    return 128 - ended.returncode


def _able_to_run(devices: list["LabDevice"], target: Target | None) -> list["LabDevice"]:
    """If none is known to be, it gives those whose lease or agent will say what is wrong."""
    from crossrig.core.threads import in_parallel

    if target is None or len(devices) == 1:
        return devices
    if own := [device for device in devices if device.target == target]:
        return own
    in_parallel(lambda device: device.probe_error(), devices)
    able = [
        device
        for device in devices
        if device.description
        and target.name in (device.description.target, *device.description.also_runs)
    ]
    return able or [device for device in devices if not device.description] or devices
