"""Turns `crossrig.build`'s `tvm` argument into objects to link."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from crossrig.core.errors import BuildError
from crossrig.toolchain import compiler
from crossrig.toolchain.compiler import C_DIR, Source, c_string
from crossrig.toolchain.linking import RUNNER_FLAGS, runner_sources
from crossrig.toolchain.prebuilt import NotBuiltForTarget
from crossrig.toolchain.toolchains import Toolchain
from crossrig.tvm.named import Modules
from crossrig.tvm.objects import Object, read_objects
from crossrig.tvm.signatures import ONE_TASK

_KERNEL = re.compile(r"__tvm_ffi_([^_].*)", re.DOTALL)
_TASKS = 3
"""Of a parallel loop. They run in turn, so kernels that wait at a barrier get only one."""
_DRIVER_DIR = C_DIR / "tvm"
_SERVICE = re.compile("(__)?TVM")
_SUPPLIED = re.compile(
    r"(__)?TVMBackend(AllocWorkspace|FreeWorkspace|ParallelLaunch|ParallelBarrier)"
    r"|TVMFFIErrorSetRaisedFromCStr(Parts)?|TVMFFIEnvModRegisterSystemLibSymbol"
)


def kernel_objects(tvm: Any, tools: Toolchain) -> list[Path]:
    """The kernels, the driver, and what exports each kernel.

    With a mapping, a function is exported as "KEY.function".
    """
    modules = tvm if isinstance(tvm, Mapping) else {"": tvm}
    if not modules or not all(isinstance(key, str) and "\0" not in key for key in modules):
        raise BuildError("tvm= must map at least one name to a module or its objects")
    paths, lines = [], ['#include "driver.h"']
    exported: set[str] = set()
    waits = False
    named = [("", each) for each in tvm] if isinstance(tvm, Modules) else modules.items()
    for number, (key, module) in enumerate(named):
        objects = _objects(module, tools)
        waits |= any("ParallelBarrier" in x.name for each in objects for x in each.symbols)
        names = _private_names(objects, number)
        paths += [compiler.generated("kernels.o", each.renamed(names)) for each in objects]
        kernels = _kernels(objects)
        weak = {x.name for each in objects for x in each.symbols if x.weak}
        if isinstance(tvm, Modules) and len(kernels) > 1 and kernels.get("main") in weak:
            del kernels["main"]  # It is only TVM's second name for one of the others.
        for function, symbol in kernels.items():
            name = f"{key}.{function}" if key else function
            if name in exported:
                raise BuildError(f"two TVM modules have a function {name!r}. Rename one.")
            exported.add(name)
            lines.append(f"CROSSRIG_TVM_EXPORT({c_string(name)}, {names[symbol]})")
    lines.append(f"const int crossrig_tvm_tasks = {1 if waits else _TASKS};")
    if waits:
        lines.append(f"CROSSRIG_EXPORT({c_string(ONE_TASK)}, crossrig_tvm_mark)")
    exports = compiler.generated("tvm_exports.c", "\n".join([*lines, ""]).encode())
    flags = (*RUNNER_FLAGS, f"-I{_DRIVER_DIR}")
    sources = [Source(path, flags) for path in (exports, *sorted(_DRIVER_DIR.glob("*.c")))]
    return [*paths, *compiler.compile_all(tools, sources)]


def _objects(module: Any, tools: Toolchain) -> list[Object]:
    """Those for the toolchain's target."""
    (sample,) = read_objects(compiler.compile_all(tools, runner_sources()[:1])[0])
    given = list(_read(module, tools, sample.second_powerpc_abi))
    if not given:
        raise BuildError("tvm= was given an empty list")
    objects = [each for each in given if each.cpu == sample.cpu]
    if not objects:
        found = ", ".join(dict.fromkeys(f"{each.label} is built for {each.cpu}" for each in given))
        raise NotBuiltForTarget(f"no kernel is for {tools.target}: {found}")
    for each in objects:
        if each.second_powerpc_abi != sample.second_powerpc_abi:
            libc = "musl" if sample.second_powerpc_abi else "gnu"
            raise BuildError(
                f"{each.label} and {tools.version} use different versions of powerpc64's ELF ABI. "
                f'Compile it with the mtriple "powerpc64-unknown-linux-{libc}".'
            )
        services = (symbol.name for symbol in each.symbols if _SERVICE.match(symbol.name))
        if lacking := [name.lstrip("_") for name in services if not _SUPPLIED.fullmatch(name)]:
            raise BuildError(
                f"{each.label} calls {', '.join(lacking)}, which only TVM's runtime has. "
                "A kernel can call C functions with call_extern, but not packed functions."
            )
    return objects


def _read(module: Any, tools: Toolchain, second_powerpc_abi: bool) -> Iterator[Object]:
    for each in module if isinstance(module, list | tuple) else [module]:
        if isinstance(each, str | os.PathLike):
            yield from read_objects(Path(each))
        elif type(each).__module__.startswith("tvm"):
            from crossrig.tvm.compiling import llvm_target, object_of

            options = llvm_target(tools, second_powerpc_abi=second_powerpc_abi)
            yield Object("the TVM module", object_of(each, options))
        else:
            raise BuildError(f"tvm= takes an IRModule or an object's path, not {each!r:.80}")


def _kernels(objects: Sequence[Object]) -> dict[str, str]:
    """Each function's symbol."""
    strong: set[str] = set()
    kernels = {}
    for symbol in (symbol for each in objects for symbol in each.symbols):
        if symbol.defined and symbol.is_function and (found := _KERNEL.fullmatch(symbol.name)):
            if not symbol.weak and symbol.name in strong:
                raise BuildError(
                    f"two TVM modules have a function {found[1]!r}. Name them, as in "
                    f'tvm={{"a": one, "b": other}}, and call "a.{found[1]}".'
                )
            strong |= set() if symbol.weak else {symbol.name}
            kernels[found[1]] = symbol.name
    if not kernels:
        raise BuildError(
            f"{objects[0].label} has no TVM function to call. Each needs a global_symbol."
        )
    return kernels


def _private_names(objects: Sequence[Object], number: int) -> dict[str, str]:
    """New names for what a module defines, which no other module has. Each is valid in C."""
    own = dict.fromkeys(
        symbol.name
        for each in objects
        for symbol in each.symbols
        # Weak helpers, such as float16 conversions, are the same in every module.
        if symbol.defined and (not symbol.weak or _KERNEL.fullmatch(symbol.name))
    )
    return {
        name: f"{re.sub(r'[^A-Za-z0-9]', '_', name)}_{number}_{at}" for at, name in enumerate(own)
    }
