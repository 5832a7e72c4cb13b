"""What `run` and `exec` share: the device for a program, and how its end is told."""

import argparse
import contextlib
import os
import sys
import threading
from collections.abc import Hashable, Iterator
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

_FOR_LABS = "CROSSRIG_", "QEMU_", "SSH_", "ADB_", "ANDROID_", "LG_", "XDG_", "PATH", "HOME"
"""How the names start of the variables that an open lab depends on."""
_open_labs: "dict[Hashable, Inventory] | None" = None
_caller: int | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_lab(parser)
    options.add_one_device(parser, "default: any device of the program's target")
    options.add_queueing(parser)
    add = parser.add_argument
    add("--env", action="append", default=[], metavar="NAME=VALUE")
    add("--timeout", type=seconds, default=600.0, metavar="SECONDS", help="default: 600")


def keep_labs_open() -> None:
    """For a process that serves one command after another: see `exec_server`."""
    global _open_labs
    _open_labs = {}


def set_callers_id(process: int) -> None:
    global _caller
    _caller = process


def callers_id() -> int:
    """The process that started the command."""
    return os.getppid() if _caller is None else _caller


def target_of(args: argparse.Namespace) -> Target | None:
    """None only if --device chooses."""
    cpu = elf_cpu(read_start(args.program, HEADER_BYTES))
    target = cpu.target if cpu else None
    if args.device is None and target is None:
        what = f"built for {cpu}" if cpu else "not an ELF executable"
        raise InputError(f"{args.program} is {what}, so choose a device with --device")
    return target


@contextlib.contextmanager
def leased(args: argparse.Namespace, target: Target | None) -> Iterator["Device"]:
    from crossrig.lab.api import lease_any

    with _lab(args) as inventory:
        chosen = inventory.select(target if args.device is None else args.device)
        with contextlib.ExitStack() as held:
            able = _able_to_run(chosen, target)
            yield held.enter_context(lease_any(able, args.queue_timeout, args.priority))
            if _open_labs is not None:  # The caller need not wait for the device's clean-up.
                threading.Thread(target=held.pop_all().close, daemon=True).start()


@contextlib.contextmanager
def _lab(args: argparse.Namespace) -> Iterator["Inventory"]:
    from crossrig.lab.inventory import Inventory
    from crossrig.toolchain.cache import signature

    if _open_labs is None:
        with contextlib.closing(Inventory.open(args.lab, args.agent)) as inventory:
            yield inventory
        return
    variables = frozenset(each for each in os.environ.items() if each[0].startswith(_FOR_LABS))
    key = args.lab, args.lab and signature(args.lab), args.agent, variables
    if key not in _open_labs:
        while _open_labs:
            _open_labs.popitem()[1].close()
        _open_labs[key] = Inventory.open(args.lab, args.agent)
    yield _open_labs[key]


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
    from crossrig.lab.inventory import in_parallel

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
