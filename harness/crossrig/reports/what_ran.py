"""What the reports say of the code that ran and that did not."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from crossrig.check.results import Results
from crossrig.check.unreached import Unreached
from crossrig.core.folders import from_here
from crossrig.core.text import counted
from crossrig.reach.counts import Counts, merged
from crossrig_devices.typed_files import read_source

_LONGEST_CONDITION = 90
_MOST_LINES_SHOWN = 50_000
"""Of source in one HTML report. Files beyond that get only their totals."""


class CountedLine(NamedTuple):
    number: int
    text: str
    ran_on: str
    state: str
    """The class of its row."""


class SourceFile(NamedTuple):
    name: str
    summary: str
    lines: list[CountedLine]


def _share(counts: Counts) -> str:
    ran, total = counts.totals()
    return f"{ran:,} of {counted(total, 'line')}"


def remarks(results: Results, most: int | None) -> list[tuple[str, str]]:
    """Labels and texts."""
    lines = [("note", text) for text in results.left_undone]
    if results.shows_coverage and results.counts:
        each = "; ".join(f"{cell} {_share(counts)}" for cell, counts in results.counts.items())
        lines.append(("coverage", f"{_share(merged(results.counts.values()))} ran: {each}"))
    found = results.reach
    pieces = sorted(found.unreached, key=lambda piece: piece.device is None)
    # A short list has one line for all of a file that one device would reach.
    groups: dict[object, list[Unreached]] = {}
    for piece in pieces:
        alike = piece.file, piece.device, piece.why
        groups.setdefault(piece if most is None or len(pieces) <= most else alike, []).append(piece)
    for piece, *others in list(groups.values())[:most]:
        condition = piece.condition
        if len(condition) > _LONGEST_CONDITION:
            condition = f"{condition[:_LONGEST_CONDITION]}..."
        if others:
            condition += f", and {len(others):,} more in this file"
        remedy = f"try {piece.device}" if piece.device else piece.why
        lines.append(("never ran", f"{from_here(piece.file)}:{piece.line}: {condition} ({remedy})"))
    if most is not None and (more := sum(map(len, list(groups.values())[most:]))):
        lines.append(("never ran", f"{more:,} more, which --html and --json have"))
    if pieces:
        flags = " ".join(f"--device {shlex.quote(name)}" for name in found.selectors)
        within = sum(piece.device is not None for piece in pieces)
        share = f"{within:,} of those {len(pieces):,}"
        if within == len(pieces):
            share = "it" if within == 1 else "them"
        advice = f"to reach {share}, add {flags}"
        lines.append(("advice", advice if flags else "no other built-in device would reach it"))
    return lines


def json_keys(results: Results) -> dict[str, Any]:
    def totals(counts: Counts) -> dict[str, int]:
        return dict(zip(("ran", "lines"), counts.totals(), strict=True))

    coverage = None
    if results.shows_coverage:
        cells = {cell: totals(counts) for cell, counts in results.counts.items()}
        coverage = {**totals(merged(results.counts.values())), "cells": cells}
    return {
        "unreached": [asdict(x) | {"why": x.why or None} for x in results.reach.unreached],
        "left_undone": results.left_undone,
        "coverage": coverage,
    }


def sources(results: Results) -> list[SourceFile]:
    """For the HTML report: each file, with the cells that ran each of its lines."""
    if not results.shows_coverage:
        return []
    whole, files, room = merged(results.counts.values()), [], _MOST_LINES_SHOWN
    never = {(piece.file, piece.line) for piece in results.reach.unreached}
    for file in sorted({*whole.lines, *(name for name, _ in never)}):
        counts = whole.lines.get(file, {})
        try:
            texts = read_source(Path(file)).removesuffix("\n").split("\n")
        except OSError:  # As where shards are merged.
            texts = []
        texts = texts if len(texts) <= room else []
        room -= len(texts)
        by_cell = {cell: each.lines.get(file, {}) for cell, each in results.counts.items()}
        lines = []
        for number, text in enumerate(texts, 1):
            ran_on = [cell for cell, own in by_cell.items() if own.get(number)]
            state = "passed" if ran_on else "failed" if number in counts else ""
            if (file, number) in never:
                state = "not_run"
            where = "every cell" if len(ran_on) == len(by_cell) > 1 else ", ".join(ran_on)
            lines.append(CountedLine(number, text.expandtabs(), where, state))
        files.append(SourceFile(from_here(file), _share(Counts({file: counts})), lines))
    return files
