"""The tests that a project already has, on each device.

While the run is planned, the project's kind builds it for each cell, in a private copy, as if this
machine were the target (`building`). A part lays that out for a device (`places`), runs its share
of the tests (`session`), and weighs each result by what the test started (`evidence`).
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.cases.suite import Job, Outcome, Suite, SuiteContext
from crossrig.reach.sources import Sources
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Target

if TYPE_CHECKING:
    from crossrig.suites.projects.manifest import Manifest


class ProjectTests(Suite):
    name = "tests"
    needs = "a project, which `crossrig test` gives it"
    loads_subject = False
    lists_cases = True

    def parts(self, job: Job) -> Sequence[str]:
        return [str(shard) for shard in range(job.project.shards)] if job.project else []

    def builds(self, job: Job, target: Target) -> Mapping[str, Callable[[], Artifact]]:
        from crossrig.suites.projects import kinds, parts

        return {parts.BUILD: functools.partial(kinds.build, job, target)}

    def compilations(
        self, job: Job, builds: Mapping[str, Mapping[str, Artifact]], *, after_run: bool = False
    ) -> Sources | None:
        from crossrig.suites.projects import reaching

        if not job.project:
            return None
        return reaching.compilations(
            _manifests(job, builds),
            is_whole=not job.project.programs,
            tested_as=job.project if after_run else None,
        )

    def finished_programs(
        self, job: Job, builds: Mapping[str, Mapping[str, Artifact]]
    ) -> Sequence[Path]:
        from crossrig.suites.projects import reaching

        manifests = _manifests(job, builds).values()
        return [path for each in manifests for path in reaching.finished_programs(each)]

    def needs_other_devices(self, case: str) -> bool:
        return case.startswith(("compare::", "then::"))

    def activity(self, job: Job, cell: str, part: str) -> str:
        from crossrig.suites.projects.parts import progress_file

        if job.project and job.project.exchange:
            with contextlib.suppress(FileNotFoundError):
                file = progress_file(job.project.exchange, cell, part)
                return file.read_text(errors="replace").partition("\n")[0]
        return ""

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        from crossrig.suites.projects import kinds, outcomes, parts

        assert context.job.project
        kind, running = kinds.KINDS[context.job.project.kind], parts.Part(context, int(part))
        return outcomes.outcomes(running, kind.run(running), kind.if_empty)


def _manifests(job: Job, builds: Mapping[str, Mapping[str, Artifact]]) -> dict[str, "Manifest"]:
    """By target. Cargo and Go take no flags for C, so theirs are left out."""
    from crossrig.suites.projects.manifest import Manifest
    from crossrig.suites.projects.parts import BUILD

    if not job.project or job.project.kind in ("cargo", "go"):
        return {}
    return {name: Manifest.read(x[BUILD].path) for name, x in builds.items() if BUILD in x}


SUITE = ProjectTests()
