"""argparse, with errors that say what to type instead."""

import argparse
import re
import sys
from typing import Any, NoReturn

from crossrig.core.text import suggestion


class Parser(argparse.ArgumentParser):
    """argparse loses positionals that follow an option, and a second `--`.

    A command that sets the default `trailing` to the name of its last list gets them there.
    """

    def __init__(self, **keywords: Any) -> None:
        # No abbreviations: a flag added later would break the scripts that use one.
        super().__init__(**keywords, allow_abbrev=False)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        """Leaves nothing over, so that a mistake is shown with its own command's usage."""
        words, literal = list(sys.argv[1:] if args is None else args), []
        trailing = self.get_default("trailing")
        if trailing and "--" in words:
            words, literal = words[: words.index("--")], words[words.index("--") + 1 :]
        found, rest = super().parse_known_args(words, namespace)
        flags = [word.partition("=")[0] for word in rest if word.startswith("-")]
        if flags or (rest and not trailing):
            hint = self._closest(flags[0]) if flags else ""
            # What follows an = may be the secret of a mistyped --env.
            shown = " ".join(re.sub(r"(?s)=.*", "=...", word) for word in rest)
            self.error(f"unrecognized arguments: {shown}{hint and '.'}{hint}")
        if trailing:
            setattr(found, trailing, [*getattr(found, trailing), *rest, *literal])
        return found, []

    def _closest(self, flag: str) -> str:
        return suggestion(flag, (each for each in self._option_string_actions if each[1] == "-"))

    def error(self, message: str) -> NoReturn:
        found = re.fullmatch(r"argument (--[\w-]+): expected one argument", message)
        if found and self._option_string_actions[found[1]].metavar == "FLAGS":
            message += f". Write {found[1]}='FLAGS', with the =, since they start with a dash."
        super().error(message)
