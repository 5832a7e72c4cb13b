"""The table of targets. A new target is one more row.

Every fact about a target is a field of its row. Other code reads the field, and never compares a
target's name.
"""

import difflib
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from crossrig_devices.errors import InputError

ByteOrder = Literal["little", "big"]


@dataclass(frozen=True, eq=False)
class Target:
    """A CPU and ABI, and what each tool calls it. It equals its name."""

    name: str
    byteorder: ByteOrder
    pointer_bits: int
    elf_machine: int
    gnu_triple: str
    zig_triple: str
    qemu: str
    debian: str
    aliases: tuple[str, ...] = ()
    _: KW_ONLY

    # How the CPU and its ABI behave.
    instruction_set: str = ""
    """Picks the decoder of call instructions that checks a backtrace."""
    signed_char: bool = False
    """Whether plain `char` is signed."""
    float_quirks: tuple[str, ...] = ()
    """Known ways in which correct float code differs here: "x87" or "legacy-nan"."""
    strict_alignment: bool = False
    """Whether a misaligned access may trap. Elsewhere, code may rely on such accesses."""
    always_has_vectors: bool = False
    """Whether every such CPU has a vector unit that the `simd` backend can use."""
    vector_flags: tuple[str, ...] = ()
    """Compiler flags that turn on the vector unit, where the baseline has none."""
    vectors_flush_subnormals: bool = False
    """Whether the vector unit takes subnormal numbers for zero, so scalar code must avoid it."""
    thumb_bit: bool = False
    """Whether bit 0 of a code address picks the instruction encoding, and is not part of it."""

    # How to recognise it.
    narrower: str | None = None
    """The name of the 32-bit target that some of these CPUs also execute."""
    older_machines: tuple[str, ...] = ()
    """Prefixes of `uname -m` for CPUs with the same ELF machine but fewer instructions."""
    little_endian_twins: tuple[str, ...] = ()
    """Names of its little-endian variant, for which a spelling hint would mislead."""
    exit_42_code: str = ""
    """Machine code, in hex, that exits with status 42. A `narrower` target needs it."""
    elf_flags: int = 0
    """The `e_flags` that the kernel wants in the header of that program."""

    # How to build for it.
    clang_flags: tuple[str, ...] = ()
    """What Clang needs beside `--target` to match the cross GCC."""
    ndk_triple: str | None = None
    """None if the Android NDK does not build for it."""
    llvm_cpu: str | None = None
    """The first part of TVM's LLVM triple, if that of `gnu_triple` will not do."""
    llvm_options: Mapping[str, object] = field(default_factory=dict)
    """For TVM, where LLVM's defaults for the triple are not those of the Linux toolchains."""

    built_in_position: int = 0
    """Its place in the built-in lab, from 1. With 0, it is not in that lab."""

    @property
    def tags(self) -> tuple[str, str]:
        return f"{self.byteorder}-endian", f"{self.pointer_bits}-bit"

    def __str__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        return format(self.name, spec)

    def __eq__(self, other: object) -> bool:
        return self.name == (other.name if isinstance(other, Target) else other)

    def __hash__(self) -> int:
        return hash(self.name)


_ROWS = (
    Target(
        name="x86_64",
        byteorder="little",
        pointer_bits=64,
        elf_machine=62,
        gnu_triple="x86_64-linux-gnu",
        zig_triple="x86_64-linux-musl",
        qemu="x86_64",
        debian="amd64",
        aliases=("amd64", "x86-64", "x64"),
        instruction_set="x86",
        signed_char=True,
        always_has_vectors=True,
        narrower="i686",
        ndk_triple="x86_64-linux-android",
        built_in_position=1,
    ),
    Target(
        name="i686",
        byteorder="little",
        pointer_bits=32,
        elf_machine=3,
        gnu_triple="i686-linux-gnu",
        zig_triple="x86-linux-musl",
        qemu="i386",
        debian="i386",
        aliases=("i386", "i586", "x86"),
        instruction_set="x86",
        signed_char=True,
        float_quirks=("x87",),
        vector_flags=("-msse2",),
        older_machines=("i386", "i486", "i586"),
        exit_42_code="b801000000 bb2a000000 cd80",
        ndk_triple="i686-linux-android",
    ),
    Target(
        name="aarch64",
        byteorder="little",
        pointer_bits=64,
        elf_machine=183,
        gnu_triple="aarch64-linux-gnu",
        zig_triple="aarch64-linux-musl",
        qemu="aarch64",
        debian="arm64",
        aliases=("arm64", "arm64-v8a"),
        instruction_set="a64",
        always_has_vectors=True,
        narrower="armv7",
        ndk_triple="aarch64-linux-android",
        built_in_position=4,
    ),
    Target(
        name="armv7",
        byteorder="little",
        pointer_bits=32,
        elf_machine=40,
        gnu_triple="arm-linux-gnueabihf",
        zig_triple="arm-linux-musleabihf",
        qemu="arm",
        debian="armhf",
        aliases=("armhf", "armv7l", "armv7a", "armv8l", "armeabi-v7a"),
        instruction_set="arm",
        strict_alignment=True,
        vector_flags=("-mfpu=neon",),
        vectors_flush_subnormals=True,
        thumb_bit=True,
        older_machines=("armv3", "armv4", "armv5", "armv6"),
        exit_42_code="0170a0e3 2a00a0e3 000000ef",
        elf_flags=0x05000000,  # EABI version 5.
        clang_flags=("-march=armv7-a",),
        ndk_triple="armv7a-linux-androideabi",
        llvm_cpu="armv7a",
        llvm_options={"mfloat-abi": "hard"},
        built_in_position=5,
    ),
    Target(
        name="powerpc64",
        byteorder="big",
        pointer_bits=64,
        elf_machine=21,
        gnu_triple="powerpc64-linux-gnu",
        zig_triple="powerpc64-linux-musl",
        qemu="ppc64",
        debian="ppc64",
        aliases=("ppc64",),
        instruction_set="power",
        vector_flags=("-maltivec",),
        vectors_flush_subnormals=True,
        narrower="powerpc",
        little_endian_twins=("ppc64le", "ppc64el", "powerpc64le"),
        built_in_position=2,
    ),
    Target(
        name="powerpc",
        byteorder="big",
        pointer_bits=32,
        elf_machine=20,
        gnu_triple="powerpc-linux-gnu",
        zig_triple="powerpc-linux-musleabihf",
        qemu="ppc",
        debian="powerpc",
        aliases=("ppc", "ppc32"),
        instruction_set="power",
        vector_flags=("-maltivec",),
        vectors_flush_subnormals=True,
        little_endian_twins=("ppcle", "powerpcle"),
        exit_42_code="38000001 3860002a 44000002",
        built_in_position=3,
    ),
    Target(
        name="s390x",
        byteorder="big",
        pointer_bits=64,
        elf_machine=22,
        gnu_triple="s390x-linux-gnu",
        zig_triple="s390x-linux-musl",
        qemu="s390x",
        debian="s390x",
        instruction_set="z",
    ),
    Target(
        name="riscv64",
        byteorder="little",
        pointer_bits=64,
        elf_machine=243,
        gnu_triple="riscv64-linux-gnu",
        zig_triple="riscv64-linux-musl",
        qemu="riscv64",
        debian="riscv64",
        aliases=("rv64",),
        instruction_set="riscv",
        llvm_options={"mabi": "lp64d", "mattr": ["+m", "+a", "+f", "+d", "+c"]},
    ),
    Target(
        name="mips",
        byteorder="big",
        pointer_bits=32,
        elf_machine=8,
        gnu_triple="mips-linux-gnu",
        zig_triple="mips-linux-musleabihf",
        qemu="mips",
        debian="mips",
        aliases=("mipseb",),
        instruction_set="mips32",
        signed_char=True,
        float_quirks=("legacy-nan",),
        strict_alignment=True,
        little_endian_twins=("mipsel",),
        llvm_options={"mcpu": "mips32r2", "mattr": ["+fpxx", "+nooddspreg"]},
    ),
)

TARGETS = {row.name: row for row in _ROWS}
_BY_ANY_NAME = {name: row for row in _ROWS for name in (row.name, *row.aliases)}
_LITTLE_ENDIAN_TWINS = {twin: row.name for row in _ROWS for twin in row.little_endian_twins}


def find_target(name: str) -> Target | None:
    """The target with this name or alias, in any letter case."""
    return _BY_ANY_NAME.get(name.strip().lower())


def get_target(name: str | Target) -> Target:
    """Like `find_target`, but an unknown name is an error that lists the known ones."""
    if isinstance(name, Target):
        return name
    if not isinstance(name, str):
        raise InputError(f"a target is a name such as 'powerpc64', not {name!r}")
    if target := find_target(name):
        return target
    spelled = name.strip().lower()
    hint = ""
    if twin := _LITTLE_ENDIAN_TWINS.get(spelled):
        hint = f" It is little-endian, so it is not {twin}, which is big-endian."
    elif close := difflib.get_close_matches(spelled, _BY_ANY_NAME, n=1):
        hint = f" Did you mean {_BY_ANY_NAME[close[0]].name!r}?"
    raise InputError(f"unknown target {name!r}.{hint} The targets are {', '.join(TARGETS)}.")
