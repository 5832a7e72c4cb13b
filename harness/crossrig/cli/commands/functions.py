"""`crossrig functions`."""

import argparse
from fnmatch import fnmatchcase

from crossrig.cli import options
from crossrig.core.errors import InputError
from crossrig.core.text import printable

HELP = "list the functions in headers or sources, with a first guess at each call"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="headers or sources")
    add("--subject", action="extend", nargs="+", default=[], metavar="FILE", help="the same")
    add("--cflags", action="append", metavar="FLAGS", help="write --cflags='-Iinc -DFAST'")
    add("--target", help="read them as this target does (default: this machine)")
    add("--toolchain", help="gcc, clang, zig, an Android NDK's folder or a compiler's command")
    add("--match", default="*", metavar="GLOB", help="only the functions with such a name")
    parser.set_defaults(trailing="files")


def run(args: argparse.Namespace) -> int:
    """Prints tables for pyproject.toml."""
    from crossrig.subjects.functions.listing import declared_in, guess
    from crossrig.subjects.functions.shim import SubjectFiles
    from crossrig.subjects.inputs import needs_cxx, sort_inputs
    from crossrig.toolchain.linking import SUBJECT_FLAGS
    from crossrig.toolchain.toolchains import find_toolchain
    from crossrig_devices.probe import own_target
    from crossrig_devices.targets import get_target

    names = [*args.files, *args.subject]
    inputs = sort_inputs(names) if names else None
    if not inputs or not (paths := [*inputs.headers, *inputs.sources]):
        raise InputError("name a header or a source, as in: crossrig functions kernels.h")
    if not (target := get_target(args.target) if args.target else own_target()):
        raise InputError("this machine is none of crossrig's targets. Name one with --target.")
    tools = find_toolchain(target, args.toolchain, cxx=needs_cxx(paths))
    flags = (*SUBJECT_FLAGS, *options.compiler_flags(args.cflags or []))
    files = SubjectFiles(inputs.headers, inputs.sources, needs_cxx(paths), tools, flags)
    every = {x.prototype.text: x for unit in files.read() for x in declared_in(unit, paths)}
    found = {text: x for text, x in every.items() if fnmatchcase(x.prototype.name, args.match)}
    declared = list(every.values())
    for text, function in found.items():
        try:
            keys = [f'{key} = "{value}"' for key, value in guess(function, declared).items()]
            table = "\n".join(["[[tool.crossrig.function]]", *keys])
        except ValueError as error:
            table = f"# Left out: {error}."
        print(printable(f"# {text}\n{table}\n"))
    files.raise_any_error()
    if not found:
        raise InputError(f"no function that matches {args.match!r} is declared in those files")
    return 0
