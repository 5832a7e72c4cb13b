"""Reads which CPU an executable is for, from its ELF header."""

from dataclasses import dataclass

from crossrig_devices.targets import TARGETS, ByteOrder, Target

HEADER_BYTES = 20


@dataclass(frozen=True)
class ElfCpu:
    machine: int
    pointer_bits: int
    byteorder: ByteOrder

    @property
    def target(self) -> Target | None:
        for row in TARGETS.values():
            if self == ElfCpu(row.elf_machine, row.pointer_bits, row.byteorder):
                return row
        return None

    def __str__(self) -> str:
        if self.target:
            return self.target.name
        return f"a {self.pointer_bits}-bit {self.byteorder}-endian CPU (ELF machine {self.machine})"


def elf_cpu(header: bytes) -> ElfCpu | None:
    """The CPU that a file's first `HEADER_BYTES` name, or None if it is not ELF."""
    if len(header) < HEADER_BYTES or header[:4] != b"\x7fELF":
        return None
    order: ByteOrder = "big" if header[5] == 2 else "little"
    return ElfCpu(int.from_bytes(header[18:20], order), 64 if header[4] == 2 else 32, order)
