"""Holds a subject that starts threads to a search for races, under ThreadSanitizer.

The search ends in one of three ways. A race fails the run. A clean search adds its passes. In any
other case, races have not been ruled out, which is a gap: the sanitizer could not be built or
started, it could not see all of the code, or it reports a race in code that orders its threads in
a way that it cannot follow.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from crossrig.calls.crashes import ON_A_VOLATILE, RACE_REPORT, STOPPED_BY_SANITIZER, WITH_LIBOMP
from crossrig.calls.device import Library
from crossrig.cases.cell import Cell
from crossrig.cases.suite import Job, Outcome
from crossrig.check.tally import DeviceTally
from crossrig.core.errors import Crashed, Timeout
from crossrig.core.text import listed
from crossrig.reach.sites import Threads
from crossrig.reach.sources import call_text
from crossrig.subjects.inputs import sort_inputs
from crossrig.toolchain.artifact import Artifact

_CANNOT_START = re.compile(r"FATAL: ThreadSanitizer.*|ThreadSanitizer: CHECK failed")
_DIED = re.compile(r"crashed with|did not return within|was killed|exited with")
_PLACE = re.compile(r"ThreadSanitizer.*?([^\s/(]+:\d+)")
_STARTS_THREADS = b"pthread_create", b"thrd_create", b"GOMP_parallel", b"_M_start_thread"


def file_starts_threads(path: Path) -> bool:
    """By the names of the symbols in compiled code."""
    content = path.read_bytes()
    return any(name in content for name in _STARTS_THREADS)


def links_threads(job: Job, artifacts: Sequence[Artifact]) -> bool:
    """Whether the subject's builds start threads, if only in a library or in a system's header."""
    prebuilt = sort_inputs(job.subjects).prebuilt if job.subjects else []
    if any(file.kind == "shared" and file_starts_threads(file.path) for file in prebuilt):
        return True
    # Android's C library brings pthread_create into every program.
    telling = [each for each in artifacts if "Android" not in each.compiler]
    return bool(telling) and all(file_starts_threads(each.path) for each in telling)


def other_threads_ran(lib: Library) -> bool:
    """Since the runner was last asked. One that dies of it has been stopped in such a thread."""
    try:
        return bool(lib.call("crossrig.other_threads")[0])
    except (Crashed, Timeout):
        return True


def left_serial(job: Job, threads: Threads, tallies: Sequence[DeviceTally]) -> str:
    """What should have started threads in the cell that has these tallies, and never did."""
    if job.project:
        seen = {told.get("threads") for tally in tallies for told in tally.details.values()}
        is_serial = "not started" in seen and "ran" not in seen
        return "no test ran a second thread" if is_serial else ""
    if not threads.are_started or not any(x.counts for x in tallies):
        return ""
    threaded = {function for x in tallies if x.ran_threads for function, _, _ in x.counts}
    called = {function for x in tallies for function, _, _ in x.counts}
    names = (spec.name for spec in job.functions if call_text(spec) in threads.started_by)
    if serial := [name for name in names if name in called - threaded]:
        return f"no case of {listed(serial)} ran a second thread. Larger `sizes` may"
    return "" if threaded or threads.started_by else "no case ran a second thread"


def weighed(
    outcomes: Iterable[Outcome], cell: Cell, threads: Threads, unchecked: Callable[[str], None]
) -> Iterator[Outcome]:
    """The outcomes of the added cell that count. `unchecked` is told why any others do not."""
    given_up, reasons = [], []
    for outcome in outcomes:
        if outcome.status == "not_run":
            given_up.append(outcome)
        elif outcome.status != "failed":
            yield outcome
        elif why := _inconclusive(outcome, cell, threads):
            reasons.append(why)
        elif _is_race(outcome) or not cell.only_finds_races:
            yield outcome
        elif not outcome.function:  # A user's test, which may have stopped before any thread began.
            reasons.append(f"{outcome.case} fails otherwise under ThreadSanitizer")
    if given_up and cell.only_finds_races:
        reasons.append(f"{given_up[0].case} did not run under ThreadSanitizer")
    if reasons:
        unchecked(reasons[0])
    else:
        yield from given_up


def _is_race(outcome: Outcome) -> bool:
    return STOPPED_BY_SANITIZER in outcome.message or RACE_REPORT in outcome.message


def _inconclusive(failure: Outcome, cell: Cell, threads: Threads) -> str:
    """Why the failure shows neither a fault, nor that its case is free of races."""
    message = failure.message
    if said := _CANNOT_START.search(message):
        return f"ThreadSanitizer cannot run here ({said[0]})"
    if _is_race(failure):
        unfollowed, place = threads.unfollowed, _PLACE.search(message)
        if WITH_LIBOMP in message:
            unfollowed = "LLVM's OpenMP library, as it can GCC's"
        elif ON_A_VOLATILE in message and threads.has_fences:
            unfollowed = "every use of fences with volatile objects"
        elif place and place[1] in threads.copy_outs:
            unfollowed = "`lastprivate` after a loop of no turns"
        where = f" at {place[1]}" if place else ""
        return unfollowed and f"ThreadSanitizer reports one{where}, but cannot follow {unfollowed}"
    mark = (failure.evidence or {}).get("mark")
    died = mark in ("crashed", "timed out") if mark else _DIED.search(message)
    if cell.only_finds_races and died:
        return f"{failure.case} did not finish under ThreadSanitizer"
    return ""
