"""The artifact that a check tests."""

import functools
from collections.abc import Sequence

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from crossrig.cases.suite import Job
from crossrig.core.errors import BuildError
from crossrig.subjects.build import build
from crossrig.subjects.inputs import sort_inputs
from crossrig.toolchain.artifact import Artifact, read_artifact
from crossrig.toolchain.prebuilt import Prebuilt, for_target
from crossrig_devices.targets import Target

_IN_EVERY_RUNNER = b"crossrig runner: "


@functools.cache
def subject_artifact(job: Job, target: Target) -> Artifact:
    """Builds the job's subject, or picks the finished artifact that is for the target."""
    if job.subjects:
        sources, prebuilt = sort_inputs(job.subjects)
        if not sources and all(file.kind == "executable" for file in prebuilt):
            return _finished(for_target(prebuilt, target), target)
    return build(
        job.subjects or None,
        target=target,
        cflags=job.cflags,
        toolchain=job.toolchain,
        link=job.link,
        sanitize=job.sanitize,
    )


def unsanitized_files(job: Job) -> list[str]:
    """The names of the prebuilt files that `sanitize` was asked for, and has no hold on."""
    prebuilt = sort_inputs(job.subjects).prebuilt if job.sanitize and job.subjects else []
    names = (file.path.name for file in prebuilt if not file.holds(b"__ubsan_handle_"))
    return list(dict.fromkeys(names))


def _finished(files: Sequence[Prebuilt], target: Target) -> Artifact:
    file, *others = files
    if others:
        raise BuildError(
            f"{file.path} and {others[0].path} are both finished artifacts for {target}. "
            "Check them one at a time."
        )
    if not file.holds(_IN_EVERY_RUNNER):
        raise BuildError(
            f"{file.path} does not have crossrig's runner in it. `crossrig runner` has what a "
            "CMake or Make build needs to link it, and `crossrig run` runs any other program."
        )
    return read_artifact(file.path, _compiler_of(file))


def _compiler_of(file: Prebuilt) -> str:
    """Compilers sign what they make."""
    try:
        with file.path.open("rb") as opened:
            comment = ELFFile(opened).get_section_by_name(".comment")
            names = comment.data().decode(errors="replace").split("\0") if comment else []
    except ELFError as error:
        raise BuildError(f"{file.path} is damaged: {error}") from None
    return "; ".join(filter(None, names)) or "unknown"
