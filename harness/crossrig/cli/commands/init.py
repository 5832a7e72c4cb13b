"""`crossrig init`."""

import argparse
from pathlib import Path

from crossrig.core.errors import InputError
from crossrig.core.text import printable

_KINDS = "cmake", "meson", "autotools", "make", "pytest", "cargo", "go"
HELP = "write the settings of `crossrig test` for a project, and a CI job"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", type=Path, default=Path(), metavar="FOLDER")
    add("--kind", choices=_KINDS, help="default: what the folder shows")
    add("--ci", choices=["github", "gitlab", "none"], help="default: what the repository uses")
    add("--install", metavar="REQUIREMENT",
        help="how the job's pip gets crossrig; default: the CI variable CROSSRIG")  # fmt: skip


def run(args: argparse.Namespace) -> int:
    from crossrig.suites.projects import init_project

    if not args.folder.is_dir():
        raise InputError(f"{args.folder} is not a folder")
    if args.install is not None and not (args.install.isprintable() and args.install):
        raise InputError("--install takes one line, such as git+https://... or a wheel's path")
    for line in init_project.write(args.folder.resolve(), args.kind, args.ci, args.install):
        print(printable(line))
    return 0
