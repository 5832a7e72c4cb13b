"""Options that several commands share."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from crossrig.core.errors import InputError
from crossrig_rpc.agent.arguments import seconds_or_zero


class _Once(argparse.Action):
    """argparse would keep the last value, and drop the others without a word. `const` is advice."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        first = vars(namespace).setdefault(f"_first_{self.dest}", values)
        if first != values:
            parser.error(f"{option_string} is given as both {first!r} and {values!r}. {self.const}")
        setattr(namespace, self.dest, values)


_ONE_DEVICE = "This command uses one device: run it once for each, or write 'A or B' for either."


def add_one_device(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument(
        "--device", action=_Once, const=_ONE_DEVICE, type=_one_device, metavar="SELECTOR", help=help
    )


def _one_device(text: str) -> str:
    from crossrig.lab.selectors import alternatives

    if "," in text and len(alternatives(text)) > 1:
        raise argparse.ArgumentTypeError(f"{text!r} is a list. {_ONE_DEVICE}")
    return text


def add_lab(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--lab",
        action=_Once,
        const="A run has one lab: put the devices in one file, or run once for each.",
        default=os.environ.get("CROSSRIG_LAB") or None,
        metavar="FILE",
        help="a lab file, or an etcd:// or hub:// URL; default: $CROSSRIG_LAB, or the built-in lab",
    )
    parser.add_argument("--agent", choices=["host", "device"], help="where the lab's agents run")


def add_devices(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        action="append",
        default=[],
        metavar="SELECTOR",
        help="a name, target, pool or tag, or several joined by and, or, not; may be repeated",
    )


def add_queueing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--queue-timeout",
        type=seconds_or_zero,
        default=600.0,
        metavar="SECONDS",
        help="how long to wait for a busy device (default: 600)",
    )
    parser.add_argument(
        "--priority", type=_priority, default=0, metavar="N", help="higher goes first in queues"
    )


def add_reports(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("reports")
    add = group.add_argument
    add("--json", type=Path, metavar="FILE")
    add("--junit", type=Path, metavar="FILE")
    add("--html", type=Path, metavar="FILE", help="one self-contained page")
    add("--markdown", type=Path, metavar="FILE", help="a summary, as for $GITHUB_STEP_SUMMARY")
    add("--cases", type=Path, metavar="FILE", help="every case and its status, as JSON lines")
    add("--send", nargs="?", const=True, metavar="HUB",
        help="send the results and reports to a hub; default: the one that is the lab")  # fmt: skip
    add("--no-send", action="store_false", dest="send", default=None)
    return group


def add_plugins(add: Callable[..., object]) -> None:
    add("--plugin", action="append", metavar="MODULE", help="a plugin: a module or a .py file")


def load_plugins(named: Sequence[str] | None, from_project: bool = True) -> tuple[str, ...]:
    """Loads those named, and the project's conftest.py. Gives all that are not built in."""
    from crossrig.check.settings import find_settings
    from crossrig.core import plugins

    names = [str(Path(name).absolute()) if name.endswith(".py") else name for name in named or ()]
    if from_project:
        settings = find_settings()
        for folder in (Path.cwd(), *([settings.parent] if settings else [])):
            names += plugins.conftest_with_hooks(folder)
    plugins.load(names)
    return plugins.loaded()


def plugins_in_settings() -> list[str]:
    """For a command that takes no other key of [tool.crossrig]."""
    from crossrig.check.settings import KEYS, find_settings, read_settings

    path = find_settings()
    return list(read_settings(path, frozenset(KEYS) - {"plugin"}).get("plugin", ()) if path else ())


def flags_by_key(parser: argparse.ArgumentParser) -> dict[str, tuple[list[str], object]]:
    """The spellings and the default of each flag, for `given_keys`."""
    return {action.dest: ([*action.option_strings], action.default) for action in parser._actions}


def given_keys(args: argparse.Namespace, keys: Sequence[str]) -> frozenset[str]:
    """Those whose flags were typed, even with the default as their value, or set by a variable."""
    typed = {word.partition("=")[0] for word in args.command_line}
    return frozenset(
        key
        for key in keys
        if typed.intersection(args.flags[key][0])
        or getattr(args, key) != args.flags[key][1]
        or (key == "lab" and args.lab)
    )


def set_qemu_cpu(value: str) -> None:
    """For the emulators that start from now on."""
    if not value.isprintable():
        raise InputError(f"QEMU_CPU cannot be {value!r:.60}")
    if value:
        os.environ["QEMU_CPU"] = value
    else:
        os.environ.pop("QEMU_CPU", None)


def variable(text: str) -> tuple[str, str]:
    """The two sides of an `--env`."""
    name, equals, value = text.partition("=")
    if not (equals and name):
        raise InputError(f"--env takes NAME=VALUE, not {text!r}")
    return name, value


def compiler_flags(texts: list[str]) -> tuple[str, ...]:
    """The words of each `--cflags`."""
    from crossrig.toolchain.linking import split_flags

    return tuple(flag for text in texts for flag in split_flags(text))


def _priority(text: str) -> int:
    if not re.fullmatch("-?[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of up to nine digits")
    return int(text)
