"""The `models` suite: users' ONNX models, from `--model`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from crossrig.cases.suite import Job, Outcome, Suite, SuiteContext


class ModelsSuite(Suite):
    """ONNX is an extra, so nothing that needs it is imported until a job has models."""

    name = "models"
    needs = "--model"

    def tests_subject(self, job: Job) -> bool:
        return not job.subjects  # Models run on the reference runtime.

    def parts(self, job: Job) -> Sequence[str]:
        if not job.models:
            return []
        from crossrig.suites.models.discovery import plan

        return list(plan(job))

    def files(self, job: Job) -> Sequence[Path]:
        if not job.models:
            return []
        from crossrig.suites.models.discovery import plan

        return [entry.path for entries in plan(job).values() for entry in entries]

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        from crossrig.suites.models.discovery import plan
        from crossrig.suites.models.running import run_entries

        return run_entries(context, plan(context.job)[part])


SUITE = ModelsSuite()
