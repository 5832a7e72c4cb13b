"""Names the code at an address in an artifact."""

import bisect
import functools
import hashlib
import re
import shutil
import struct
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from crossrig.toolchain import call_decoding
from crossrig.toolchain.artifact import Artifact
from crossrig_devices import host_programs

END_OF_SUBJECT = "crossrig_end_of_subject"
_END_OF_COLD_SUBJECT = "crossrig_end_of_cold_subject"
_STT_FUNC = 2


class FunctionSymbol(NamedTuple):
    start: int
    end: int
    name: str


class CodePlace(NamedTuple):
    function: str
    line: str = ""
    """Such as "/src/loader.c:23", where there is debug information."""

    def __str__(self) -> str:
        return f"{self.function} ({self.line.rpartition('/')[2]})" if self.line else self.function


class Symbols:
    """Empty for an artifact that is stripped or cannot be read."""

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self._thumb_bit = int(artifact.target.thumb_bit)
        self._code_start, self._code = 0, b""
        try:
            with artifact.path.open("rb") as file:
                elf = ELFFile(file)
                found, text = _read_functions(elf), elf.get_section_by_name(".text")
                if text:
                    self._code_start, self._code = text["sh_addr"], text.data()
        except (OSError, ELFError, struct.error):
            found = []
        self.starts = {function.name: function.start for function in found}
        # Of several names for one address, the last is used: memcpy, not __libc_memcpy.
        self._functions = sorted(found, key=lambda each: (each.start, -len(each.name)))
        self.places = functools.cache(self._places)

    def function_at(self, address: int) -> FunctionSymbol | None:
        index = bisect.bisect_right(self._functions, address, key=lambda each: each.start)
        function = self._functions[index - 1] if index else None
        return function if function and address < function.end else None

    def name_at(self, address: int) -> str:
        function = self.function_at(address)
        return _plain(function.name) if function else ""

    def callee(self, return_address: int) -> int | None:
        end = max((return_address & ~self._thumb_bit) - self._code_start, 0)
        code = self._code[max(end - call_decoding.CALL_BYTES, 0) : end].rjust(
            call_decoding.CALL_BYTES, b"\0"
        )
        return call_decoding.callee(self._artifact.target, code, return_address)

    def in_subject(self, address: int) -> bool:
        """See c/runner/boundary.c. Ordinary code starts at _start, with cold code before it."""
        function = self.function_at(address)
        if function is None or function.name in ("_start", "__start"):
            return False
        entry = self.starts.get("_start", self.starts.get("__start", 0))
        return address < self.starts.get(_END_OF_COLD_SUBJECT, 0) or (
            entry <= address < self.starts.get(END_OF_SUBJECT, 0)
        )

    def _places(self, address: int) -> list[CodePlace]:
        """The function there, then those that it was inlined into."""
        function = self.function_at(address)
        if function is None:
            return []
        lines = _addr2line(self._artifact, address)
        places = [
            CodePlace(_plain(name), _file_and_line(line))
            for name, line in zip(lines[::2], lines[1::2], strict=False)
        ]
        # Without a line, addr2line has only guessed from the symbols, and on some CPUs badly.
        if places and (places[0].line or function.name.startswith("_Z")) and lines[0] != "??":
            return places
        return [CodePlace(_plain(function.name))]


@functools.lru_cache(maxsize=16)
def symbols_of(artifact: Artifact) -> Symbols:
    return Symbols(artifact)


def _read_functions(elf: ELFFile) -> list[FunctionSymbol]:
    descriptors = elf.get_section_by_name(".opd")
    pointers = descriptors.data() if descriptors else b""
    found = []
    for name, start, size in _function_symbols(elf):
        if descriptors and 0 <= (at := start - descriptors["sh_addr"]) < len(pointers):
            start = int.from_bytes(pointers[at : at + 8], "big")  # powerpc64's first ABI
        elif elf["e_machine"] == "EM_ARM":
            start &= ~1  # The low bit marks Thumb code.
        found.append(FunctionSymbol(start, start + size, name))
    return found


def _function_symbols(elf: ELFFile) -> Iterator[tuple[str, int, int]]:
    """Each name, address and size. pyelftools' own iterator takes many times as long."""
    table = elf.get_section_by_name(".symtab")
    if table is None:
        return
    names, order = elf.get_section(table["sh_link"]).data(), "<" if elf.little_endian else ">"
    wide = elf.elfclass == 64
    for row in struct.iter_unpack(order + ("IBxHQQ" if wide else "IIIBxH"), table.data()):
        info, section, address, size = row[1:] if wide else (*row[3:], *row[1:3])
        if info & 0xF == _STT_FUNC and section:
            name = names[row[0] : names.find(b"\0", row[0])]
            yield name.decode(errors="replace"), address, size


def _addr2line(artifact: Artifact, address: int) -> list[str]:
    names = "llvm-addr2line", f"{artifact.target.gnu_triple}-addr2line", "addr2line"
    for tool in filter(None, map(shutil.which, names)):
        argv = [tool, "-f", "-i", "-C", "-e", str(artifact.path.absolute()), hex(address)]
        try:
            done = host_programs.run(argv, timeout=60, check=True)
        except (OSError, subprocess.SubprocessError):
            continue
        return done.stdout.decode(errors="replace").splitlines()
    return []


def _plain(name: str) -> str:
    """Without parameters and the compiler's suffixes, which differ from target to target."""
    name = name.replace("(anonymous namespace)::", "").lstrip(".")
    name = re.sub(r"(?<!operator)\(.*", "", name)
    return re.sub(r"\.(cold|part|isra|constprop|lto_priv|llvm)\b.*", "", name)


def _file_and_line(line: str) -> str:
    found = re.match(r"(.+:[1-9]\d*)( \(discriminator \d+\))?$", line)
    return found[1] if found else ""


@functools.lru_cache(16)
def code_digest(artifact: Artifact) -> str:
    """Of what is loaded, since debug information differs even with a flag that changes nothing."""
    digest = hashlib.sha256(repr([digest for _, digest in artifact.files]).encode())
    with artifact.path.open("rb") as file:
        for section in ELFFile(file).iter_sections():
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_type"] != "SHT_NOTE":
                digest.update(section.data())
    return digest.hexdigest()
