"""Options that several commands share."""

import argparse
import os
import re

from crossrig_rpc.agent.arguments import seconds


def add_lab(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--lab",
        default=os.environ.get("CROSSRIG_LAB") or None,
        metavar="FILE",
        help="a lab file or etcd:// URL; default: $CROSSRIG_LAB, or else the built-in lab",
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
        type=_wait,
        default=600.0,
        metavar="SECONDS",
        help="how long to wait for a busy device (default: 600)",
    )
    parser.add_argument(
        "--priority", type=_priority, default=0, metavar="N", help="higher goes first in queues"
    )


def compiler_flags(texts: list[str]) -> tuple[str, ...]:
    """The words of each `--cflags`."""
    from crossrig.toolchain.linking import split_flags

    return tuple(flag for text in texts for flag in split_flags(text))


def _wait(text: str) -> float:
    return 0.0 if re.fullmatch(r"0+\.?0*", text) else seconds(text)


def _priority(text: str) -> int:
    if not re.fullmatch("-?[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of up to nine digits")
    return int(text)
