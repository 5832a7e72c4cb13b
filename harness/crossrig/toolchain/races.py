"""What a build with ThreadSanitizer gets besides that flag: c/races/, and the flags for it."""

import re
from pathlib import Path

from crossrig.toolchain import cache, compiler
from crossrig.toolchain.compiler import C_DIR, Source
from crossrig.toolchain.toolchains import Toolchain

_ATOMIC_OPERATIONS = (
    *("load", "store", "exchange"),
    *(f"fetch_{name}" for name in ("add", "sub", "and", "or", "xor", "nand")),
    *(f"compare_exchange_{name}" for name in ("strong", "weak", "val")),
)
_ACCESSES = (
    *(f"{name}{size}" for name in ("read", "write") for size in (1, 2, 4, 8, 16, "_range")),
    *(f"unaligned_{name}{size}" for name in ("read", "write") for size in (2, 4, 8, 16)),
)
_COPIERS = "memcpy", "memmove", "memset"
_STARTERS = (
    *("pthread_create", "thrd_create", "GOMP_parallel"),
    "_ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_deleteIS1_EEPFvvE",
)
_FIRST_TO_TELL_VOLATILES = 11
_KEEP_STORES_ON_THEIR_LINES = "-fno-tree-loop-im", "-fno-tree-sink"
"""A store that GCC moves out of a loop gets the loop's line, and lastprivate.c goes by lines."""
_OWN_FLAGS = "-O2", "-fPIC"


def compile_flags(tools: Toolchain) -> list[str]:
    """They give volatile accesses hooks of their own, and stop GCC's warning of each fence."""
    major = re.search(r"\s(\d+)\.\d+\.\d+(?![^(]*\))", tools.version)
    tells_volatiles = major and int(major[1]) >= _FIRST_TO_TELL_VOLATILES
    if tools.kind != "gcc":
        return ["-mllvm", "-tsan-distinguish-volatile"] if tells_volatiles else []
    flags = ["--param=tsan-distinguish-volatile=1", "-Wno-tsan"] if tells_volatiles else []
    return [*flags, *_KEEP_STORES_ON_THEIR_LINES]


def link_flags(tools: Toolchain) -> list[str]:
    """They follow the user's objects, so that a function which those define too stays theirs."""
    paths = sorted((C_DIR / "races").glob("*.c"))
    objects = compiler.compile_all(tools, [Source(path, _OWN_FLAGS) for path in paths])
    atomics = [f"{bits}_{name}" for bits in (8, 16, 32, 64, 128) for name in _ATOMIC_OPERATIONS]
    wrapped = [f"__tsan_atomic{name}" for name in ("_thread_fence", *atomics)]
    wrapped += [f"__tsan_{name}" for name in ("func_entry", *_ACCESSES)]
    wrapping = ",".join(f"--wrap={name}" for name in (*wrapped, *_COPIERS, *_STARTERS))
    files = [f"-Wl,{path}" for path in (*objects, _library_of_starters(tools))]
    return [*files, f"-Wl,{wrapping}", "-Wl,-z,muldefs", "-ldl"]


def _library_of_starters(tools: Toolchain) -> Path:
    path = C_DIR / "races/library/starter.c"
    sources = [Source(path, (*_OWN_FLAGS, f"-DSTARTER={name}")) for name in _STARTERS]
    objects = compiler.compile_all(tools, sources)

    def make(output: Path) -> cache.Made:
        # The members have one name, so "r" would keep only the last.
        compiler.run_tool(tools, [*tools.ar, "qcs", str(output), *map(str, objects)], "archiving")
        return cache.Made(objects)

    return cache.cached(("starters", tools.ar, objects), "libstarters.a", make)
