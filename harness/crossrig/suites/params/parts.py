"""Runs one part of the params suite in one cell."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator

from crossrig.cases.case import Case, Survives
from crossrig.cases.stored import lasting
from crossrig.cases.suite import Job, KeptCases, Outcome, SuiteContext
from crossrig.suites.models.exports import onnx_runtime
from crossrig.suites.params import (
    ALIGNMENT,
    EXCHANGE,
    FILE,
    ONNX_WEIGHTS,
    SAVERS,
    alignment,
    checkpoint,
    saving,
    steered_files,
)
from crossrig.suites.params.damage import ODDITIES, damaged_cases, misordered_cases
from crossrig.suites.params.exchange import running
from crossrig.suites.params.layouts import LAYOUTS, format_of, loaders
from crossrig.suites.params.layouts.base import Layout
from crossrig.suites.params.limits import find_excuses
from crossrig.suites.params.loading import case_id, load_case, probe_loader, valid_cases
from crossrig.suites.params.samples import Samples
from crossrig.suites.params.sparse import check_huge_files
from crossrig.suites.params.support import FormatProbe
from crossrig.suites.params.values import QUANTISED


def run(context: SuiteContext, part: str) -> Iterator[Outcome]:
    if part.startswith(FILE):
        file, section = map(int, part.removeprefix(FILE).split("-"))
        if file == section == 0:
            checkpoint.report_left_out(context)
        yield from checkpoint.check_section(context, context.job.params[file], section)
    elif part == ONNX_WEIGHTS:
        if runtime := onnx_runtime(context.lib.exports):
            from crossrig.suites.params import onnx_weights

            yield from onnx_weights.run(context, runtime)
    elif part == ALIGNMENT:
        if context.may_run(ALIGNMENT) and any(map(format_of, context.lib.exports)):
            yield from alignment.check_alignment(context)
    elif part == EXCHANGE:
        yield from running.run(context)
    elif part in SAVERS:
        for layout in saving.savers(SAVERS[part], context.job, context.lib):
            if context.may_run(case_id(layout.name)):
                yield from _run_saver(context, layout)
    else:
        for layout in loaders(LAYOUTS[part], context.job, context.lib):
            if context.may_run(case_id(layout.name)):
                yield from _run_loader(context, layout)


def _lasting(job: Job, key: Hashable, make: Callable[[], Iterable[Case]]) -> Iterable[Case]:
    """Valid files, from an earlier run if one made them. `key` names the layout and support."""
    if job.subjects or job.profile == "long":  # Reading so many would raise the peak of memory.
        return make()
    return lasting(job, ("params", job.dialect, job.steered, key), lambda: list(make()))


def _run_saver(context: SuiteContext, layout: Layout) -> Iterator[Outcome]:
    probe = FormatProbe(context.job, context.lib, context.batch)
    samples = Samples(context.job, saving.probe_saver(probe, layout))
    excuses = find_excuses(probe, layout, samples, saving.save_case)
    key, make = samples.support.key, functools.partial(saving.save_cases, layout, samples)
    return context.run_kept(
        KeptCases((key, excuses), lambda: excuses.attach(_lasting(context.job, key, make)))
    )


def _damaged(context: SuiteContext, layout: Layout, samples: Samples) -> tuple[Case, ...]:
    """They follow from how the loader takes some files. Devices that agree on those share them."""
    job, probes = context.job, [FormatProbe(context.job, context.lib) for _ in range(2)]
    narrow = samples.thorough and context.device.target.pointer_bits == 32
    answers: dict[tuple[bool, bytes], bool] = {}

    def takes(whole: bool, file: bytes) -> bool:
        if (whole, file) not in answers:
            call = layout.export, (layout.argument(file),)
            taken = probes[0].error(*call) is None if whole else probes[1].accepts(*call)
            answers[whole, file] = taken
        return answers[whole, file]

    def make() -> tuple[Case, ...]:
        loads, accepts = functools.partial(takes, True), functools.partial(takes, False)
        return tuple(damaged_cases(layout, job, samples, loads, accepts, narrow))

    key = "damaged", samples.support.key, narrow
    ((cases, first_answers),) = context.batch(key, lambda: [(make(), answers)])
    if not answers:  # Another device made them. This one is asked the same, in two round trips.
        wholes = [file for whole, file in first_answers if whole]
        asked = [Case("", layout.export, (layout.argument(file),), Survives()) for file in wholes]
        for file, error in zip(wholes, probes[0].errors(asked), strict=True):
            answers[True, file] = error is None
        again = [(whole, file) for whole, file in first_answers if not whole]
        calls = [(layout.argument(file),) for _, file in again]
        answers.update(zip(again, probes[1].accepts_each(layout.export, calls), strict=False))
    agrees = all(takes(*asked) == answer for asked, answer in first_answers.items())
    return cases if agrees else make()


def _run_loader(context: SuiteContext, layout: Layout) -> Iterator[Outcome]:
    probe = FormatProbe(context.job, context.lib, context.batch)
    support, order = probe_loader(probe, layout), context.device.target.byteorder
    oddities = case_id(layout.name, ODDITIES)
    samples = Samples(context.job, support)
    excuses = find_excuses(probe, layout, samples, lambda a, b: load_case(a, order, b))
    damaged = _damaged(context, layout, samples)
    valid = functools.partial(valid_cases, layout, order, samples)
    # Damage comes first, so that state left by a refusal spoils the valid files after it.
    if context.job.profile == "long":  # Too many to keep.
        outcomes = context.run_cases(itertools.chain(damaged, excuses.attach(valid())))
    else:
        # Only blocks are expected back in the device's order.
        key = support.key, order if set(layout.kinds).intersection(QUANTISED) else None
        kept = functools.partial(_lasting, context.job, key, valid)
        cases = KeptCases(
            (key, excuses, damaged), lambda: (*damaged, *excuses.attach(context.batch(key, kept)))
        )
        outcomes = context.run_kept(cases)
    of_damage, faulty = {case.id for case in damaged}, False
    for outcome in outcomes:
        faulty |= outcome.status == "failed" and outcome.case not in of_damage
        # Any answer to an oddity is right, so nothing is left untested when one is declined.
        survived = outcome.status == "unsupported" and outcome.case.startswith(oddities)
        yield outcome._replace(status="passed") if survived else outcome
    # These only ask why a valid file was declined, which has been counted already.
    asked = context.run_cases(misordered_cases(layout, samples))
    yield from (outcome for outcome in asked if outcome.status == "failed")
    yield from check_huge_files(context, layout, samples, faulty=faulty)
    yield from steered_files.run(
        context, layout, layout.steered_prefix, support.kinds, faulty=faulty
    )
