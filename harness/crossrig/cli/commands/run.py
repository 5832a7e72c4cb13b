"""`crossrig run`."""

import argparse
import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.cli import options
from crossrig.cli.outcome import TIMED_OUT, say
from crossrig.core.errors import DeviceLost, InputError, Timeout
from crossrig_devices.elf import HEADER_BYTES, elf_cpu
from crossrig_devices.targets import Target
from crossrig_rpc.agent.arguments import seconds

if TYPE_CHECKING:
    from crossrig.lab.lab_device import LabDevice

HELP = "run an executable on a device, and exit as it did"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_lab(parser)
    options.add_one_device(parser, "default: any device of the program's target")
    options.add_queueing(parser)
    add("--env", action="append", default=[], metavar="NAME=VALUE")
    add("--input", action="append", default=[], metavar="[NAME=]FILE",
        help="put a file in the program's folder")  # fmt: skip
    add("--output", action="append", default=[], metavar="NAME[=FILE]",
        help="bring a file back from it")  # fmt: skip
    add("--stdin", metavar="FILE", help="the program's standard input; - for ours")
    add("--timeout", type=seconds, default=600.0, metavar="SECONDS", help="default: 600")
    add("program", type=Path)
    add("args", nargs=argparse.REMAINDER, metavar="ARG")


def run(args: argparse.Namespace) -> int:
    from crossrig.lab.api import lease_any
    from crossrig.lab.inventory import Inventory

    env = dict(_variable(text) for text in args.env)
    inputs = [_input(text) for text in args.input]
    if len(dict(inputs)) < len(inputs):
        raise InputError("two inputs have one name. Tell them apart with --input NAME=FILE.")
    outputs = {
        name: Path(file or name) for name, _, file in (o.partition("=") for o in args.output)
    }
    for path in outputs.values():
        _check_writable(path)
    cpu = elf_cpu(_header(args.program))
    target = cpu.target if cpu else None
    if args.device is None and target is None:
        what = f"built for {cpu}" if cpu else "not an ELF executable"
        raise InputError(f"{args.program} is {what}, so choose a device with --device")
    with (
        contextlib.closing(Inventory.open(args.lab, args.agent)) as inventory,
        lease_any(
            _able_to_run(inventory.select(target if args.device is None else args.device), target),
            args.queue_timeout,
            args.priority,
        ) as device,
    ):
        try:
            done = device.run(
                args.program,
                args.args,
                env=env,
                stdin=sys.stdin.buffer.read() if args.stdin == "-" else args.stdin,
                inputs=dict(inputs),
                outputs=outputs,
                timeout=args.timeout,
                on_output=_show,
            )
        except Timeout as error:
            say(error)
            return TIMED_OUT
        except DeviceLost:
            if lines := device.console():
                say("\n  | ".join([f"console of {device.name}:", *lines]))
            raise
    for name, path in outputs.items():
        if name in done.files:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(done.files[name])
        else:
            say(f"{args.program.name} wrote no {name} on {device.name}")
    if done.signal:
        say(f"{args.program.name} was killed by {done.signal} on {device.name}")
        return 128 - done.returncode
    return done.returncode or int(len(done.files) < len(outputs))


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--env takes NAME=VALUE, not {text!r}")
    return name, value


def _input(text: str) -> tuple[str, Path]:
    name, equals, file = text.partition("=")
    return (
        (name, Path(file)) if equals and not Path(text).exists() else (Path(text).name, Path(text))
    )


def _check_writable(path: Path) -> None:
    """Before the run, since its outputs are gone once the lease ends."""
    there = next(each for each in (path, *path.parents) if each.exists())
    if there.is_dir() == (there == path):
        raise InputError(f"cannot write {path}: {there} is {'a' if there == path else 'no'} folder")
    if not os.access(there, os.W_OK):
        raise InputError(f"cannot write {path}: {there} is read-only")


def _header(program: Path) -> bytes:
    try:
        with program.open("rb") as file:
            return file.read(HEADER_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {program}: {error.strerror}") from None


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


def _show(stream: str, data: bytes) -> None:
    output = (sys.stdout if stream == "stdout" else sys.stderr).buffer
    output.write(data)
    output.flush()
