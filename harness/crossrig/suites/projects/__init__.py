"""The tests that a project already has, on each device.

While the run is planned, the project's kind builds it for each cell, in a private copy, as if this
machine were the target (`building`). A part lays that out for a device (`places`), runs its share
of the tests (`session`), and weighs each result by what the test started (`evidence`).
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from crossrig.cases.suite import Job, Outcome, Suite, SuiteContext
from crossrig.reach.sources import Sources
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Target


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
        self, job: Job, builds: Mapping[str, Mapping[str, Artifact]]
    ) -> Sources | None:
        from crossrig.suites.projects import parts, reaching
        from crossrig.suites.projects.manifest import Manifest

        if not job.project or job.project.kind in ("cargo", "go"):  # They take no flags for C.
            return None
        built = {name: each[parts.BUILD] for name, each in builds.items() if parts.BUILD in each}
        manifests = {name: Manifest.read(each.path) for name, each in built.items()}
        return reaching.compilations(manifests, is_whole=not job.project.programs)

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


SUITE = ProjectTests()
