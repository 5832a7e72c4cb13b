"""The `crossrig` command. Each module in `commands` is a subcommand."""

import argparse
import gc
import importlib
import io
import os
import pkgutil
import sys
from collections.abc import Sequence

from crossrig.cli import commands, overview, startup
from crossrig.cli.outcome import BROKEN_PIPE, INCOMPLETE, INTERRUPTED, say, status_after
from crossrig.cli.parser import Parser
from crossrig.core.errors import Error, describe_error
from crossrig.core.version import VERSION
from crossrig_devices import fetched_tools
from crossrig_devices.host import explaining_imports, require_linux

_START_AGENTS = ("run", "exec", "replay")
_NEED_NO_DEVICE = ("params", "certificates", "--version", "--help", "-h")


def make_parser(command: str = "") -> Parser:
    """If `command` names one, the parser knows no other, which spares their imports."""
    alone = command in overview.EXAMPLES
    names = [command] if alone else [each.name for each in pkgutil.iter_modules(commands.__path__)]
    modules = {name: importlib.import_module(f"{commands.__name__}.{name}") for name in names}
    helps = {name: module.HELP for name, module in modules.items()}
    listing = "" if alone else overview.listing(helps)
    parser = Parser(
        prog="crossrig",
        usage="crossrig [--version] COMMAND [--help] ...",
        description=f"Check that code and weights give the same answers on every CPU.\n\n{listing}",
        epilog="Exit status: 0 passed, 1 failed, 2 bad usage or input, 3 incomplete.",
        formatter_class=overview.KeepsIndentedText,
    )
    parser.add_argument("--version", action="version", version=f"crossrig {VERSION}")
    subparsers = parser.add_subparsers(
        prog="crossrig", required=True, metavar="COMMAND", help=argparse.SUPPRESS
    )
    for name, module in modules.items():
        subparser = subparsers.add_parser(
            name,
            description=module.HELP,
            epilog=f"example:\n  {overview.EXAMPLES[name]}",
            formatter_class=overview.KeepsIndentedText,
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """With no `argv`, this process is the command's own, and ends when this returns."""
    startup.begin(owns_process=argv is None)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        words = list(sys.argv[1:] if argv is None else argv)
        if not words or words[0] not in _NEED_NO_DEVICE:
            require_linux()
            fetched_tools.add_to_path()
        with explaining_imports():
            parser = make_parser(words[0] if words else "")
        args = parser.parse_args(words)
        args.command_line = words
        if words[0] in _START_AGENTS:
            with explaining_imports():
                startup.prepare_for_devices()
        try:
            status: int = args.run_command(args)
        except Error as error:
            if on_error := getattr(args, "on_error", None):
                on_error(error)
            raise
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
    except Exception as error:  # Python would exit with 1, as a failed test does.
        say(f"crossrig itself failed, and this says nothing of your code: {describe_error(error)}")
        return INCOMPLETE
    if argv is None:
        gc.freeze()  # Or the interpreter's exit would search every object for garbage, twice.
    return status
