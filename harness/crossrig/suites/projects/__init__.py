"""The tests that a project already has, on each device.

While the run is planned, the project's kind builds it for each target (`building`), into packs of
files (`tree`). A part lays those out on a device (`session`), asks for the tests, and runs its
share of them. The verdict then compares the devices' lists of tests.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from crossrig.cases.suite import Job, Outcome, Status, Suite, SuiteContext
from crossrig.core.errors import BuildError, Error, ToolchainMissing
from crossrig.core.text import listed
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Target

_BUILD = "project"
_STATUSES: dict[str, Status] = {
    "passed": "passed",
    "skipped": "unsupported",
    "no-start": "failed",
}
_CAUSES = {
    "failed": ("test-failed", "a test fails"),
    "crashed": ("test-crashed", "a test crashes"),
    "timed out": ("test-timed-out", "a test does not end", "If it is only slow, raise --timeout."),
    "flaky": ("test-flaky", "a test is flaky: it failed, then passed"),
}


class ProjectTests(Suite):
    name = "tests"
    needs = "a project, which `crossrig test` gives it"
    loads_subject = False
    lists_cases = True

    def parts(self, job: Job) -> Sequence[str]:
        return [str(shard) for shard in range(job.project.shards)] if job.project else []

    def builds(self, job: Job, target: Target) -> Mapping[str, Callable[[], Artifact]]:
        return {_BUILD: functools.partial(_build, job, target)}

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        from crossrig.suites.projects.kinds import KINDS
        from crossrig.suites.projects.session import Session

        job, unstarted, found = context.job, dict[str, list[str]](), False
        assert job.project
        try:
            build = context.artifact(_BUILD)
        except ToolchainMissing:
            raise
        except BuildError as error:  # A gap on this device alone.
            raise Error(str(error)) from None
        session = Session(context.device, build, job.project, job.timeout, int(part), context.keeps)
        with contextlib.closing(session.driver):
            session.lay_out()
            for result in KINDS[job.project.kind].run(session):
                name = session.unmapped(result.name)
                message = session.unmapped(result.message).strip().expandtabs(4)
                # qemu's own line on the signal says nothing more.
                message = re.sub(r"\nqemu: uncaught target signal.*", "", message)
                if result.how == "unstarted":
                    unstarted.setdefault(message, []).append(name)
                    yield Outcome(name, "not_run")
                elif cause := _CAUSES.get(result.how):
                    evidence = {"cause": cause, "mark": result.how}
                    yield Outcome(name, "failed", message, evidence=evidence)
                else:
                    yield Outcome(name, _STATUSES[result.how], message)
                found = True
        for why, names in unstarted.items():
            context.note(f"{listed(names, 3)} did not run: {why}")
        if not found and job.project.shards == 1 and not job.project.filtered:
            context.note(f"no test was found to run. {KINDS[job.project.kind].if_empty}".strip())
        for note in session.notes:
            context.note(note)


def _build(job: Job, target: Target) -> Artifact:
    from crossrig.suites.projects.building import Build
    from crossrig.suites.projects.kinds import KINDS

    assert job.project
    return KINDS[job.project.kind].build(Build(job, job.project, target))


SUITE = ProjectTests()
