"""How a run's subject is built."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from crossrig.core.errors import BuildError, InputError
from crossrig.subjects.build import build, build_subject
from crossrig.subjects.cpu_flags import joined
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.subjects.inputs import sort_inputs
from crossrig.subjects.variants import Variant
from crossrig.toolchain import compiler
from crossrig.toolchain.artifact import Artifact, read_artifact
from crossrig.toolchain.linking import Link
from crossrig.toolchain.options import CXX_SUFFIXES
from crossrig.toolchain.prebuilt import Prebuilt, for_target
from crossrig.tvm import signatures
from crossrig.tvm.named import kernel_files
from crossrig_devices.targets import Cpu, Target

if TYPE_CHECKING:
    from crossrig.models.building import Model

_IN_EVERY_RUNNER = b"crossrig runner: "


@dataclass(frozen=True, kw_only=True)
class BuildSettings:
    subjects: tuple[str, ...] = ()
    """Empty for the reference runtime."""
    cflags: tuple[str, ...] = ()
    toolchain: str | None = None
    link: Link = "static"
    sanitize: bool = False
    build_for_cpu: bool = False
    """Whether a device that is a named model of CPU gets a build for that model's features."""
    functions: tuple[FunctionSpec, ...] = ()
    """The plain functions that the build has a shim for."""
    packages: tuple[str, ...] = ()
    """The requirements of a Python subject."""
    variants: tuple[Variant, ...] = ()
    """The builds that are tested beside the baseline."""
    variant: str = ""
    """The name of the variant that `for_cell` has applied. Empty for the baseline."""
    cpu_flags: tuple[str, ...] = ()
    variant_flags: tuple[str, ...] = ()
    """What `for_cell` has put before and after the run's own in `cflags`."""

    def for_cell(self, variant: Variant, cpu: Cpu | None) -> Self:
        """The settings of one cell. `cpu` is its devices' model, if they have a named one.

        The CPU's flags come first, then the user's, and then the variant's. The later ones win.
        """
        cpu_flags = cpu.flags if cpu and self.builds_for_cpu(variant) else ()
        return replace(
            self,
            cflags=(*joined(cpu_flags, self.cflags), *variant.cflags),
            toolchain=variant.toolchain or self.toolchain,
            link=variant.link or self.link,
            sanitize=self.sanitize if variant.sanitize is None else variant.sanitize,
            build_for_cpu=False,
            variant=variant.name,
            cpu_flags=(*cpu_flags, *self.cpu_flags),
            variant_flags=(*self.variant_flags, *variant.cflags),
        )

    def with_run_flags(self, cflags: Sequence[str]) -> Self:
        """The same cell's settings, had the run been given these flags."""
        return replace(self, cflags=(*joined(self.cpu_flags, cflags), *self.variant_flags))

    @property
    def has_python_subject(self) -> bool:
        return any(name.endswith(".py") for name in self.subjects)

    def builds_for_cpu(self, variant: Variant) -> bool:
        return self.build_for_cpu if variant.build_for_cpu is None else variant.build_for_cpu


def subject_artifact(settings: BuildSettings, target: Target) -> Artifact:
    """Builds the subject, or picks the finished artifact that is for the target."""
    if settings.subjects:
        inputs = sort_inputs(settings.subjects)
        prebuilt = inputs.prebuilt
        if (
            not inputs.sources
            and not inputs.tvm
            and {file.kind for file in prebuilt} == {"executable"}
        ):
            if settings.functions:
                raise InputError("--function needs sources or a library, not a finished artifact")
            return _finished(for_target(prebuilt, target), target)
    return build_subject(
        settings.subjects or None,
        target=target,
        cflags=settings.cflags,
        toolchain=settings.toolchain,
        link=settings.link,
        sanitize=settings.sanitize,
        functions=settings.functions,
        packages=settings.packages,
    )


def runtime_with_models(
    settings: BuildSettings, models: "Mapping[str, Model]", target: Target
) -> Artifact:
    """The reference runtime, with these models built in."""
    return build(
        models=models,
        target=target,
        # Flags for a user's own sources may not suit the model runtime.
        cflags=() if settings.subjects else settings.cflags,
        toolchain=settings.toolchain,
        link=settings.link,
        sanitize=settings.sanitize,
    )


def has_tvm_kernels(settings: BuildSettings) -> bool:
    if not settings.subjects:
        return False
    inputs = sort_inputs(settings.subjects)
    finished = (file for file in inputs.prebuilt if file.kind == "executable")
    return bool(
        inputs.tvm
        or kernel_files(inputs.prebuilt, inputs.sources)
        or any(file.holds(re.escape(signatures.BUILT_IN.encode())) for file in finished)
    )


def check_builds_differ(settings: BuildSettings, cpus: Sequence[Cpu | None]) -> None:
    """Refuses a flag that would change no build. `cpus` are what the baseline is built for."""
    if settings.build_for_cpu and not any(cpus):
        raise InputError(
            "--build-for-cpu needs a device that is a named CPU. Add --device TARGET@all, or give "
            "a device in the lab file its cpu."
        )
    flags = [f"--variant {variant.name}" for variant in settings.variants]
    if settings.build_for_cpu:
        flags.append("--build-for-cpu")
    prebuilt = prebuilt_files(settings) if flags else []
    if prebuilt and not sort_inputs(settings.subjects).sources:
        raise InputError(
            f"{flags[0]} needs sources, but {prebuilt[0]} is built already. Leave the flag out."
        )


def _prebuilt(settings: BuildSettings) -> Sequence[Prebuilt]:
    return sort_inputs(settings.subjects).prebuilt if settings.subjects else []


def prebuilt_files(settings: BuildSettings) -> list[str]:
    """With the modules that TVM compiles, on which a C compiler's flags have no hold either."""
    return list(dict.fromkeys([*(x.path.name for x in _prebuilt(settings)), *_modules(settings)]))


def _modules(settings: BuildSettings) -> list[str]:
    modules = sort_inputs(settings.subjects).tvm if settings.subjects else []
    return [f"{each.file.name}:{each.name}" for each in modules]


def unsanitized_files(settings: BuildSettings) -> list[str]:
    """The names of the prebuilt files that `sanitize` was asked for, and has no hold on."""
    if not settings.sanitize or not settings.subjects:
        return []
    names = (x.path.name for x in _prebuilt(settings) if not x.holds(b"__ubsan_handle_"))
    python = (x.name for x in sort_inputs(settings.subjects).python if not has_extension(x))
    return list(dict.fromkeys([*names, *_modules(settings), *python]))


def has_extension(python_file: Path) -> bool:
    """True if the file is in a project with C or C++ sources, which crossrig may compile."""
    from crossrig.packing.sources import ProjectFiles
    from crossrig.subjects.python.project import project_of

    project = project_of(python_file.absolute())
    files = ProjectFiles(project).files if project else ()
    return any(path.suffix in (".c", ".pyx", *CXX_SUFFIXES) for path in files)


def shared_libraries(settings: BuildSettings) -> list[Path]:
    """They are read when a runner starts, so an artifact's digest does not cover them."""
    return [file.path for file in _prebuilt(settings) if file.kind == "shared"]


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
    # A copy, which the user's next build cannot replace in the middle of a run.
    return read_artifact(compiler.generated("artifact", file.path.read_bytes()), _compiler_of(file))


def _compiler_of(file: Prebuilt) -> str:
    """Compilers sign what they make."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with file.path.open("rb") as opened:
            comment = ELFFile(opened).get_section_by_name(".comment")
            names = comment.data().decode(errors="replace").split("\0") if comment else []
    except ELFError as error:
        raise BuildError(f"{file.path} is damaged: {error}") from None
    return "; ".join(filter(None, names)) or "unknown"
