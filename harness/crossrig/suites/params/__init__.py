"""The params suite: does each device load and save exactly the bits that NumPy has?"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from crossrig.cases.suite import Job, Outcome, Suite, SuiteContext
from crossrig.params.formats import all_formats
from crossrig.suites.params import alignment, checkpoint, saving
from crossrig.suites.params.damage import ODDITIES, damaged_cases, misordered_cases
from crossrig.suites.params.layouts import LAYOUTS
from crossrig.suites.params.layouts.base import Layout
from crossrig.suites.params.loading import case_id, probe_loader, valid_cases
from crossrig.suites.params.samples import Samples
from crossrig.suites.params.support import Probe
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Target

_SAVE, _EXCHANGE, _ALIGNMENT, _FILE = "tvm-save", "tvm-exchange", "alignment", "file-"


class ParamsSuite(Suite):
    name = "params"

    @property
    def exports(self) -> frozenset[str]:
        return frozenset({saving.EXPORT, *(f"load_params_{name}" for name in all_formats())})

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
        return [*sections, *[_ALIGNMENT] * alignment.applies(job), *LAYOUTS, _SAVE, _EXCHANGE]

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        if part.startswith(_FILE):
            file, section = map(int, part.removeprefix(_FILE).split("-"))
            yield from checkpoint.check_section(context, context.job.params[file], section)
        elif part == _ALIGNMENT:
            if self.exports.intersection(context.lib.exports):
                yield from alignment.check_alignment(context)
        elif part == _EXCHANGE:
            if saved := saving.saved_by_peers(context):
                loader = probe_loader(Probe(context.job, context.lib), saving.TVM)
                yield from context.run_cases(saving.exchange_cases(saved, loader))
        elif part == _SAVE:
            if saving.EXPORT in context.lib.exports:
                samples = Samples(context.job, saving.probe_saver(Probe(context.job, context.lib)))
                cases = context.batch(samples.support.key, lambda: saving.save_cases(samples))
                yield from context.run_cases(cases)
        elif LAYOUTS[part].export in context.lib.exports:
            yield from _run_loader(context, LAYOUTS[part])


def _run_loader(context: SuiteContext, layout: Layout) -> Iterator[Outcome]:
    probe = Probe(context.job, context.lib)

    def loads(file: bytes) -> bool:
        return probe.error(layout.export, (file,)) is None

    support, order = probe_loader(probe, layout), context.device.target.byteorder
    oddities = case_id(layout.name, ODDITIES)
    samples = Samples(context.job, support)
    make = functools.partial(valid_cases, layout, order, samples)
    valid = make() if context.job.profile == "long" else context.batch((support.key, order), make)
    # Damage comes first, so that state left by a refusal spoils the valid files after it.
    damaged = damaged_cases(layout, context.job, samples, loads)
    for outcome in context.run_cases(itertools.chain(damaged, valid)):
        # Any answer to an oddity is right, so nothing is left untested when one is declined.
        survived = outcome.status == "unsupported" and outcome.case.startswith(oddities)
        yield outcome._replace(status="passed") if survived else outcome
    # These only ask why a valid file was declined, which has been counted already.
    asked = context.run_cases(misordered_cases(layout, samples))
    yield from (outcome for outcome in asked if outcome.status == "failed")


SUITE = ParamsSuite()
