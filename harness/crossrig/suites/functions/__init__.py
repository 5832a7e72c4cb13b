"""The `functions` suite: any C function, from `--function`. Each is one part."""

from collections.abc import Iterator, Sequence

from crossrig.calls.device import Library
from crossrig.cases.case import Case
from crossrig.cases.suite import Job, Outcome, Suite, SuiteContext
from crossrig.core.errors import InputError
from crossrig.reach.steered import SteeredCode


class FunctionsSuite(Suite):
    name = "functions"
    needs = "--function"
    tests_functions = True
    takes_against = compares_devices = True
    late_modules = ("crossrig.suites.functions.running",)

    def exports_for(self, job: Job) -> frozenset[str]:
        return frozenset(spec.name for spec in job.functions)

    def is_asked_for(self, job: Job) -> bool:
        return bool(job.functions)

    def parts(self, job: Job) -> Sequence[str]:
        if not job.functions:
            return []
        from crossrig.suites.functions.references import load_reference
        from crossrig.suites.functions.samples import sample_files

        if not job.subjects:
            raise InputError("--function needs --subject: the sources, or a header and a library")
        for spec in job.functions:
            load_reference(spec)
            sample_files(spec)
        return [spec.name for spec in job.functions]

    def steer(self, job: Job, code: SteeredCode) -> Job:
        from crossrig.suites.functions.steered import steer

        return steer(job, code)

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        from crossrig.suites.functions.running import FunctionRun

        spec = next(each for each in context.job.functions if each.name == part)
        return FunctionRun(context, spec).outcomes()

    def with_fresh_judge(self, job: Job, case: Case, lib: Library, peer: Library | None) -> Case:
        from crossrig.suites.functions.replaying import with_fresh_judge

        return with_fresh_judge(job, case, lib, peer)


SUITE = FunctionsSuite()
