"""`crossrig run`."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.cli import one_program, options
from crossrig.cli.outcome import say
from crossrig.core.errors import DeviceLost, InputError
from crossrig_rpc.agent.arguments import seconds
from crossrig_rpc.patterns import is_glob, matches

if TYPE_CHECKING:
    from crossrig.calls.programs import Outputs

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
    from crossrig.calls import programs
    from crossrig.calls.device import lease_of

    env = dict(map(options.variable, args.env))
    inputs = [pair for text in args.input for pair in programs.local_files(*_input(text))]
    if len(dict(inputs)) < len(inputs):
        raise InputError("two inputs have one name. Tell them apart with --input NAME=FILE.")
    outputs = [text.partition("=")[::2] for text in args.output]
    for name, file in outputs:
        if file and Path(file).is_dir() and not (file.endswith("/") or is_glob(name)):
            raise InputError(f"cannot write {file}: {file} is a folder. To write in it, add a /.")
        _check_writable(Path(file or ("." if is_glob(name) else name)))
    with one_program.leased(args, one_program.target_of(args)) as device:
        try:
            ended = programs.execute(
                lease_of(device),
                args.program,
                args.args,
                env,
                sys.stdin.buffer.read() if args.stdin == "-" else args.stdin,
                dict(inputs),
                dict(outputs),
                args.timeout,
                one_program.show,
            )
        except DeviceLost:
            if lines := device.console():
                say("\n  | ".join([f"console of {device.name}:", *lines]))
            raise
    lacking = False
    for wanted, file in outputs:
        if not _save_output(ended.outputs, wanted, file):
            lacking = True
            say(f"{args.program.name} wrote no {wanted} on {device.name}")
    return one_program.exit_status(ended, args, device) or int(lacking)


def _save_output(outputs: "Outputs", wanted: str, file: str) -> bool:
    """False if nothing of that name came back."""
    # Links come last, so that no file is written through one.
    found = matches(wanted, [*outputs.files, *outputs.empty_folders, *outputs.links])
    for name, below in found.items():
        if not below and file.endswith("/") and name not in outputs.empty_folders:
            below = Path(name).name
        path = Path(file, below) if file else Path(name)
        depth = max(len(Path(below).parts) - 1, 0)
        if any(folder.is_symlink() for folder in path.parents[:depth]):
            say(f"{path} is not saved, as a folder above it is a link here")
        elif name in outputs.files:
            _save(path, outputs.files[name], in_folder=name != wanted)
        elif name in outputs.empty_folders:
            path.mkdir(parents=True, exist_ok=True)
        else:
            _save_link(path, outputs.links[name], depth)
    return bool(found)


def _save_link(path: Path, target: str, depth: int) -> None:
    """`depth` counts the folders between it and the top of its output."""
    place = os.path.normpath(Path(*["folder"] * depth, target))
    if Path(place).is_absolute() or Path(place).parts[:1] == ("..",):
        say(f"the link {path} is left out, as it leads out of the output, to {target}")
    elif path.is_dir() and not path.is_symlink():
        say(f"the link {path} is left out, as a folder has its name here")
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(target)


def _input(text: str) -> tuple[str | None, str]:
    name, equals, file = text.partition("=")
    return (name, file) if equals and not Path(text).exists() else (None, text)


def _save(path: Path, data: bytes, in_folder: bool) -> None:
    if in_folder and path.is_symlink():  # An earlier run brought it back.
        path.unlink()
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
