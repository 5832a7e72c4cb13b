"""Options that several commands share."""

import argparse
import os
from collections.abc import Callable, Sequence, Set
from pathlib import Path
from typing import Any

from crossrig.cli.schema import settings_of
from crossrig.cli.settings import Once
from crossrig.core.errors import InputError

_ONE_DEVICE = "This command uses one device: run it once for each, or write 'A or B' for either."


def add_one_device(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument(
        "--device", action=Once, const=_ONE_DEVICE, type=_one_device, metavar="SELECTOR", help=help
    )


def _one_device(text: str) -> str:
    from crossrig.lab.selectors import alternatives

    if "," in text and len(alternatives(text)) > 1:
        raise argparse.ArgumentTypeError(f"{text!r} is a list. {_ONE_DEVICE}")
    return text


def add_flags(add_argument: Callable[..., object], *keys: str) -> None:
    """Gives another command some flags of `check` or `test`, with their defaults."""
    settings = {setting.key: setting for setting in (*settings_of("test"), *settings_of("check"))}
    for key in keys:
        settings[key].add_flag(add_argument)


def add_lab(parser: argparse.ArgumentParser) -> None:
    add_flags(parser.add_argument, "lab", "agent")


def add_devices(parser: argparse.ArgumentParser) -> None:
    add_flags(parser.add_argument, "device")


def add_queueing(parser: argparse.ArgumentParser) -> None:
    add_flags(parser.add_argument, "queue_timeout", "priority")


def add_plugins(add_argument: Callable[..., object]) -> None:
    add_flags(add_argument, "plugin")


def load_plugins(named: Sequence[str] | None, from_project: bool = True) -> tuple[str, ...]:
    """Loads those named, and the project's conftest.py. Gives all that are not built in."""
    from crossrig.cli.project_file import find_settings
    from crossrig.core import plugins

    names = [str(Path(name).absolute()) if name.endswith(".py") else name for name in named or ()]
    if from_project:
        settings = find_settings()
        for folder in (Path.cwd(), *([settings.parent] if settings else [])):
            names += plugins.conftest_with_hooks(folder)
    plugins.load(names)
    return plugins.loaded()


def only_keys(command: str, keys: Set[str], folder: Path | None = None) -> dict[str, Any]:
    """A few of that command's settings from the nearest pyproject.toml, for another command."""
    from crossrig.cli.project_file import find_settings, read_settings

    path = find_settings(folder)
    others = frozenset(setting.key for setting in settings_of(command)) - keys
    return read_settings(path, others, command) if path else {}


def set_qemu_cpu(value: str) -> None:
    """For the emulators that start from now on."""
    if not value.isprintable():
        raise InputError(f"QEMU_CPU cannot be {value!r:.60}")
    if value:
        os.environ["QEMU_CPU"] = value
    else:
        os.environ.pop("QEMU_CPU", None)


def project_folder(args: argparse.Namespace) -> Path:
    """It also parts `args.folder` from the `args.args` after --, which argparse mixes up."""
    words: list[str] = args.command_line
    passed_on = words[words.index("--") + 1 :] if "--" in words else []
    stray = args.args[: len(args.args) - len(passed_on)]
    if stray and not args.folder:  # argparse gives up on it at the first flag.
        args.folder = Path(stray.pop(0))
    if stray:
        raise InputError(f"there is one FOLDER. To pass {stray[0]!r} on, put -- before it.")
    args.args = passed_on
    folder: Path = args.folder or Path()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the project's, and the rest after --.")
    return folder.resolve()


def variable(text: str) -> tuple[str, str]:
    """The two sides of an `--env`."""
    name, equals, value = text.partition("=")
    if not (equals and name):
        raise InputError("--env takes NAME=VALUE, but one lacks its name or its =")
    return name, value


def compiler_flags(texts: list[str]) -> tuple[str, ...]:
    """The words of each `--cflags`."""
    from crossrig.toolchain.linking import split_flags

    return tuple(flag for text in texts for flag in split_flags(text))
