"""`crossrig.build`."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from crossrig.building import compiler
from crossrig.building.artifact import Artifact, read_artifact
from crossrig.building.compiler import CXX_SUFFIXES, Source
from crossrig.building.toolchains import Toolchain, find_toolchain
from crossrig.errors import BuildError, InputError
from crossrig_devices.targets import Target, get_target

if TYPE_CHECKING:
    from crossrig.models.building import Model

StrPath = str | os.PathLike[str]
Link = Literal["static", "dynamic"]

C_DIR = Path(__file__).parent.parent / "c"
INCLUDE = f"-I{C_DIR / 'include'}"
RUNTIME_FLAGS = ("-O2", "-std=c99", "-ffp-contract=off", INCLUDE, f"-I{C_DIR / 'runtime'}")

_SOURCE_SUFFIXES = (".c", ".S", *CXX_SUFFIXES)
_BUILT_SUFFIXES = (".o", ".a")
# Trapping needs no runtime library, so it works in a static program on every target.
_SANITIZE = ("-fsanitize=undefined", "-fsanitize-undefined-trap-on-error")


def build(
    sources: StrPath | Iterable[StrPath] | None = None,
    *,
    target: str | Target,
    cflags: str | Sequence[str] = (),
    toolchain: StrPath | None = None,
    link: Link = "static",
    sanitize: bool = False,
    models: "Mapping[str, Model] | None" = None,
    export: StrPath | None = None,
) -> Artifact:
    """Links the runner with `sources`, or with the reference runtime if there are none.

    `toolchain` is "gcc", "clang", "zig", an Android NDK's folder, or a compiler's command line.
    `models` adds Graphs or ONNX files by name, for `Library.session`. `export` also writes them
    to a static library, such as out/libvision.a, with a header beside it.
    The result is cached until a source, a header, a flag or the compiler changes.
    """
    if link not in ("static", "dynamic"):
        raise InputError(f'link is "static" or "dynamic", not {link!r}')
    if export is not None and models is None:
        raise InputError("export writes a library of models, so it needs models={...}")
    paths = _subject_paths(sources)
    tools = find_toolchain(get_target(target), toolchain)
    flags = (*(_SANITIZE if sanitize else ()), *split_flags(cflags))
    if paths is None:
        to_compile, built = runtime_sources(flags), []
    else:
        subject_flags = ("-O2", INCLUDE, *flags)
        to_compile = [Source(p, subject_flags) for p in paths if p.suffix in _SOURCE_SUFFIXES]
        built = [path.absolute() for path in paths if path.suffix in _BUILT_SUFFIXES]
    if models is not None:
        # They share some sources with the reference runtime.
        to_compile = list(dict.fromkeys(to_compile + _add_models(models, export, tools, flags)))
    return link_artifact(
        tools,
        [*compiler.compile_all(tools, to_compile), *built],
        flags=[flag for flag in flags if flag not in _SANITIZE],
        link=link,
        cxx=any(source.path.suffix in CXX_SUFFIXES for source in to_compile),
    )


def _add_models(
    models: "Mapping[str, Model]", export: StrPath | None, tools: Toolchain, flags: Sequence[str]
) -> list[Source]:
    from crossrig.models.building import as_graphs, model_sources
    from crossrig.models.export import export_library

    graphs = as_graphs(models)
    if export is not None:
        export_library(graphs, tools, export, flags)
    return model_sources(graphs, tools, flags)


def runtime_sources(flags: Sequence[str] = ()) -> list[Source]:
    paths = sorted((C_DIR / "runtime").rglob("*.c"))
    return [Source(path, (*RUNTIME_FLAGS, *flags)) for path in paths]


def runner_sources() -> list[Source]:
    """They never get a subject's flags: the runner must be right whatever those are."""
    paths = sorted((C_DIR / "runner").glob("*.c"))
    return [Source(path, ("-O2", "-std=c99", INCLUDE)) for path in paths]


def link_artifact(
    toolchain: Toolchain,
    objects: Sequence[Path],
    *,
    flags: Sequence[str] = (),
    link: Link = "static",
    cxx: bool = False,
) -> Artifact:
    """Adds the runner to objects and static libraries."""
    runner = compiler.compile_all(toolchain, runner_sources())
    flags = [*(["-static"] if link == "static" else []), *flags, "-lm"]
    path = compiler.link(toolchain, [*runner, *objects], flags, cxx=cxx)
    artifact = read_artifact(path, toolchain.version)
    if artifact.target != toolchain.target:
        raise BuildError(
            f"{toolchain.cc[0]} builds for {artifact.target}, not for {toolchain.target}. "
            f"Name a compiler for {toolchain.target}."
        )
    return artifact


def split_flags(cflags: str | Sequence[str]) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(cflags) if isinstance(cflags, str) else map(os.fspath, cflags))
    except ValueError as error:
        raise InputError(f"cannot read the flags {cflags!r}: {error}") from None


def _subject_paths(sources: StrPath | Iterable[StrPath] | None) -> list[Path] | None:
    if sources is None:
        return None
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    paths = list(dict.fromkeys(map(Path, listed)))
    if not paths:
        # An empty glob must not quietly test the reference runtime in the subject's place.
        raise BuildError("sources is empty. Leave it out to build the reference runtime.")
    for path in paths:
        if not path.is_file():
            raise BuildError(f"there is no file {path}")
        if path.suffix not in (known := _SOURCE_SUFFIXES + _BUILT_SUFFIXES):
            raise BuildError(f"cannot build {path}: its name should end in {', '.join(known)}")
    return paths
