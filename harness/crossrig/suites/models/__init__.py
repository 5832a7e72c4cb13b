"""The `models` suite: users' ONNX models, from `--model`."""

from collections.abc import Iterator, Sequence

from crossrig.cases.suite import Job, Outcome, SuiteContext


class ModelsSuite:
    """ONNX is an extra, so nothing that needs it is imported until a job has models."""

    name = "models"
    exports = frozenset[str]()

    def parts(self, job: Job) -> Sequence[str]:
        if not job.models:
            return []
        from crossrig.suites.models.finding import plan

        return list(plan(job))

    def size(self, job: Job, part: str) -> int:
        from crossrig.suites.models.finding import plan

        return sum(len(entry.trials) or 1 for entry in plan(job)[part])

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        from crossrig.suites.models.finding import plan
        from crossrig.suites.models.running import run_entries

        return run_entries(context, plan(context.job)[part])


SUITE = ModelsSuite()
