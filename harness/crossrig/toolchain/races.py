"""What a build with ThreadSanitizer gets besides that flag: c/races/, and the flags for it."""

import re

from crossrig.toolchain import compiler
from crossrig.toolchain.compiler import C_DIR, Source
from crossrig.toolchain.toolchains import Toolchain

_ATOMIC_OPERATIONS = (
    *("load", "store", "exchange"),
    *(f"fetch_{name}" for name in ("add", "sub", "and", "or", "xor", "nand")),
    *(f"compare_exchange_{name}" for name in ("strong", "weak", "val")),
)
_FIRST_TO_TELL_VOLATILES = 11


def compile_flags(tools: Toolchain) -> list[str]:
    """They give volatile accesses hooks of their own, and stop GCC's warning of each fence."""
    major = re.search(r"\s(\d+)\.\d+\.\d+(?![^(]*\))", tools.version)
    if not major or int(major[1]) < _FIRST_TO_TELL_VOLATILES:
        return []
    if tools.kind == "gcc":
        return ["--param=tsan-distinguish-volatile=1", "-Wno-tsan"]
    return ["-mllvm", "-tsan-distinguish-volatile"]


def link_flags(tools: Toolchain) -> list[str]:
    """They follow the user's objects, so that a function which those define too stays theirs."""
    paths = sorted((C_DIR / "races").glob("*.c"))
    objects = compiler.compile_all(tools, [Source(path, ("-O2", "-fPIC")) for path in paths])
    wrapped = [f"{bits}_{name}" for bits in (8, 16, 32, 64, 128) for name in _ATOMIC_OPERATIONS]
    wrapping = ",".join(f"--wrap=__tsan_atomic{name}" for name in ("_thread_fence", *wrapped))
    return [*(f"-Wl,{path}" for path in objects), f"-Wl,{wrapping}", "-Wl,-z,muldefs", "-ldl"]
