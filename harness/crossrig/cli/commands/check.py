"""`crossrig check`."""

import argparse
import contextlib
import re
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.cli import options
from crossrig.errors import InputError
from crossrig_rpc.agent.arguments import count, seconds

if TYPE_CHECKING:
    from crossrig.suites.base import Job

HELP = "run the suites on a lab's devices"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_lab(parser)
    options.add_devices(parser)
    options.add_queueing(parser)
    add = parser.add_argument
    add("--allow-missing", action="store_true",
        help="skip a device or compiler that is missing, instead of ending incomplete")  # fmt: skip
    add("-n", "--jobs", type=count, metavar="N", help="workers on this machine")
    add("--tx", action="append", default=[], metavar="SPEC",
        help="add an xdist worker, such as ssh=HOST or socket=HOST:PORT")  # fmt: skip

    add = parser.add_argument_group("what to test").add_argument
    add("--suite", action="append", default=[], metavar="NAME", help="default: all that apply")
    add("--subject", action="append", default=[], metavar="FILE",
        help="your code; default: crossrig's reference runtime")  # fmt: skip
    add("--cflags", action="append", default=[], metavar="FLAGS", help="write --cflags='-O3 -Iinc'")
    add("--toolchain", help="gcc, clang, zig, an Android NDK's folder or a compiler's command")
    add("--link", choices=["static", "dynamic"], default="static")
    add("--sanitize", action="store_true", help="trap undefined behaviour")
    add(
        "--require",
        action="append",
        default=[],
        metavar="EXPORT",
        help="fail if it is not exported",
    )
    add("--model", action="append", default=[], metavar="PATH", help="an ONNX file or test folder")
    add("--params", action="append", default=[], metavar="FILE", help="a checkpoint to load")
    add("--seed", type=_seed, default=0, metavar="N")
    add("--profile", choices=["default", "long"], default="default")
    add(
        "--timeout",
        type=seconds,
        default=10.0,
        metavar="SECONDS",
        help="for one case (default: 10)",
    )

    add = parser.add_argument_group("reports").add_argument
    add("--json", type=Path, metavar="FILE")
    add("--junit", type=Path, metavar="FILE")


def run(args: argparse.Namespace) -> int:
    from crossrig.check.engine import Check, Request
    from crossrig.lab.roster import Roster
    from crossrig.pytest_support.coordinator import Terms
    from crossrig.reports import json_report, junit, terminal

    reports = {
        path: writer for path, writer in ((args.json, json_report), (args.junit, junit)) if path
    }
    for path in reports:
        _clear(path)
    terms = Terms(tuple(args.device), args.queue_timeout, args.priority)
    request = Request(_job(args), terms, args.suite, args.allow_missing, args.jobs, args.tx)
    with contextlib.closing(Roster.open(args.lab, args.agent)) as roster:
        results = Check(request, roster).run()
    for path, writer in reports.items():
        path.write_text(writer.render(results), encoding="utf-8")
    print(terminal.render(results))
    if results.interrupted:
        raise KeyboardInterrupt
    if results.bad_input and not results.failures:
        return 2
    return {"pass": 0, "fail": 1, "incomplete": 3}[results.verdict]


def _job(args: argparse.Namespace) -> "Job":
    from crossrig.building.api import split_flags
    from crossrig.suites.base import Job

    def paths(names: list[str]) -> tuple[str, ...]:
        return tuple(str(Path(name).absolute()) for name in names)

    return Job(
        seed=args.seed,
        profile=args.profile,
        subjects=paths(args.subject),
        cflags=tuple(flag for text in args.cflags for flag in split_flags(text)),
        toolchain=args.toolchain,
        link=args.link,
        sanitize=args.sanitize,
        models=paths(args.model),
        params=paths(args.params),
        require=tuple(args.require),
        timeout=args.timeout,
    )


def _seed(text: str) -> int:
    if not re.fullmatch("[0-9]{1,20}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def _clear(path: Path) -> None:
    """Finds a bad path before the run, and leaves no earlier verdict there if this run dies."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
