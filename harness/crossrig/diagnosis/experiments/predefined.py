"""Finds an #if that asks for the CPU by a macro which only the other compiler defines.

Clang defines `__BIG_ENDIAN__` for s390x, and GCC does not. So the traced build passes, and that
would seem to point at GCC. Defining the macro for GCC shows that the #if is the fault.
"""

from typing import NamedTuple

from crossrig.core.text import listed
from crossrig.diagnosis import causes
from crossrig.diagnosis.experiments import changes
from crossrig.diagnosis.experiments.changes import Change
from crossrig.diagnosis.experiments.trials import Attempt, Setup
from crossrig.diagnosis.traces.telling import Statement
from crossrig.diagnosis.traces.trace import Trace, plain_name
from crossrig.reach.preprocessing import predefined
from crossrig.subjects.variants import Variant
from crossrig.toolchain.rewriting.sites import SiteKind


class MissingMacros(NamedTuple):
    change: Change
    """It defines them."""
    tests: list[Statement]
    """The lines that ask for them. If some are in functions that ran, it has only those."""


def missing_macros(wrong: Setup, traced: Attempt) -> MissingMacros | None:
    own, trace = changes.toolchain_of(wrong), traced.trace
    if trace is None or own.kind != "gcc" or not (notes := _noted_tests(trace)):
        return None
    of_clang, of_gcc = predefined(changes.clang_for(wrong), ()), predefined(own, ())
    names = sorted({name for name, _ in notes} & of_clang.keys() - of_gcc.keys())
    if not names:
        return None
    places = {place: name for name, place in notes if name in names}
    flags = tuple(f"-D{name}={of_clang[name].strip()}" for name in names)
    change = Change(listed(flags), Variant("experiment", cflags=flags), causes.MISSING_MACRO)
    tests = [
        Statement(
            *place,
            _function_at(trace, *place),
            f"This asks for `{name}`. Clang defines that for {wrong.target}, and GCC does not. "
            f"With it, {wrong.name} passes.",
        )
        for place, name in places.items()
    ]
    return MissingMacros(change, [test for test in tests if test.function] or tests)


def _noted_tests(trace: Trace) -> list[tuple[str, tuple[str, int]]]:
    """Each macro that the traced files ask for, with the place."""
    entries = (site for site in trace.sites if site.kind == SiteKind.ENTER)
    notes = sorted({note for site in entries for note in site.notes if note.startswith("#if ")})
    places = ((note.split()[1], trace.place_in(note)) for note in notes)
    return [(name, place) for name, place in places if place]


def _function_at(trace: Trace, file: str, line: int) -> str:
    """Empty outside the functions that ran."""
    for site, first in zip(trace.sites, trace.first_sites, strict=True):
        entry = trace.sites[first]
        if entry.file == site.file == file and entry.line <= line <= site.line:
            return plain_name(entry.name)
    return ""
