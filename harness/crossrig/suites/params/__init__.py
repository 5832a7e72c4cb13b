"""The params suite: does each device load and save exactly the bits that NumPy has?"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from pathlib import Path

from crossrig.calls.files import PATH_SUFFIX
from crossrig.cases.case import Case, Survives
from crossrig.cases.suite import Job, Outcome, Suite, SuiteContext
from crossrig.params.formats import all_formats
from crossrig.suites.models.exports import ONNX, onnx_runtime, run_exports
from crossrig.suites.params import alignment, checkpoint, saving
from crossrig.suites.params.damage import ODDITIES, damaged_cases, misordered_cases
from crossrig.suites.params.exchange import pairs, running
from crossrig.suites.params.layouts import FORMATS, LAYOUTS, loaders
from crossrig.suites.params.layouts.base import Layout
from crossrig.suites.params.limits import find_excuses
from crossrig.suites.params.loading import case_id, load_case, probe_loader, valid_cases
from crossrig.suites.params.samples import Samples
from crossrig.suites.params.sparse import check_huge_files
from crossrig.suites.params.support import FormatProbe, Support
from crossrig.suites.params.values import QUANTISED
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Target

_EXCHANGE, _ALIGNMENT, _FILE = "exchange", "alignment", "file-"
_SAVERS = {f"{format}-save": format for format in FORMATS}
REFERENCE_PARTS = ("tvm", "safetensors", "gguf-little", "gguf-big", "tvm-save")
"""Those for which the reference runtime has an export."""
_ONNX_WEIGHTS = "onnx-weights"


class ParamsSuite(Suite):
    name = "params"

    @property
    def exports(self) -> frozenset[str]:
        names = [f"{verb}_params_{name}" for verb in ("load", "save") for name in all_formats()]
        return frozenset(name + end for name in names for end in ("", PATH_SUFFIX))

    def exports_for(self, job: Job) -> frozenset[str]:
        return self.exports.union(run_exports(ONNX))

    def exports_among(self, exported: Set[str]) -> frozenset[str]:
        return frozenset(filter(pairs.format_of, exported))

    def needs_other_devices(self, case: str) -> bool:
        return f"-{_EXCHANGE}/" in case

    def files(self, job: Job) -> Sequence[Path]:
        return [path for name in job.params for path in checkpoint.contents(name).paths]

    def builds(self, job: Job, target: Target) -> Mapping[str, Callable[[], Artifact]]:
        return alignment.builds(job, target)

    def parts(self, job: Job) -> Sequence[str]:
        sections = [
            f"{_FILE}{job.params.index(name)}-{section}"
            for name in dict.fromkeys(job.params)
            for section in range(checkpoint.contents(name).sections)
        ]
        own = [*LAYOUTS, *_SAVERS, _ONNX_WEIGHTS] if job.subjects else REFERENCE_PARTS
        return [*sections, *[_ALIGNMENT] * alignment.applies(job), *own, _EXCHANGE]

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        if part.startswith(_FILE):
            file, section = map(int, part.removeprefix(_FILE).split("-"))
            if file == section == 0:
                checkpoint.report_left_out(context)
            yield from checkpoint.check_section(context, context.job.params[file], section)
        elif part == _ONNX_WEIGHTS:
            if runtime := onnx_runtime(context.lib.exports):
                from crossrig.suites.params import onnx_weights

                yield from onnx_weights.run(context, runtime)
        elif part == _ALIGNMENT:
            if context.may_run(_ALIGNMENT) and self.exports_among(frozenset(context.lib.exports)):
                yield from alignment.check_alignment(context)
        elif part == _EXCHANGE:
            yield from running.run(context)
        elif part in _SAVERS:
            for layout in saving.savers(_SAVERS[part], context.job, context.lib):
                if context.may_run(case_id(layout.name)):
                    yield from _run_saver(context, layout)
        else:
            for layout in loaders(LAYOUTS[part], context.job, context.lib):
                if context.may_run(case_id(layout.name)):
                    yield from _run_loader(context, layout)


def _run_saver(context: SuiteContext, layout: Layout) -> Iterator[Outcome]:
    probe = FormatProbe(context.job, context.lib, context.batch)
    samples = Samples(context.job, saving.probe_saver(probe, layout))
    excuses = find_excuses(probe, layout, samples, saving.save_case)
    key = samples.support.key, excuses
    return context.run_cases(
        context.batch(key, lambda: excuses.attach(saving.save_cases(layout, samples)))
    )


def loader_cases(layout: Layout, job: Job) -> Iterator[Case]:
    """The damaged and valid files for a loader that offers everything."""
    samples = Samples(job, Support.full(layout))
    yield from damaged_cases(layout, job, samples, lambda _: True, lambda _: False, narrow=False)
    yield from valid_cases(layout, "little", samples)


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
    cases: Iterator[Case]
    if context.job.profile == "long":  # Too many to keep.
        cases = itertools.chain(damaged, excuses.attach(valid()))
    else:
        # Only blocks are expected back in the device's order.
        key = support.key, order if set(layout.kinds).intersection(QUANTISED) else None
        cases = context.batch(
            (key, excuses, damaged), lambda: (*damaged, *excuses.attach(context.batch(key, valid)))
        )
    of_damage, faulty = {case.id for case in damaged}, False
    for outcome in context.run_cases(cases):
        faulty |= outcome.status == "failed" and outcome.case not in of_damage
        # Any answer to an oddity is right, so nothing is left untested when one is declined.
        survived = outcome.status == "unsupported" and outcome.case.startswith(oddities)
        yield outcome._replace(status="passed") if survived else outcome
    # These only ask why a valid file was declined, which has been counted already.
    asked = context.run_cases(misordered_cases(layout, samples))
    yield from (outcome for outcome in asked if outcome.status == "failed")
    yield from check_huge_files(context, layout, samples, faulty=faulty)


SUITE = ParamsSuite()
