"""Reads and renames the symbols of an ELF object. Not every toolchain has an objcopy."""

import io
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from crossrig.core.errors import BuildError
from crossrig.toolchain.prebuilt import archive_members
from crossrig_devices.elf import elf_cpu


class Symbol(NamedTuple):
    index_: int
    name: str
    defined: bool
    weak: bool
    is_function: bool


class Object:
    def __init__(self, label: str, data: bytes) -> None:
        self.label, self._data = label, data
        self.cpu = elf_cpu(data)
        try:
            self._elf = ELFFile(io.BytesIO(data))
            self._table = self._elf.get_section_by_name(".symtab")
            if self._elf["e_type"] != "ET_REL" or not self._table:
                raise ELFError("it is linked already")
            self.symbols = [
                Symbol(
                    index,
                    symbol.name,
                    symbol["st_shndx"] != "SHN_UNDEF",
                    symbol["st_info"]["bind"] == "STB_WEAK",
                    symbol["st_info"]["type"] == "STT_FUNC",
                )
                for index, symbol in enumerate(self._table.iter_symbols())
                if symbol["st_info"]["bind"] != "STB_LOCAL"
            ]
        except (ELFError, ValueError, OverflowError) as error:
            raise BuildError(
                f"{label} is not an ELF object: {error}. "
                'Save one with executable.mod.write_to_file("kernels.o").'
            ) from None

    @property
    def second_powerpc_abi(self) -> bool:
        return bool(self._elf["e_machine"] == "EM_PPC64" and self._elf["e_flags"] & 3 == 2)

    def renamed(self, names: Mapping[str, str]) -> bytes:
        """A longer copy of the table of names goes at the end, so nothing else moves."""
        elf, table, data = self._elf, self._table, bytearray(self._data)
        strings = bytearray(table.stringtable.data())

        def put(at: int, width: int, value: int) -> None:
            data[at : at + width] = value.to_bytes(width, "little" if elf.little_endian else "big")

        for symbol in self.symbols:
            if symbol.name in names:
                put(table["sh_offset"] + symbol.index_ * table["sh_entsize"], 4, len(strings))
                strings += names[symbol.name].encode() + b"\0"
        word = elf.elfclass // 8
        offset_field = elf["e_shoff"] + table["sh_link"] * elf["e_shentsize"] + 8 + 2 * word
        put(offset_field, word, len(data))
        put(offset_field + word, word, len(strings))
        return bytes(data + strings)


def read_objects(path: Path) -> list[Object]:
    """From an object, a static library, or the .tar that `export_library` writes."""
    try:
        with path.open("rb") as file:
            if file.read(8) == b"!<arch>\n":
                members = [file.read(size) for size in archive_members(file)]
            elif tarfile.is_tarfile(path):
                with tarfile.open(path) as tar:
                    members = [each.read() for each in map(tar.extractfile, tar) if each]
            else:
                return [Object(str(path), path.read_bytes())]
    except (OSError, EOFError, tarfile.TarError) as error:
        raise BuildError(f"cannot read {path}: {error}") from None
    if not (objects := [Object(str(path), data) for data in members if elf_cpu(data)]):
        raise BuildError(f"{path} holds no ELF object. Compile for TVM's llvm target.")
    return objects
