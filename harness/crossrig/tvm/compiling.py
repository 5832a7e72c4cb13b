"""Has TVM make an object for a toolchain's target. Only this module imports TVM."""

import re
import threading
from pathlib import Path
from typing import Any

import tvm

from crossrig.core.errors import BuildError
from crossrig.toolchain import cache
from crossrig.toolchain.toolchains import Toolchain

_compiling = threading.Lock()
"""A run builds for its targets in threads, and LLVM's options are global."""


def llvm_target(tools: Toolchain, *, second_powerpc_abi: bool) -> dict[str, Any]:
    target = tools.target
    triple = target.zig_triple if second_powerpc_abi else target.gnu_triple
    for flag in tools.cc:
        triple = flag.removeprefix("--target=") if re.match("--target=.*-android", flag) else triple
    # TVM hands the triple to LLVM as it is, and without a vendor its parts are misread.
    cpu, *_, system, libc = triple.split("-")
    triple = f"{target.llvm_cpu or cpu}-unknown-{system}-{libc}"
    # TVM takes that width for a CPU that it does not know, and warns unless it is told to.
    options = {"kind": "llvm", "mtriple": triple, "vector-width": 128}
    options |= target.llvm_options
    if libc.startswith("androideabi"):
        options["mfloat-abi"] = "soft"
    return options


def object_of(module: Any, options: dict[str, Any]) -> bytes:
    """`module` is an IRModule or a PrimFunc, or what `tvm.compile` made of one."""
    if isinstance(module, tvm.IRModule):
        _refuse_relax(module)
    if isinstance(module, tvm.IRModule | tvm.tirx.PrimFunc):
        try:
            with _compiling:
                module = tvm.compile(module, target=tvm.target.Target(options))
        except Exception as error:  # TVM raises Python's own kinds, and several of its own.
            raise BuildError(f"TVM cannot compile for {options['mtriple']}: {error}") from error
    if isinstance(module, tvm.runtime.Executable):
        module = module.mod
    if not isinstance(module, tvm.runtime.Module):
        raise BuildError(f"tvm= takes an IRModule or a PrimFunc, not a {type(module).__name__}")
    if module.kind != "llvm" or len(module.imports):
        raise BuildError(
            f"a compiled module must be LLVM code for a CPU alone, and this is {module.kind!r} "
            f"with {len(module.imports)} imports"
        )
    with cache.scratch() as folder:
        path = Path(folder, "kernels.o")
        module.write_to_file(str(path))
        return path.read_bytes()


def _refuse_relax(module: Any) -> None:
    functions = module.functions.items()
    if names := [key.name_hint for key, f in functions if isinstance(f, tvm.relax.Function)]:
        raise BuildError(
            f"{', '.join(sorted(names))} is written in Relax, which needs TVM's virtual machine. "
            "Pass a module of PrimFuncs, such as one that the model is fused into, with its "
            "weights as arguments."
        )
