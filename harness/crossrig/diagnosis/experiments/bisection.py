"""Finds the file, and then the function, that needs a flag which cures a failure."""

from collections.abc import Callable, Sequence
from pathlib import Path

from crossrig.core.text import listed
from crossrig.diagnosis.experiments import changes
from crossrig.diagnosis.experiments.bench import Bench
from crossrig.diagnosis.experiments.changes import Change
from crossrig.diagnosis.experiments.trials import Attempt, Setup
from crossrig.diagnosis.traces.telling import Statement
from crossrig.diagnosis.traces.trace import Trace, plain_name
from crossrig.toolchain.rewriting.sites import SiteKind, is_users_file


def narrowed(items: Sequence[str], cures: Callable[[list[str]], bool]) -> list[str]:
    """Halves `items`, which together cure the failure, for as long as one half is enough."""
    left = list(items)
    while len(left) > 1:
        halves = left[: len(left) // 2], left[len(left) // 2 :]
        enough = next(filter(cures, halves), None)
        if enough is None:
            break
        left = enough
    return left


def bisect(
    bench: Bench,
    setup: Setup,
    change: Change,
    trace: Trace | None,
    is_wrong: Callable[[Attempt], bool],
) -> Statement | None:
    """`trace` tells which functions run. Without it, only the file is sought."""

    def cures(files: list[str], functions: list[str]) -> bool:
        partial = changes.in_part(change, setup, files, functions)
        text = f"{change.text} for {listed(functions or files, 3)}"
        trial = bench.with_change(setup, partial._replace(text=text))
        return trial is not None and not is_wrong(trial)

    entries = (
        [s for s in trace.sites if s.kind == SiteKind.ENTER and is_users_file(s.file)]
        if trace
        else []
    )
    names = {Path(file).stem: Path(file).name for file in bench.reproducer.sources}
    ran = {Path(site.file).stem for site in entries}
    candidates = sorted(ran if ran and ran <= names.keys() else names)
    files = narrowed(candidates, lambda some: cures(some, []))
    if len(files) < len(names):
        bench.record(f"{change.text} for {listed(names[stem] for stem in files)} alone", True)

    is_settable = changes.toolchain_of(setup).kind == "gcc" or change == changes.UNOPTIMISED
    # A header's functions may be a part of any file.
    entries = [s for s in entries if Path(s.file).stem in files or Path(s.file).stem not in names]
    functions = list(dict.fromkeys(plain_name(site.name) for site in entries))
    if not (functions and change.by_function and is_settable and cures([], functions)):
        return None
    functions = narrowed(functions, lambda some: cures([], some))
    bench.record(f"{change.text} for {listed(functions)} alone", True)
    places = {site[1:3] for site in entries if plain_name(site.name) in functions}
    if len(places) > 1:
        return None
    evidence = f"The failure goes when this function alone is built with {change.text}."
    return Statement(*places.pop(), functions[0], f"{evidence} The line is where it starts.")
