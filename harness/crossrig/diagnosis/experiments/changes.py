"""The things that an experiment can change in a build."""

import re
from dataclasses import replace
from typing import NamedTuple

from crossrig.core.errors import ToolchainMissing
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.experiments.trials import Setup
from crossrig.subjects.variants import Variant
from crossrig.toolchain import compiler
from crossrig.toolchain.compiler import C_DIR, Source
from crossrig.toolchain.rewriting.request import RewriteRequest
from crossrig.toolchain.toolchains import Toolchain, find_toolchain
from crossrig_devices.targets import Target

_OLD_CLANG_ZEROS = "-enable-trivial-auto-var-init-zero-knowing-it-will-be-removed-from-clang"
TRAITS = {"byte order": "byteorder", "word size": "pointer_bits", "the sign of char": "char"}
"""The words for each trait of a target, with its name in a `Cause`."""
_PATTERN = 0xAA
"""As Clang fills variables."""


class Change(NamedTuple):
    text: str
    variant: Variant
    cause: Cause | None = None
    """What is proved if the failure goes."""
    by_function: bool = False
    """True if a pragma can set its flags for a single function."""
    traced_pair: tuple[tuple[str, ...], tuple[str, ...]] | None = None
    """Flags with which two traced builds differ in just this: the wrong one's, then the right's."""


def _flags(*flags: str) -> Variant:
    return Variant("experiment", cflags=flags)


def toolchain_of(setup: Setup) -> Toolchain:
    return find_toolchain(setup.target, setup.job.toolchain)


DEBUGGING = Change("debug information", _flags("-g"))
UNOPTIMISED = Change("-O0", _flags("-O0"), causes.OPTIMISED, by_function=True)
NO_ALIASING = Change("-fno-strict-aliasing", _flags("-fno-strict-aliasing"), causes.ALIASING, True)
WRAPPING = Change("-fwrapv", _flags("-fwrapv"), causes.SIGNED_OVERFLOW, by_function=True)
NO_VECTORS = Change(
    "no vectorising",
    _flags("-fno-tree-vectorize", "-fno-tree-slp-vectorize"),
    causes.VECTORISED,
    by_function=True,
)
NO_FUSING = Change(
    "no fused multiply-add (-ffp-contract=off)",
    _flags("-ffp-contract=off"),
    causes.FUSED,
    by_function=True,
    traced_pair=(("-ffp-contract=on",), ()),
)
NO_FAST_MATH = Change("-fno-fast-math", _flags("-fno-fast-math"), causes.FAST_MATH, True)
NO_X87 = Change(
    "SSE in place of the x87", _flags("-msse2", "-mfpmath=sse"), causes.EXCESS_PRECISION
)


def has_signed_char(setup: Setup) -> bool:
    stated = [flag for flag in setup.job.cflags if flag in ("-fsigned-char", "-funsigned-char")]
    return stated[-1] == "-fsigned-char" if stated else setup.target.signed_char


def may_fuse(setup: Setup) -> bool:
    """Where fused multiply-add is an optional feature, only a flag brings it into a build."""
    is_optional = setup.target.instruction_set == "x86"
    return not is_optional or any(flag.startswith("-m") for flag in setup.job.cflags)


def other_char(setup: Setup) -> Change:
    flag = "-funsigned-char" if has_signed_char(setup) else "-fsigned-char"
    return Change(flag, _flags(flag), causes.CHAR_SIGN, traced_pair=((), (flag,)))


def _zeros(toolchain: Toolchain) -> tuple[str, ...]:
    version = re.search(r"clang version (\d+)", toolchain.version)
    needs_consent = version and int(version[1]) < 16
    return "-ftrivial-auto-var-init=zero", *([_OLD_CLANG_ZEROS] if needs_consent else [])


def _filled_heap(setup: Setup, byte: int) -> tuple[str, ...]:
    filler = linked_in(toolchain_of(setup), "fill_heap.c", f"-DFILL={byte}")
    return filler, "-Wl,--wrap=malloc,--wrap=realloc"


def zeroed_memory(setup: Setup) -> Change:
    heap, pair = _filled_heap(setup, 0), None
    if clang := _installed_clang(setup):
        patterned = "-ftrivial-auto-var-init=pattern", *_filled_heap(setup, _PATTERN)
        pair = patterned, (*_zeros(clang), *heap)
    variant = _flags(*_zeros(toolchain_of(setup)), *heap)
    return Change("memory that starts as zeros", variant, causes.UNINITIALISED, False, pair)


def other_compiler(setup: Setup) -> Change:
    name, title = ("clang", "Clang") if toolchain_of(setup).kind == "gcc" else ("gcc", "GCC")
    return Change(
        f"{title} as the compiler", Variant("experiment", toolchain=name), causes.COMPILER
    )


def trapping(with_alignment: bool) -> Change:
    """The sanitizer stops at the first fault, and harmless unaligned reads would hide the rest."""
    flags = ["-fsanitize=float-cast-overflow", "-fno-sanitize-recover=all"]
    flags += [] if with_alignment else ["-fno-sanitize=alignment"]
    return Change("undefined behaviour trapped", replace(_flags(*flags), sanitize=True))


def in_part(change: Change, setup: Setup, files: list[str], functions: list[str]) -> Change:
    gnu = toolchain_of(setup).kind == "gcc"
    request = RewriteRequest(flags=change.variant.cflags, files=files, functions=functions, gnu=gnu)
    return change._replace(variant=_flags(request.as_flag()))


def _installed_clang(setup: Setup) -> Toolchain | None:
    try:
        return clang_for(setup)
    except ToolchainMissing:
        return None


def clang_for(setup: Setup) -> Toolchain:
    own = toolchain_of(setup)
    return own if own.kind != "gcc" else find_toolchain(setup.target, "clang")


def tracing(setup: Setup, is_project: bool, flags: tuple[str, ...] = ()) -> Variant:
    """Raises ToolchainMissing without Clang.

    A project's build picks its flags by the compiler, so it is told of Clang. A subject keeps its
    own toolchain for the runner, which is then not compiled again.
    """
    own, clang = toolchain_of(setup), clang_for(setup)
    swaps = clang is not own
    replacement = clang.cc if swaps and not is_project else ()
    links = [flag for flag in flags if flag.startswith("-Wl,")]
    flags = tuple(flag for flag in flags if flag not in links)
    request = RewriteRequest(traces=True, clang=replacement, flags=flags, version=clang.version)
    return Variant(
        "traced",
        cflags=(request.as_flag(), linked_in(own, "record.c"), *links),
        toolchain="clang" if swaps and is_project else None,
        sanitize=False,
    )


def linked_in(toolchain: Toolchain, name: str, *flags: str) -> str:
    """The flag that adds a file of c/tracing to every program and library."""
    source = Source(C_DIR / "tracing" / name, ("-O2", "-fPIC", "-funwind-tables", *flags))
    (path,) = compiler.compile_all(toolchain, [source])
    return f"-Wl,{path}"


def differing_traits(first: Target, second: Target) -> list[str]:
    """Those of `TRAITS`, by their words."""
    differs = {
        "byteorder": first.byteorder != second.byteorder,
        "pointer_bits": first.pointer_bits != second.pointer_bits,
        "char": first.signed_char != second.signed_char,
    }
    return [words for words, trait in TRAITS.items() if differs[trait]]
