"""What a setting is, and how its flag, its key and its value follow from its declaration.

`schema` declares the settings. A value comes from the flag, else from pyproject.toml, else from
the default. It ends up as an attribute of the parsed arguments, under the setting's key.
"""

import argparse
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from crossrig.core.kinds import BOOLEAN, ValueKind, list_of
from crossrig.core.text import says_yes
from crossrig_devices.typed_files import Table

HIDDEN = "***"


@dataclass(frozen=True)
class Setting:
    key: str
    """The flag is the same with dashes."""
    kind: ValueKind
    """Of one value, also where there may be many."""
    metavar: str
    help: str
    _: KW_ONLY
    only: str = ""
    """The command that has it, if `check` and `test` do not both."""
    default: Any = None
    short: str = ""
    many: bool = False
    """True if the flag may be repeated, and the key takes a list."""
    adds: bool = False
    """True if the flag's values follow the key's list. Otherwise they replace it."""
    secret: bool = False
    """True if its values are NAME=VALUE, and no report or log may show the VALUE."""
    is_input: bool = False
    """True if it names files that the run reads, so that no report may overwrite them."""
    key_kind: ValueKind | None = None
    """What the key takes, if that does not follow from `kind` and `many`."""
    in_file: Callable[[Any, Path], Any] | None = None
    """Takes the key's checked value and the file's folder, and gives what the flag would."""
    field: str = ""
    """The field of `Job` or `Project` that gets the value, if that is not named as the key is."""
    variable: str = ""
    """An environment variable that stands in for the flag."""
    once: str = ""
    """If the flag must not be given twice, what to do instead."""
    nargs: str | None = None
    """As in argparse. With "?", the flag alone means true, and --no-FLAG false."""
    has_flag: bool = True
    has_key: bool = True
    shared: bool = False
    """True if `test` too takes the key from [tool.crossrig], and not from its own table."""
    see: str = ""
    """The page of the manual that explains it, from the folder docs."""

    @property
    def flag(self) -> str:
        return f"--{self.key.replace('_', '-')}"

    @property
    def description(self) -> str:
        if self.default is None:
            return self.help
        default = f"{self.default:g}" if isinstance(self.default, float) else self.default
        return f"{self.help} (default: {default})"

    def add_flag(self, add_argument: Callable[..., object], with_default: bool = True) -> None:
        """Without the default, the value is None unless the flag or its variable is given."""
        default: Any = os.environ.get(self.variable) or None
        if self.kind is BOOLEAN and default:
            default = says_yes(default)
        if with_default and default is None:
            default = [] if self.many else self.default
        options: dict[str, Any] = {"default": default, "help": self.description.replace("%", "%%")}
        if self.kind is BOOLEAN:
            options["action"] = argparse.BooleanOptionalAction if self.has_key else "store_true"
        else:
            options |= {"type": self._from_word, "nargs": self.nargs}
            options["metavar"] = self.metavar or "|".join(self.kind.choices)
        if self.many:
            options["action"] = "extend" if self.nargs else "append"
        if self.once:
            options |= {"action": Once, "const": self.once}
        if self.nargs == "?":
            options["const"] = True
        add_argument(*filter(None, [self.short, self.flag]), **options)
        if self.nargs == "?":
            add_argument(f"--no-{self.flag[2:]}", action="store_false", dest=self.key, default=None)

    def _from_word(self, word: str) -> Any:
        if self.secret and "=" not in word:
            # Refused before any report is written: the next word may be the value.
            raise argparse.ArgumentTypeError(f"takes {self.metavar}, but one lacks its =")
        is_text = self.kind.from_word not in (int, float) and not self.kind.choices
        try:
            value = self.kind.from_word(word)
            return value if is_text else self.kind(value)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{word!r} is not {self.kind.wanted}") from None

    def read(self, table: Table, folder: Path) -> Any:
        """The key's value, as the flag would give it. Paths start from `folder`."""
        kind = self.key_kind or (list_of(self.kind) if self.many else self.kind)

        def convert(written: Any) -> Any:
            try:
                value = kind(written)
            except ValueError:
                if self.secret:
                    raise ValueError(f"should be {self.metavar}, or a list of such") from None
                raise
            return self.in_file(value, folder) if self.in_file else value

        return table.get(self.key, convert)


class Once(argparse.Action):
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


def overridden(settings: Iterable[Setting], args: argparse.Namespace) -> frozenset[str]:
    """The keys of pyproject.toml that give way to a flag."""
    return frozenset(
        setting.key
        for setting in settings
        if getattr(args, setting.key, None) not in (None, []) and not setting.adds
    )


def settle(settings: Iterable[Setting], args: argparse.Namespace, keys: Mapping[str, Any]) -> None:
    """Completes `args` with the keys that no flag overrides, and then with the defaults."""
    for setting in settings:
        typed = getattr(args, setting.key, None)
        if setting.many:
            value = [*keys.get(setting.key, ()), *(typed or ())]
        else:
            value = keys.get(setting.key, setting.default) if typed is None else typed
        setattr(args, setting.key, value)
    args.from_settings = set(keys)


def fields_of(record: type, args: argparse.Namespace) -> dict[str, Any]:
    """The values that a dataclass such as `Job` has fields for. Lists become tuples."""
    names = {field.name for field in dataclasses.fields(record)}
    values = {}
    for setting in args.settings:
        name, value = setting.field or setting.key, getattr(args, setting.key)
        if name in names and value is not None:
            values[name] = tuple(value) if setting.many else value
    return values


def secret_names(args: argparse.Namespace) -> list[str]:
    secrets = [setting for setting in args.settings if setting.secret]
    return [pair.partition("=")[0] for setting in secrets for pair in getattr(args, setting.key)]


def _without_value(pair: str) -> str:
    """A word with no `=` may be a value whose name was forgotten."""
    name, equals, _ = pair.partition("=")
    return f"{name}={HIDDEN}" if equals else HIDDEN


def without_secrets(settings: Iterable[Setting], words: Sequence[str]) -> list[str]:
    """A command line that reports may show."""
    flags = {setting.flag for setting in settings if setting.secret}
    shown = []
    for before, word in zip(["", *words], words, strict=False):
        flag, _, pair = word.partition("=")
        if before in flags:
            shown.append(_without_value(word))
        elif flag in flags and pair:
            shown.append(f"{flag}={_without_value(pair)}")
        else:
            shown.append(word)
    return shown
