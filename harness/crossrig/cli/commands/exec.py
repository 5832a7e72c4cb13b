"""`crossrig exec`."""

import argparse
import os
import signal
import stat
import sys
from pathlib import Path

from crossrig.cli import one_program, options
from crossrig.cli.outcome import say
from crossrig.core.errors import InputError

HELP = "run a program on a device with its project's files, as CTest's, Cargo's or Go's runner"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    one_program.add_arguments(parser)
    add = parser.add_argument
    add("--folder", action="append", default=[], type=Path,
        help="send this one too, beside the project's")  # fmt: skip
    options.add_flags(add, "exclude", "include")
    add("--stdin", action="store_true", help="send our standard input, even if it is a pipe")
    add("program", type=Path)
    add("args", nargs=argparse.REMAINDER, metavar="ARG")


def run(args: argparse.Namespace) -> int:
    from crossrig.cases.project import Project
    from crossrig.cli import exec_device
    from crossrig.suites.projects import exec_program
    from crossrig.suites.projects.results import about_withheld, text_of

    if (target := one_program.target_of(args)) is None or not os.access(args.program, os.X_OK):
        raise InputError(f"{args.program} is no executable for one of the targets")
    program = args.program.parent.resolve() / args.program.name
    program = program.resolve() if program.is_symlink() else program
    for folder in (each for each in args.folder if not each.is_dir()):
        raise InputError(f"{folder} is not a folder")
    folders = [*exec_program.project_folders(program), *(each.resolve() for each in args.folder)]
    variables = exec_program.callers_variables(exec_device.caller or os.getppid())
    env = exec_program.without_host_libraries(variables, folders)
    env |= dict(map(options.variable, args.env))
    keys = [
        options.only_keys("test", {"exclude", "include"}, folder)
        for folder in filter(exec_program.holds_sources, folders)
    ]
    excluded, included = (
        (*(pattern for table in keys for pattern in table.get(key, ())), *getattr(args, key))
        for key in ("exclude", "include")
    )
    project = Project(
        folder=folders[0], kind="", excluded_files=excluded, included_files=included, env=env
    )
    packed = exec_program.pack(project, folders, program, target)
    for note in packed.notes:
        if any(repr(pattern) in note for pattern in args.exclude):  # A test's output is judged.
            say(note)
    # A pipe that the caller leaves open would never end.
    stdin = sys.stdin.buffer.read() if args.stdin or _is_file(0) else b""
    with exec_device.driven(args, target, Path(packed.driver)) as (device, driver, _):
        argv = [str(program), *args.args]
        ended = exec_program.run(device, driver, project, packed, argv, args.timeout, stdin)
    one_program.show("stdout", ended.stdout)
    one_program.show("stderr", ended.stderr)
    status = one_program.exit_status(ended, args, device)
    if status and (note := about_withheld(packed.withheld, [text_of(ended)], only_if_named=True)):
        say(note)
    if ended.signal and not ended.stopped:
        return -int(getattr(signal, ended.signal, signal.SIGKILL))  # This process dies by it too.
    return status


def _is_file(descriptor: int) -> bool:
    try:
        return stat.S_ISREG(os.fstat(descriptor).st_mode)
    except OSError:
        return False
