"""`crossrig.build`."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from crossrig.building import compiler
from crossrig.building.artifact import Artifact, read_artifact
from crossrig.building.compiler import C_DIR, CXX_SUFFIXES, Source
from crossrig.building.inputs import Inputs, StrPath, sort_inputs
from crossrig.building.prebuilt import Prebuilt, for_target
from crossrig.building.toolchains import Toolchain, find_toolchain
from crossrig.errors import BuildError, InputError
from crossrig_devices.targets import Target, get_target

if TYPE_CHECKING:
    from crossrig.models.building import Model

Link = Literal["static", "dynamic"]

INCLUDE = f"-I{C_DIR / 'include'}"
RUNTIME_FLAGS = ("-O2", "-std=c99", "-ffp-contract=off", INCLUDE, f"-I{C_DIR / 'runtime'}")
# Debug information and unwind tables change no instruction, and let a crash name its line.
SUBJECT_FLAGS = ("-O2", "-g", "-funwind-tables", INCLUDE)
RUNNER_FLAGS = ("-O2", "-std=c99", "-funwind-tables", INCLUDE)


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
    tvm: Any = None,
) -> Artifact:
    """Links the runner with `sources`, or with the reference runtime if there are none.

    `sources` are C, C++ or assembly files, objects and libraries. Of those that are prebuilt,
    the ones for `target` are taken.
    `toolchain` is "gcc", "clang", "zig", an Android NDK's folder, or a compiler's command line.
    `models` adds Graphs or ONNX files by name, for `Library.session`. `export` also writes them
    to a static library, such as out/libvision.a, with a header beside it.
    `tvm` is an IRModule or objects that TVM compiled, or a mapping from names to either. Its
    functions take the reference runtime's place.
    The result is cached until a source, a header, a flag or the compiler changes.
    """
    if link not in ("static", "dynamic"):
        raise InputError(f'link is "static" or "dynamic", not {link!r}')
    if export is not None and models is None:
        raise InputError("export writes a library of models, so it needs models={...}")
    target = get_target(target)
    inputs = Inputs([], []) if sources is None else sort_inputs(sources)
    prebuilt = for_target(inputs.prebuilt, target)
    cxx = any(p.suffix in CXX_SUFFIXES for p in inputs.sources) or any(
        file.needs_cxx for file in prebuilt
    )
    tools = find_toolchain(target, toolchain, cxx=cxx)
    own_flags = split_flags(cflags)
    link_flags = [*_shared_library_flags(prebuilt, link), *own_flags]
    flags = (*(_sanitize_flags(tools) if sanitize else ()), *own_flags)
    to_compile = [Source(path, (*SUBJECT_FLAGS, *flags)) for path in inputs.sources]
    built = [file.path for file in prebuilt if file.kind != "shared"]
    if tvm is not None:
        from crossrig.tvm_kernels.linking import kernel_objects

        built += kernel_objects(tvm, tools)
    elif sources is None:
        to_compile = runtime_sources(flags)
    if models is not None:
        # They share some sources with the reference runtime.
        to_compile = list(dict.fromkeys(to_compile + _add_models(models, export, tools, flags)))
    objects = [*compiler.compile_all(tools, to_compile), *built]
    return link_artifact(tools, objects, flags=link_flags, link=link, cxx=cxx, sanitize=sanitize)


def _sanitize_flags(tools: Toolchain) -> tuple[str, ...]:
    # The checks that are left out need the compiler's own runtime library.
    left_out = "vptr" if tools.kind == "gcc" else "vptr,function"
    return "-fsanitize=undefined", f"-fno-sanitize={left_out}", "-fno-sanitize-recover=undefined"


def _shared_library_flags(prebuilt: Sequence[Prebuilt], link: Link) -> list[str]:
    flags = []
    for file in prebuilt:
        if file.kind == "executable":
            raise BuildError(
                f"{file.path} is an executable, so it cannot be linked. "
                "A finished artifact goes to Device.load, or alone to --subject."
            )
        if file.kind == "shared":
            if link == "static":
                raise BuildError(f"{file.path} is a shared library, which needs --link dynamic")
            # Nothing refers to a library that only exports. The path serves local devices.
            flags += ["-Wl,--no-as-needed", str(file.path), f"-Wl,-rpath,{file.path.parent}"]
    return flags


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
    paths = sorted((C_DIR / "runner").glob("*.c"), key=lambda p: (p.name != "boundary.c", p))
    return [Source(path, RUNNER_FLAGS) for path in paths]


def link_artifact(
    toolchain: Toolchain,
    objects: Sequence[Path],
    *,
    flags: Sequence[str] = (),
    link: Link = "static",
    cxx: bool = False,
    sanitize: bool = False,
) -> Artifact:
    """Adds the runner to objects and static libraries. It goes last: see c/runner/boundary.c."""
    handlers = [Source(C_DIR / "sanitizer/handlers.c", RUNNER_FLAGS)] if sanitize else []
    runner = compiler.compile_all(toolchain, [*runner_sources(), *handlers])
    flags = [*(["-static"] if link == "static" else []), *flags, "-lm"]
    path = compiler.link(toolchain, [*objects, *runner], flags, cxx=cxx)
    artifact = read_artifact(path, toolchain.version)
    if artifact.target != toolchain.target:
        raise BuildError(
            f"{toolchain.cc[0]} builds for {artifact.target}, not for {toolchain.target}. "
            f"Name a compiler for {toolchain.target}."
        )
    return artifact


def split_flags(cflags: str | Sequence[str]) -> tuple[str, ...]:
    try:
        flags = tuple(shlex.split(cflags) if isinstance(cflags, str) else map(os.fspath, cflags))
    except (ValueError, TypeError) as error:
        raise InputError(f"cannot read the flags {cflags!r}: {error}") from None
    for flag in flags:
        # As pasted from a web page. -Iinc would swallow the flag after it without a word.
        if re.search(r"[^\S\x00-\x7f]-", flag):
            raise InputError(f"{flag!r} is two flags with a no-break space between. Retype it.")
    return flags
