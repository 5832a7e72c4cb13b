"""Runs the valid files again on a build that traps unaligned accesses, which qemu lets through."""

import contextlib
import dataclasses
from collections.abc import Iterator

from crossrig.cases.case import Case
from crossrig.cases.suite import Outcome, SuiteContext
from crossrig.core.errors import BuildError
from crossrig.subjects.inputs import sort_inputs
from crossrig.subjects.settings import subject_artifact
from crossrig.suites.params import saving
from crossrig.suites.params.expectations import Aligned
from crossrig.suites.params.layouts import LAYOUTS
from crossrig.suites.params.loading import case_id, survey_loader, valid_cases
from crossrig.suites.params.samples import Samples
from crossrig.suites.params.support import Probe
from crossrig.suites.run import run_cases_on

_STRICT_TARGETS = ("armv7", "mips")
"""Elsewhere the CPU allows such accesses, and code may fairly rely on that under an #if."""

# Turning these off leaves the one check. To ask for it by name would make the link look for the
# compiler's own runtime library.
_ONLY_ALIGNMENT = (
    "-fno-sanitize=bool,bounds,builtin,enum,float-cast-overflow,integer-divide-by-zero,"
    "nonnull-attribute,null,object-size,pointer-overflow,return,returns-nonnull-attribute,shift,"
    "signed-integer-overflow,unreachable,vla-bound"
)


def _for_alignment(case: Case) -> Case:
    rebuild = case.rebuild
    return dataclasses.replace(
        case,
        id=case_id("alignment", case.id),
        expect=Aligned(),
        selective=True,
        rebuild=(lambda source: _for_alignment(rebuild(source))) if rebuild else None,
    )


def _valid_cases(context: SuiteContext) -> Iterator[Case]:
    probe, order = Probe(context.job, context.lib), context.device.target.byteorder
    for layout in LAYOUTS.values():
        if layout.export in probe.exports:
            yield from valid_cases(
                layout, order, Samples(context.job, survey_loader(probe, layout))
            )
    if saving.EXPORT in probe.exports:
        yield from saving.save_cases(Samples(context.job, saving.survey_saver(probe)))


def check_alignment(context: SuiteContext) -> Iterator[Outcome]:
    if context.device.target.name not in _STRICT_TARGETS:
        return
    sources, prebuilt = sort_inputs(context.job.subjects)
    if prebuilt:
        context.note("unaligned accesses are not trapped in prebuilt files")
    if not sources:
        return
    job = dataclasses.replace(
        context.job, sanitize=True, cflags=(*context.job.cflags, _ONLY_ALIGNMENT)
    )
    try:
        artifact = subject_artifact(job, context.device.target)
    except BuildError as error:
        reason = str(error).partition("\n")[0]
        context.note(f"unaligned accesses are not trapped, as the build for that failed: {reason}")
        return
    with contextlib.closing(context.device.load(artifact)) as lib:
        for outcome in run_cases_on(job, lib, map(_for_alignment, _valid_cases(context))):
            if outcome.status != "unsupported":
                yield outcome
