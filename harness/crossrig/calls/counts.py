"""Asks the runner of an instrumented build for its counts: see c/coverage/counts.c."""

from crossrig.calls.device import Library

EXPORT = "crossrig.counts"


def take_counts(lib: Library) -> list[str]:
    """Those of its runners that died, and of the living one. Empty text for any that are lost."""
    runner = lib.raw.runner
    if EXPORT not in runner.exports:
        return []
    lost = [""] * (runner.generation > len(runner.counts_of_crashes))
    return [*runner.counts_of_crashes, *lost, bytes(lib.call(EXPORT)).decode()]
