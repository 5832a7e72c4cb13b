"""`crossrig.build`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from crossrig.core.errors import BuildError, InputError
from crossrig.subjects.cpu_flags import joined
from crossrig.subjects.functions.spec import FUZZ_TARGET, FunctionSpec
from crossrig.subjects.inputs import NOTHING_TO_BUILD, SortedInputs, StrPath, needs_cxx, sort_inputs
from crossrig.subjects.variants import COMPARING_FUNCTIONS, COVERAGE, STEERING, THREAD_SANITIZER
from crossrig.toolchain import compiler, races
from crossrig.toolchain.artifact import Artifact
from crossrig.toolchain.compiler import C_DIR, Source
from crossrig.toolchain.linking import (
    RUNNER_FLAGS,
    SUBJECT_FLAGS,
    Link,
    link_artifact,
    runtime_sources,
    sanitize_flags,
    split_flags,
)
from crossrig.toolchain.prebuilt import Prebuilt, for_target
from crossrig.toolchain.toolchains import Toolchain, find_toolchain
from crossrig.tvm.named import Modules, kernel_files
from crossrig_devices.targets import Target, get_target

if TYPE_CHECKING:
    from crossrig.models.building import Model


def build(
    sources: StrPath | Iterable[StrPath] | None = None,
    *,
    target: str | Target,
    cpu: str | None = None,
    cflags: str | Sequence[str] = (),
    toolchain: StrPath | None = None,
    link: Link = "static",
    sanitize: bool = False,
    models: "Mapping[str, Model] | None" = None,
    export: StrPath | None = None,
    tvm: Any = None,
    program: bool = False,
    packages: str | Sequence[str] = (),
) -> Artifact:
    """Links the runner with `sources`, or with the reference runtime if there are none.

    `sources` are C, C++ or assembly files, objects and libraries. Of those that are prebuilt,
    the ones for `target` are taken.
    `cpu` is one of the target's models, to compile for its features instead of the baseline.
    `toolchain` is "gcc", "clang", "zig", an Android NDK's folder, or a compiler's command line.
    `models` adds Graphs or ONNX files by name, for `Library.session`. `export` also writes them
    to a static library, such as out/libvision.a, with a header beside it.
    `tvm` is an IRModule or objects that TVM compiled, or a mapping from names to either. Its
    functions take the reference runtime's place.
    With `program`, the sources have their own `main`, and get no runner. That is for `Device.run`.
    `sources` may be Python files instead. They run on the target's own CPython, with NumPy and the
    requirements in `packages`.
    The result is cached until a source, a header, a flag or the compiler changes.
    """
    if program and (sources is None or models is not None or tvm is not None):
        raise InputError("program=True takes sources with a main, and no models or tvm")
    return build_subject(
        sources,
        target,
        cpu,
        cflags,
        toolchain,
        link,
        sanitize,
        models,
        export,
        tvm,
        packages=packages,
        program=program,
    )


def build_subject(
    sources: StrPath | Iterable[StrPath] | None,
    target: str | Target,
    cpu: str | None = None,
    cflags: str | Sequence[str] = (),
    toolchain: StrPath | None = None,
    link: Link = "static",
    sanitize: bool = False,
    models: "Mapping[str, Model] | None" = None,
    export: StrPath | None = None,
    tvm: Any = None,
    functions: Sequence[FunctionSpec] = (),
    packages: str | Sequence[str] = (),
    *,
    program: bool = False,
) -> Artifact:
    """`build`, with a shim for any `functions`."""
    if link not in ("static", "dynamic"):
        raise InputError(f'link is "static" or "dynamic", not {link!r}')
    if export is not None and models is None:
        raise InputError("export writes a library of models, so it needs models={...}")
    target = get_target(target)
    inputs = SortedInputs([], [], [], [], []) if sources is None else sort_inputs(sources)
    cpu_flags = () if cpu is None else target.get_cpu(cpu).flags
    packages = [packages] if isinstance(packages, str) else packages
    if inputs.python:
        from crossrig.subjects.python.project import Compiling, build_python

        if functions or program or models is not None or tvm is not None:
            raise InputError(
                "--function, program=, models= and tvm= need compiled code, not Python"
            )
        flags = joined(cpu_flags, split_flags(cflags))
        name = None if toolchain is None else os.fspath(toolchain)
        return build_python(inputs.python, target, packages, Compiling(flags, name, sanitize))
    if packages:
        raise InputError("--with names Python packages, so it needs a subject that ends in .py")
    if inputs.headers and not (inputs.sources or inputs.prebuilt or inputs.tvm or functions):
        raise BuildError(NOTHING_TO_BUILD)
    prebuilt = for_target(inputs.prebuilt, target)
    kernels = kernel_files(prebuilt, inputs.sources)
    prebuilt = [file for file in prebuilt if file not in kernels]
    if inputs.tvm or kernels:
        if tvm is not None:
            raise InputError("TVM's kernels go either among the sources or in tvm=, not in both")
        # Each object may be a module of its own, with helpers whose names others have too.
        tvm = Modules([*(each.load() for each in inputs.tvm), *(file.path for file in kernels)])
    cxx = needs_cxx(inputs.sources) or any(file.needs_cxx for file in prebuilt)
    cxx |= bool(functions) and needs_cxx(inputs.headers)
    tools = find_toolchain(target, toolchain, cxx=cxx)
    own_flags = tools.spelled(joined(cpu_flags, split_flags(cflags)))
    link_flags = [*_shared_library_flags(prebuilt, link), *own_flags]
    flags = (*(sanitize_flags(tools) if sanitize else ()), *own_flags)
    if THREAD_SANITIZER in own_flags:
        flags = (*flags, *races.compile_flags(tools))
    to_compile = [Source(path, (*SUBJECT_FLAGS, *flags)) for path in inputs.sources]
    built = [file.path for file in prebuilt if file.kind != "shared"]
    if functions:
        from crossrig.subjects.functions.kept_shims import with_shim

        own = (*SUBJECT_FLAGS, *flags)
        to_compile = with_shim(functions, inputs.headers, inputs.sources, cxx, tools, own)
        # Only exports need a library to go in whole, and all of a large one may not link.
        plain = [
            x.path for x in prebuilt if x.kind == "archive" and not x.holds(b"crossrig_register")
        ]
        built = [path for path in built if path not in plain]
        if plain:
            link_flags[:0] = ["-Wl,--start-group", *map(str, plain), "-Wl,--end-group"]
    if tvm is not None:
        from crossrig.tvm.linking import kernel_objects

        built += kernel_objects(tvm, tools)
    elif sources is None:
        to_compile = runtime_sources(flags)
    if models is not None:
        # They share some sources with the reference runtime.
        to_compile = list(dict.fromkeys(to_compile + _add_models(models, export, tools, flags)))
    if THREAD_SANITIZER in own_flags:
        link_flags += races.link_flags(tools)
        if not program:
            of_runner = sorted((C_DIR / "races/runner").glob("*.c"))
            to_compile += [Source(path, RUNNER_FLAGS) for path in of_runner]
        if tools.kind == "gcc":  # So that the device needs no libtsan.so. Clang does it unasked.
            link_flags.append("-static-libtsan")
    if COVERAGE in own_flags and not program:
        to_compile.append(Source(C_DIR / "coverage/counts.c", (*RUNNER_FLAGS, f"-I{C_DIR}/runner")))
        link_flags.append("-Wl,--wrap=crossrig_reply_text")
    if STEERING in own_flags and not program:
        to_compile.append(Source(C_DIR / "coverage/steering.c", RUNNER_FLAGS))
        link_flags += [f"-Wl,--wrap={name}" for name in COMPARING_FUNCTIONS]
    objects = [*compiler.compile_all(tools, to_compile), *built]
    if any(FUZZ_TARGET in spec.call for spec in functions):
        start = Source(C_DIR / "coverage/fuzz_start.c", RUNNER_FLAGS)
        objects += compiler.compile_all(tools, [start])
    return link_artifact(
        tools, objects, flags=link_flags, link=link, cxx=cxx, sanitize=sanitize, program=program
    )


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
