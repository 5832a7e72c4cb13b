"""The table of targets. A new target is one more row."""

import difflib
from dataclasses import dataclass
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


# fmt: off
_ROWS = (
    Target("x86_64", "little", 64, 62, "x86_64-linux-gnu", "x86_64-linux-musl",
           "x86_64", "amd64", ("amd64", "x86-64", "x64")),
    Target("i686", "little", 32, 3, "i686-linux-gnu", "x86-linux-musl",
           "i386", "i386", ("i386", "i586", "x86")),
    Target("aarch64", "little", 64, 183, "aarch64-linux-gnu", "aarch64-linux-musl",
           "aarch64", "arm64", ("arm64", "arm64-v8a")),
    Target("armv7", "little", 32, 40, "arm-linux-gnueabihf", "arm-linux-musleabihf",
           "arm", "armhf", ("armhf", "armv7l", "armv7a", "armv8l", "armeabi-v7a")),
    Target("powerpc64", "big", 64, 21, "powerpc64-linux-gnu", "powerpc64-linux-musl",
           "ppc64", "ppc64", ("ppc64",)),
    Target("powerpc", "big", 32, 20, "powerpc-linux-gnu", "powerpc-linux-musleabihf",
           "ppc", "powerpc", ("ppc", "ppc32")),
    Target("s390x", "big", 64, 22, "s390x-linux-gnu", "s390x-linux-musl",
           "s390x", "s390x"),
    Target("riscv64", "little", 64, 243, "riscv64-linux-gnu", "riscv64-linux-musl",
           "riscv64", "riscv64", ("rv64",)),
    Target("mips", "big", 32, 8, "mips-linux-gnu", "mips-linux-musleabihf",
           "mips", "mips", ("mipseb",)),
)
# fmt: on

TARGETS = {row.name: row for row in _ROWS}
_BY_ANY_NAME = {name: row for row in _ROWS for name in (row.name, *row.aliases)}

# One or two letters away from a big-endian target, so a spelling hint would mislead.
_LITTLE_ENDIAN_TWINS = {
    "ppc64le": "powerpc64",
    "ppc64el": "powerpc64",
    "powerpc64le": "powerpc64",
    "ppcle": "powerpc",
    "powerpcle": "powerpc",
    "mipsel": "mips",
}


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
