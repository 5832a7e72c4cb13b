"""`crossrig run`."""

import argparse
import os
import sys
from pathlib import Path

from crossrig.cli import options
from crossrig.cli.outcome import TIMED_OUT, say
from crossrig.core.errors import InputError, Timeout
from crossrig_devices.elf import HEADER_BYTES, elf_cpu
from crossrig_rpc.agent.arguments import seconds

HELP = "run an executable on a device, and exit as it did"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_lab(parser)
    add("--device", metavar="SELECTOR", help="default: any device of the program's target")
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
    from crossrig.lab.api import Lab

    env = dict(_variable(text) for text in args.env)
    inputs = [_input(text) for text in args.input]
    if len(dict(inputs)) < len(inputs):
        raise InputError("two inputs have one name. Tell them apart with --input NAME=FILE.")
    outputs = {
        name: Path(file or name) for name, _, file in (o.partition("=") for o in args.output)
    }
    for path in outputs.values():
        _check_writable(path)
    selector = args.device or _selector_for(args.program)
    with (
        Lab.open(args.lab, agent=args.agent) as lab,
        lab.lease(selector, timeout=args.queue_timeout, priority=args.priority) as device,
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


def _selector_for(program: Path) -> str:
    try:
        with program.open("rb") as file:
            cpu = elf_cpu(file.read(HEADER_BYTES))
    except OSError as error:
        raise InputError(f"cannot read {program}: {error.strerror}") from None
    if cpu is None or cpu.target is None:
        what = f"built for {cpu}" if cpu else "not an ELF executable"
        raise InputError(f"{program} is {what}, so choose a device with --device")
    return f"target={cpu.target}"


def _show(stream: str, data: bytes) -> None:
    output = (sys.stdout if stream == "stdout" else sys.stderr).buffer
    output.write(data)
    output.flush()
