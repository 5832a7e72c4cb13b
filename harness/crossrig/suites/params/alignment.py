"""Runs the valid files again on a build that traps unaligned accesses, where the CPU may not."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator

from crossrig.calls.device import Library
from crossrig.cases.case import Case
from crossrig.cases.suite import Outcome, SuiteContext
from crossrig.core.errors import BuildError
from crossrig.subjects.inputs import is_prebuilt
from crossrig.suites.params import saving
from crossrig.suites.params.exchange.pairs import pairs_in
from crossrig.suites.params.exchange.survey import own_cases
from crossrig.suites.params.expectations import Aligned
from crossrig.suites.params.layouts import FORMATS, LAYOUTS, loaders
from crossrig.suites.params.loading import case_id, probe_loader, valid_cases
from crossrig.suites.params.samples import Samples
from crossrig.suites.params.support import FormatProbe
from crossrig.suites.params.trapping import BUILD, is_compiled_here, trapping_job
from crossrig.suites.params.values import value_bytes


def _for_alignment(case: Case) -> Case:
    rebuild = case.rebuild
    return dataclasses.replace(
        case,
        id=case_id("alignment", case.id),
        expect=Aligned(),
        selective=True,
        rebuild=(lambda source: _for_alignment(rebuild(source))) if rebuild else None,
    )


def _valid_cases(context: SuiteContext) -> Iterator[Iterator[Case]]:
    """Those of each export and byte order in turn."""
    probe, order = FormatProbe(context.job, context.lib), context.device.target.byteorder
    job, lib = context.job, context.lib
    for layout in (each for plain in LAYOUTS.values() for each in loaders(plain, job, lib)):
        yield valid_cases(layout, order, Samples(job, probe_loader(probe, layout)))
    for layout in (each for format in FORMATS for each in saving.savers(format, job, lib)):
        yield saving.save_cases(layout, Samples(job, saving.probe_saver(probe, layout)))
    for pair in pairs_in(job, lib):
        if not pair.is_public:
            yield from map(iter, own_cases(pair, lib))


def _run(context: SuiteContext, lib: Library, valid: Iterator[Case]) -> Iterator[Outcome]:
    """A trap that every dtype meets hides all others, and each case would cost a new runner."""
    firsts: dict[str, Case] = {}
    waiting: list[Case] = []
    for case in valid:
        if case.category != "ranks" or firsts.setdefault(case.dtype, case) is not case:
            waiting.append(case)
        if case.category != "ranks":
            break

    def run(cases: Iterable[Case]) -> Iterator[Outcome]:
        outcomes = context.run_cases(map(_for_alignment, cases), lib, trapping_job(context.job))
        return (outcome for outcome in outcomes if outcome.status != "unsupported")

    yield from (outcomes := list(run(firsts.values())))
    widths = {value_bytes(outcome.dtype) for outcome in outcomes}
    if 1 in widths and all(outcome.status == "failed" for outcome in outcomes):
        export = outcomes[0].function
        context.note(f"{export} makes an unaligned access for any dtype, so no other was sought")
    else:
        yield from run(itertools.chain(waiting, valid))


def check_alignment(context: SuiteContext) -> Iterator[Outcome]:
    job = context.job
    if not any(cell.target.strict_alignment for cell in context.cells):
        if context.cell == context.cells[0]:
            context.note(
                "unaligned accesses were not looked for, as this run's CPUs allow most of them. "
                "--device armv7, --device mips or --sanitize does that."
            )
        return
    if not context.device.target.strict_alignment:
        return
    if any(map(is_prebuilt, job.subjects)):
        context.note(
            "prebuilt code cannot be given the alignment check, so in it only an instruction that "
            "this CPU itself refuses at an unaligned address fails"
        )
    if not is_compiled_here(job):
        return
    try:
        lib = context.load(BUILD)
    except BuildError as error:
        reason = str(error).partition("\n")[0]
        context.untested(f"unaligned accesses are not trapped, as that build failed: {reason}")
        return
    with contextlib.closing(lib):
        for cases in _valid_cases(context):
            yield from _run(context, lib, cases)
