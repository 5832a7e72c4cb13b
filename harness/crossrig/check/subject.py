"""The artifact that a check tests."""

import functools

from crossrig.building.api import build
from crossrig.building.artifact import Artifact
from crossrig.suites.base import Job
from crossrig_devices.targets import Target


@functools.cache
def subject_artifact(job: Job, target: Target) -> Artifact:
    return build(
        job.subjects or None,
        target=target,
        cflags=job.cflags,
        toolchain=job.toolchain,
        link=job.link,
        sanitize=job.sanitize,
    )
