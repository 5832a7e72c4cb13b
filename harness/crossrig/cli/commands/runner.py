"""`crossrig runner`."""

import argparse
import shutil
from pathlib import Path

HELP = "find or copy the runner's sources, for a CMake or Make build"

_SHIPPED = ("include", "runner", "sanitizer", "crossrig.cmake", "crossrig.mk")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--copy", type=Path, metavar="FOLDER", help="for a build machine that has no crossrig"
    )


def run(args: argparse.Namespace) -> int:
    """Prints the folder that has crossrig.cmake and crossrig.mk."""
    from crossrig.toolchain.compiler import C_DIR

    for name in _SHIPPED if args.copy else ():
        if (C_DIR / name).is_dir():
            shutil.copytree(C_DIR / name, args.copy / name, dirs_exist_ok=True)
        else:
            shutil.copyfile(C_DIR / name, args.copy / name)
    print(args.copy or C_DIR)
    return 0
