"""`crossrig run`."""

import argparse
import os
import sys
from pathlib import Path

from crossrig.cli import one_program, options
from crossrig.cli.outcome import TIMED_OUT, say
from crossrig.core.errors import DeviceLost, InputError, Timeout
from crossrig_rpc.agent.arguments import seconds
from crossrig_rpc.patterns import is_glob, matches

HELP = "run an executable on a device, and exit as it did"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_lab(parser)
    options.add_one_device(parser, "default: any device of the program's target")
    options.add_queueing(parser)
    add("--env", action="append", default=[], metavar="NAME=VALUE")
    add("--input", action="append", default=[], metavar="[NAME=]FILE",
        help="put a file, a folder or a glob's files in the program's folder")  # fmt: skip
    add("--output", action="append", default=[], metavar="NAME[=FILE]",
        help="bring a file, a folder or a glob's files back from it")  # fmt: skip
    add("--stdin", metavar="FILE", help="the program's standard input; - for ours")
    add("--timeout", type=seconds, default=600.0, metavar="SECONDS", help="default: 600")
    add("program", type=Path)
    add("args", nargs=argparse.REMAINDER, metavar="ARG")


def run(args: argparse.Namespace) -> int:
    from crossrig.calls.programs import local_files

    env = dict(map(options.variable, args.env))
    inputs = [pair for text in args.input for pair in local_files(*_input(text))]
    if len(dict(inputs)) < len(inputs):
        raise InputError("two inputs have one name. Tell them apart with --input NAME=FILE.")
    outputs = [text.partition("=")[::2] for text in args.output]
    for name, file in outputs:
        if file and Path(file).is_dir() and not (file.endswith("/") or is_glob(name)):
            raise InputError(f"cannot write {file}: {file} is a folder. To write in it, add a /.")
        _check_writable(Path(file or ("." if is_glob(name) else name)))
    with one_program.leased(args, one_program.target_of(args)) as device:
        try:
            done = device.run(
                args.program,
                args.args,
                env=env,
                stdin=sys.stdin.buffer.read() if args.stdin == "-" else args.stdin,
                inputs=dict(inputs),
                outputs=dict(outputs),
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
    lacking = False
    for wanted, file in outputs:
        found = matches(wanted, done.files)
        for name, below in found.items():
            below = below or (Path(name).name if file.endswith("/") else "")
            _save(Path(file, below) if file else Path(name), done.files[name])
        if not found:
            lacking = True
            say(f"{args.program.name} wrote no {wanted} on {device.name}")
    if done.signal:
        say(f"{args.program.name} was killed by {done.signal} on {device.name}")
        return 128 - done.returncode
    return done.returncode or int(lacking)


def _input(text: str) -> tuple[str | None, str]:
    name, equals, file = text.partition("=")
    return (name, file) if equals and not Path(text).exists() else (None, text)


def _save(path: Path, data: bytes) -> None:
    if path.is_dir():  # Only now is it known that the output is a file.
        path = path.with_name(f"{path.name}.out")
        say(f"the output is a file, and a folder has its name here. It is saved as {path}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def _check_writable(path: Path) -> None:
    """Before the run, since its outputs are gone once the lease ends."""
    there = next(each for each in (path, *path.parents) if each.exists())
    if there != path and not there.is_dir():
        raise InputError(f"cannot write {path}: {there} is no folder")
    if not os.access(there, os.W_OK):
        raise InputError(f"cannot write {path}: {there} is read-only")


def _show(stream: str, data: bytes) -> None:
    output = (sys.stdout if stream == "stdout" else sys.stderr).buffer
    output.write(data)
    output.flush()
