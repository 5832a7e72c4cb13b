"""The params suite: does each device load and save exactly the bits that NumPy has?"""

from collections.abc import Callable, Iterator, Sequence

from crossrig.cases.case import Case
from crossrig.cases.suite import Job, Outcome, SuiteContext
from crossrig.suites.params import alignment, checkpoint, saving
from crossrig.suites.params.damage import ODDITIES, damaged_cases, misordered_cases
from crossrig.suites.params.layouts import LAYOUTS
from crossrig.suites.params.layouts.base import Layout
from crossrig.suites.params.loading import case_id, survey_loader, valid_cases
from crossrig.suites.params.samples import Samples
from crossrig.suites.params.support import Probe, Support
from crossrig.suites.run import run_cases
from crossrig_devices.targets import ByteOrder

_SAVE, _EXCHANGE, _ALIGNMENT, _FILE = "tvm-save", "tvm-exchange", "alignment", "file-"


def loader_cases(
    layout: Layout, job: Job, support: Support, order: ByteOrder, loads: Callable[[bytes], bool]
) -> Iterator[Case]:
    """Damage comes first, so that state left by a refusal spoils the valid files after it."""
    samples = Samples(job, support)
    yield from damaged_cases(layout, job, samples, loads)
    yield from valid_cases(layout, order, samples)


class ParamsSuite:
    name = "params"
    exports = frozenset({saving.EXPORT, *(layout.export for layout in LAYOUTS.values())})

    def parts(self, job: Job) -> Sequence[str]:
        # With --sanitize, every case traps unaligned accesses already.
        trapped = [_ALIGNMENT] if job.subjects and not job.sanitize else []
        return [*_files(job), *trapped, *LAYOUTS, _SAVE, _EXCHANGE]

    def size(self, job: Job, part: str) -> int:
        if layout := LAYOUTS.get(part):
            cases = loader_cases(layout, job, Support.full(layout.kinds), "little", lambda _: True)
            return sum(1 for _ in cases)
        if part.startswith(_FILE):
            return _files(job).get(part, 0)
        if part == _ALIGNMENT:
            return 0  # as on most targets
        if part == _SAVE:
            return sum(1 for _ in Samples(job, Support.full(saving.TVM.kinds)))
        return len(saving.TVM.kinds)  # from one peer: the job does not say how many there are

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        if part.startswith(_FILE):
            file, section = map(int, part.removeprefix(_FILE).split("-"))
            yield from checkpoint.check_section(context, context.job.params[file], section)
        elif part == _ALIGNMENT:
            if self.exports.intersection(context.lib.exports):
                yield from alignment.check_alignment(context)
        elif part == _EXCHANGE:
            if saved := saving.saved_by_peers(context):
                loader = survey_loader(Probe(context.job, context.lib), saving.TVM)
                yield from run_cases(context, saving.exchange_cases(saved, loader))
        elif part == _SAVE:
            if saving.EXPORT in context.lib.exports:
                samples = Samples(context.job, saving.survey_saver(Probe(context.job, context.lib)))
                yield from run_cases(context, saving.save_cases(samples))
        elif LAYOUTS[part].export in context.lib.exports:
            yield from _run_loader(context, LAYOUTS[part])


def _files(job: Job) -> dict[str, int]:
    """The parts that check the user's files, and how many tensors each has."""
    return {
        f"{_FILE}{job.params.index(path)}-{section}": count
        for path in dict.fromkeys(job.params)
        for section, count in enumerate(checkpoint.count_tensors(path))
    }


def _run_loader(context: SuiteContext, layout: Layout) -> Iterator[Outcome]:
    probe = Probe(context.job, context.lib)

    def loads(file: bytes) -> bool:
        return probe.error(layout.export, (file,)) is None

    support, order = survey_loader(probe, layout), context.device.target.byteorder
    oddities = case_id(layout.name, ODDITIES)
    for outcome in run_cases(context, loader_cases(layout, context.job, support, order, loads)):
        # Any answer to an oddity is right, so nothing is left untested when one is declined.
        survived = outcome.status == "unsupported" and outcome.case.startswith(oddities)
        yield outcome._replace(status="passed") if survived else outcome
    # These only ask why a valid file was declined, which has been counted already.
    asked = run_cases(context, misordered_cases(layout, Samples(context.job, support)))
    yield from (outcome for outcome in asked if outcome.status == "failed")


SUITE = ParamsSuite()
