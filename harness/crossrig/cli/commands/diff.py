"""`crossrig diff`."""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.cli.outcome import FAILED, PASSED
from crossrig.core.text import counted, listed, printable

if TYPE_CHECKING:
    from crossrig.check.saved_report import SavedFailure

HELP = "say what newly fails, or is no longer tested, between two JSON reports"

_LINES = 40
"""Of each kind."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD.json")
    parser.add_argument("new", type=Path, metavar="NEW.json")


def run(args: argparse.Namespace) -> int:
    from crossrig.check.diff import diff
    from crossrig.check.saved_report import read_report

    found = diff(read_report(args.old), read_report(args.new))
    gone = "fixed or not tested" if found.untested else "no longer fails"
    for label, lines in (
        ("NEWLY FAILS", list(_grouped(found.newly_failing))),
        ("NO LONGER TESTED", found.untested),
        (gone, list(_grouped(found.no_longer_failing))),
    ):
        if len(lines) > _LINES:
            lines = [*lines[:_LINES], f"... and {len(lines) - _LINES:,} more"]
        for line in lines:
            print(f"{label}: {printable(line[:1000], keep='')}")
    worse = bool(found.newly_failing or found.untested)
    print(
        f"{'WORSE' if worse else 'NO WORSE'}: {counted(len(found.newly_failing), 'new failure')}, "
        f"{found.still_failing:,} as before, {len(found.no_longer_failing):,} gone"
        + (", and less is tested" if found.untested else "")
    )
    return FAILED if worse else PASSED


def _grouped(failures: Iterable["SavedFailure"]) -> Iterator[str]:
    groups: dict[tuple[str, str, bool], list[SavedFailure]] = {}
    for each in failures:
        groups.setdefault((each.suite, each.cause, each.known), []).append(each)
    for (suite, cause, known), members in groups.items():
        devices, first = listed(dict.fromkeys(each.device for each in members)), members[0]
        what = ", ".join(filter(None, [counted(len(members), "case"), cause, "known" * known]))
        message = first.message.partition("\n")[0][:200]
        yield f"{suite} on {devices} ({what}), such as {first.case}: {message}"
