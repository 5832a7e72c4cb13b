"""Builds graphs into the reference runtime, with the settings of a run."""

from collections.abc import Mapping

from crossrig.cases.suite import SuiteContext
from crossrig.models.graph import Graph
from crossrig.subjects.build import build
from crossrig.toolchain.artifact import Artifact


def build_graphs(context: SuiteContext, graphs: Mapping[str, Graph]) -> Artifact:
    job = context.job
    return build(
        models=graphs,
        target=context.device.target,
        # Flags for a user's own sources may not suit the model runtime.
        cflags=() if job.subjects else job.cflags,
        toolchain=job.toolchain,
        link=job.link,
        sanitize=job.sanitize,
    )
