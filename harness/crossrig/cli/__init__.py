"""The `crossrig` command. Each module in `commands` is a subcommand."""

import importlib
import io
import os
import pkgutil
import sys
from collections.abc import Sequence

from crossrig.cli import commands
from crossrig.cli.outcome import BROKEN_PIPE, INTERRUPTED, say, status_after
from crossrig.cli.parser import Parser
from crossrig.core.errors import Error
from crossrig.core.version import VERSION
from crossrig_devices.host import explaining_imports, require_linux

_NEED_NO_DEVICE = ("params", "certificates", "--version", "--help", "-h")


def make_parser() -> Parser:
    parser = Parser(
        prog="crossrig",
        description="Check that code and weights give the same answers on every CPU.",
        epilog="Exit status: 0 passed, 1 failed, 2 bad usage or input, 3 incomplete.",
    )
    parser.add_argument("--version", action="version", version=f"crossrig {VERSION}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        subparser = subparsers.add_parser(found.name, help=module.HELP, description=module.HELP)
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        words = list(sys.argv[1:] if argv is None else argv)
        if not words or words[0] not in _NEED_NO_DEVICE:
            require_linux()
        with explaining_imports():
            parser = make_parser()
        args = parser.parse_args(words)
        args.command_line = words
        status: int = args.run_command(args)
        sys.stdout.flush()
    except BrokenPipeError:  # As in `crossrig ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (Error, OSError) as error:
        say(error)
        return status_after(error)
    except KeyboardInterrupt:
        say("interrupted")
        return INTERRUPTED
    return status
