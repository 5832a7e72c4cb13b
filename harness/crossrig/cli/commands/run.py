"""`crossrig run`."""

import argparse
import os
import sys
from pathlib import Path

from crossrig.cli import one_program, options
from crossrig.cli.outcome import say
from crossrig.core.errors import DeviceLost, InputError
from crossrig_rpc.patterns import is_glob, matches

HELP = "run an executable on a device, and exit as it did"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    one_program.add_arguments(parser)
    add = parser.add_argument
    add("--input", action="append", default=[], metavar="[NAME=]FILE",
        help="put a file, a folder or a glob's files in the program's folder")  # fmt: skip
    add("--output", action="append", default=[], metavar="NAME[=FILE]",
        help="bring a file, a folder or a glob's files back from it")  # fmt: skip
    add("--stdin", metavar="FILE", help="the program's standard input; - for ours")
    add("--on-device", action="store_true", help="the program is one of the device's own commands")
    add("program")
    add("args", nargs=argparse.REMAINDER, metavar="ARG")


def run(args: argparse.Namespace) -> int:
    from crossrig.calls import programs
    from crossrig.calls.device import lease_of
    from crossrig.calls.outputs import save_output
    from crossrig.toolchain import cache

    if args.on_device and args.device is None:
        raise InputError("--on-device needs --device, to say whose command it is")
    program = programs.OnDevice(args.program) if args.on_device else Path(args.program)
    args.program = Path(args.program)
    env = dict(map(options.variable, args.env))
    inputs = [pair for text in args.input for pair in programs.local_files(*_input(text))]
    if len(dict(inputs)) < len(inputs):
        raise InputError("two inputs have one name. Tell them apart with --input NAME=FILE.")
    outputs = [text.partition("=")[::2] for text in args.output]
    for name, file in outputs:
        if file and Path(file).is_dir() and not (file.endswith("/") or is_glob(name)):
            raise InputError(f"cannot write {file}: {file} is a folder. To write in it, add a /.")
        _check_writable(Path(file or ("." if is_glob(name) else name)))
    target = None if args.on_device else one_program.target_of(args)
    # In the cache, since the system's temporary folder may be in memory.
    with cache.scratch() as spool:
        with one_program.leased(args, target) as device:
            lease = lease_of(device)
            stdin = sys.stdin.buffer.read() if args.stdin == "-" else args.stdin
            try:
                request = programs.prepare(
                    lease, program, args.args, env, stdin, dict(inputs), dict(outputs), args.timeout
                )
                ended = programs.Running(lease, request).finish(one_program.show, Path(spool))
            except DeviceLost:
                if lines := device.console():
                    say("\n  | ".join([f"console of {device.name}:", *lines]))
                raise
        lacking = False
        for wanted, file in outputs:
            saved = save_output(ended.outputs, wanted, file, say)
            left_out = matches(wanted, ended.outputs.left_out)
            lacking |= bool(left_out) or not saved
            if not saved and not left_out:
                say(f"{args.program.name} wrote no {wanted} on {device.name}")
    return one_program.exit_status(ended, args, device) or int(lacking)


def _input(text: str) -> tuple[str | None, str]:
    name, equals, file = text.partition("=")
    return (name, file) if equals and not Path(text).exists() else (None, text)


def _check_writable(path: Path) -> None:
    """Before the run, since its outputs are gone once the lease ends."""
    there = next(each for each in (path, *path.parents) if each.exists())
    if there != path and not there.is_dir():
        raise InputError(f"cannot write {path}: {there} is no folder")
    if not os.access(there, os.W_OK):
        raise InputError(f"cannot write {path}: {there} is read-only")
