"""The `models` suite: users' models, from `--model`.

A model goes to the subject if that exports `run_model_FORMAT` for it, and otherwise to the
reference runtime. Exports are known only once the subject is loaded, so with a subject the choice
is made in each part. ONNX and LiteRT are extras, and are imported only for a model that needs them.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path

from crossrig.calls.device import Library
from crossrig.cases.case import Case
from crossrig.cases.suite import Job, Outcome, Suite, SuiteContext
from crossrig.suites.models import sources
from crossrig.suites.models.bias import judged_again
from crossrig.suites.models.exports import ONNX, TFLITE, keep_exports, run_exports
from crossrig.suites.models.sources import ModelSource


class ModelsSuite(Suite):
    name = "models"
    needs = "--model"
    takes_against = True
    names_ops_late = True
    late_modules = ("crossrig.suites.models.parts",)

    @property
    def exports(self) -> frozenset[str]:
        return frozenset(name for format in (ONNX, TFLITE) for name in run_exports(format))

    def exports_for(self, job: Job) -> frozenset[str]:
        formats = {ONNX, TFLITE, *(source.format for source in sources.find(job.models))}
        return frozenset(n for each in formats for n in (*run_exports(each), *keep_exports(each)))

    def tests_subject(self, job: Job) -> bool:
        return not job.subjects  # For the rest, see `subject_reads`.

    def subject_reads(self, job: Job, path: Path, exports: Set[str]) -> bool:
        from crossrig.suites.models import parts

        return parts.subject_reads(job, _owners(job.models)[path], exports)

    def files(self, job: Job) -> Sequence[Path]:
        return list(_owners(job.models))

    def file_classes(self, job: Job) -> Mapping[Path, str]:
        return {file: source.name for file, source in _owners(job.models).items()}

    def parts(self, job: Job) -> Sequence[str]:
        if not job.models:
            return []
        from crossrig.suites.models import parts

        return parts.names(job)

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        from crossrig.suites.models import parts

        return parts.run(context, part)

    def with_fresh_judge(self, job: Job, case: Case, lib: Library, peer: Library | None) -> Case:
        return judged_again(case, peer)


@functools.lru_cache(maxsize=1)
def _owners(models: tuple[str, ...]) -> dict[Path, ModelSource]:
    return {file: source for source in sources.find(models) for file in source.files}


SUITE = ModelsSuite()
