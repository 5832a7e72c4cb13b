"""What is to be surveyed: the compilations of a subject or of a project."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from crossrig.subjects.functions.spec import FUZZ_TARGET, FunctionSpec
from crossrig.subjects.inputs import needs_cxx, sort_inputs
from crossrig.subjects.settings import BuildSettings
from crossrig.toolchain.linking import SUBJECT_FLAGS
from crossrig.toolchain.options import libraries_in


class Unit(NamedTuple):
    """One source, as it is compiled before the flags of the CPU, the run and the variant."""

    source: Path
    flags: tuple[str, ...]
    cxx: bool
    folder: Path
    """Where the compiler runs."""
    copy: str = ""
    """If it is compiled in a copy of the user's files, what their paths have before them there."""

    @property
    def original(self) -> Path:
        return Path(str(self.source).removeprefix(self.copy))


@dataclass(frozen=True)
class Sources:
    units: Mapping[str, tuple[Unit, ...]]
    """By target. One with no entry is taken to compile the first's."""
    headers: tuple[Unit, ...] = ()
    """They are compiled too, unless a source includes them."""
    calls: tuple[str, ...] | None = None
    """The texts that name the functions which the run calls. With None, all code is in use."""
    prebuilt: tuple[tuple[str, str], ...] = ()
    """Each file, and its target."""
    project: Path | None = None
    """The copy of a project, whose build chooses the files for each target."""
    is_whole: bool = True
    """False if only some programs in the project's folder were named, so no other is missing."""
    version: tuple[str, ...] = ()
    """It changes with any of the project's files."""
    linked: tuple[Path, ...] = ()
    """The user's prebuilt files that the linker's flags bring in."""


def call_text(spec: FunctionSpec) -> str:
    return f"{spec.call} {spec.c_reference or ''}"


def sources_of(settings: BuildSettings, target: str) -> Sources | None:
    """None unless the run itself compiles some of the subject. It has done so for `target`."""
    if not settings.subjects or settings.has_python_subject:
        return None
    inputs = sort_inputs(settings.subjects)
    headers = inputs.headers if settings.functions else []
    if not inputs.sources and (inputs.prebuilt or not headers):
        return None

    def unit(path: Path, cxx: bool) -> Unit:
        return Unit(path.absolute(), SUBJECT_FLAGS, cxx, Path.cwd())

    units = tuple(unit(path, needs_cxx([path])) for path in inputs.sources if path.suffix != ".s")
    calls = tuple(map(call_text, settings.functions))
    if any(FUZZ_TARGET in call for call in calls):
        calls = *calls, "LLVMFuzzerInitialize"
    return Sources(
        {target: units},
        tuple(unit(path, needs_cxx([*inputs.sources, *headers])) for path in headers),
        None if inputs.prebuilt else calls,  # Prebuilt code may call anything.
        tuple((str(x.path), x.cpu.target.name) for x in inputs.prebuilt if x.cpu and x.cpu.target),
        linked=tuple(libraries_in(settings.cflags, Path.cwd())),
    )
