"""The build that traps unaligned accesses, on which `alignment` runs its cases."""

import dataclasses
from collections.abc import Callable

from crossrig.cases.suite import Job
from crossrig.subjects.inputs import sort_inputs
from crossrig.subjects.settings import has_extension, subject_artifact
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Target

BUILD = "alignment"

# Turning these off leaves the one check. To ask for it by name would make the link look for the
# compiler's own runtime library.
_ONLY_ALIGNMENT = (
    "-fno-sanitize=bool,bounds,builtin,enum,float-cast-overflow,integer-divide-by-zero,"
    "nonnull-attribute,null,object-size,pointer-overflow,return,returns-nonnull-attribute,shift,"
    "signed-integer-overflow,unreachable,vla-bound"
)


def applies(job: Job) -> bool:
    """With --sanitize, every case traps unaligned accesses already."""
    return bool(job.subjects) and not job.sanitize


def is_compiled_here(job: Job) -> bool:
    inputs = sort_inputs(job.subjects)
    return bool(inputs.sources) or any(map(has_extension, inputs.python))


def trapping_job(job: Job) -> Job:
    return dataclasses.replace(job, sanitize=True, cflags=(*job.cflags, _ONLY_ALIGNMENT))


def builds(job: Job, target: Target) -> dict[str, Callable[[], Artifact]]:
    """Other CPUs allow such accesses, and code may fairly rely on that under an #if."""
    if applies(job) and target.strict_alignment and is_compiled_here(job):
        return {BUILD: lambda: subject_artifact(trapping_job(job), target)}
    return {}
