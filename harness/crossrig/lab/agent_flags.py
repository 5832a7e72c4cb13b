"""Extra flags for an agent that crossrig starts, checked before any device is touched."""

import argparse
import shlex
from collections.abc import Mapping, Sequence
from typing import NoReturn

from crossrig.core.errors import InputError
from crossrig_rpc.agent.arguments import add_arguments


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def agent_flags(written: str | Sequence[str], reserved: Mapping[str, str]) -> list[str]:
    """Text is split as a shell would. `reserved` maps a flag to what to use in its place."""
    try:
        flags = shlex.split(written) if isinstance(written, str) else list(written)
    except ValueError as error:
        raise InputError(str(error)) from None
    for flag in (each.partition("=")[0] for each in flags if each.startswith("--")):
        if flag in reserved:
            raise InputError(f"in place of {flag}, use {reserved[flag]}")
        if " " in flag:
            raise InputError(f"{flag!r} should be separate items: {flag.split()}")
    parser = _Parser(add_help=False, allow_abbrev=False)
    add_arguments(parser)
    parser.parse_args(["--token-file=token", *flags])
    return flags
