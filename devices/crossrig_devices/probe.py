"""Finds out what a machine is, and above all the one that this process runs on."""

import contextlib
import functools
import os
import platform
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from crossrig_devices import host_programs
from crossrig_devices.targets import TARGETS, Extension, Feature, Target, find_target

EMULATED = "CROSSRIG_EMULATED"
"""Set for a deployed agent whose whole machine is emulated, as an Android emulator is."""

_LARGEST_PAGE = 1 << 16
_BINFMT = Path("/proc/sys/fs/binfmt_misc")
_CPUINFO = Path("/proc/cpuinfo")
_FEATURE_LINE = re.compile(r"^(?:flags|features|isa|cpu)\s*:(.*)", re.IGNORECASE | re.MULTILINE)


def own_target() -> Target | None:
    """This machine's target, or None if the table has no row for it."""
    target = find_target(platform.machine())
    # The kernel says "mips" for either byte order.
    return target if target and target.byteorder == sys.byteorder else None


def runs_natively(target: Target) -> bool:
    own = own_target()
    return target == own or (target == narrower(own) and _kernel_runs(target))


def narrower(target: Target | None) -> Target | None:
    """The 32-bit target that some CPUs of this one also execute."""
    return TARGETS[target.narrower] if target and target.narrower else None


def exit_42(target: Target, first: str = "") -> bytes:
    """An executable that runs the machine code `first`, and exits with status 42."""
    return executable(target, f"{first} {target.exit_42_code}")


def executable(target: Target, machine_code: str) -> bytes:
    """The smallest ELF executable that holds code, written as in the table of targets."""
    order, encoding, step = ("<", 1, -1) if target.byteorder == "little" else (">", 2, 1)
    code = b"".join(bytes.fromhex(group)[::step] for group in machine_code.split())
    wide, base = target.pointer_bits == 64, 0x10000000
    word, header_size, segment_size = ("Q", 64, 56) if wide else ("I", 52, 32)
    start = header_size + segment_size
    size = start + len(code)
    identity = struct.pack("4s3B9x", b"\x7fELF", 1 + wide, encoding, 1)
    header = struct.pack(
        f"{order}HHI3{word}I6H",
        *(2, target.elf_machine, 1, base + start, header_size, 0, target.elf_flags),
        *(header_size, segment_size, 1, 0, 0, 0),
    )
    if wide:
        segment = struct.pack(f"{order}2I6Q", 1, 5, 0, base, base, size, size, _LARGEST_PAGE)
    else:
        segment = struct.pack(f"{order}8I", 1, 0, base, base, size, size, 5, _LARGEST_PAGE)
    return identity + header + segment + code


@functools.cache
def _kernel_runs(target: Target) -> bool:
    """A CPU or a kernel may lack 32-bit support, so try a program."""
    # Unlike Path.exists, this does not raise where SELinux denies a look, as on Android.
    if os.path.exists(_BINFMT / f"qemu-{target.qemu}"):  # noqa: PTH110
        return False  # It would run, but under emulation.
    try:
        with tempfile.TemporaryDirectory() as folder:
            program = Path(folder, "exit42")
            program.write_bytes(exit_42(target))
            program.chmod(0o700)
            return host_programs.run([program], timeout=10).returncode == 42
    except (OSError, subprocess.TimeoutExpired):
        return False


def features_in(cpuinfo: str, targets: Iterable[Target]) -> tuple[str, ...]:
    """The features of those targets that the text of /proc/cpuinfo shows."""
    return _shown(cpuinfo, [feature for target in targets for feature in target.features])


def _shown(cpuinfo: str, rows: Iterable[Feature | Extension]) -> tuple[str, ...]:
    words = set(re.findall(r"\w+", " ".join(_FEATURE_LINE.findall(cpuinfo)).lower()))
    found = (row.name for row in rows if any(re.fullmatch(row.cpuinfo, word) for word in words))
    return tuple(dict.fromkeys(found))


def vector_bits_in(length_file: str) -> int:
    """From the text of a `Feature.length_file`. 0 if it gives none."""
    return 8 * int(length_file) if re.fullmatch(r"\s*[0-9]{1,4}\s*", length_file) else 0


def own_features(target: Target) -> tuple[tuple[str, ...], int]:
    """This machine's features, and the length of its vectors if that varies and Linux tells it."""
    names = features_in(_read(_CPUINFO), [target])
    files = [f.length_file for f in target.features if f.length_file and f.name in names]
    return names, vector_bits_in(_read(Path(files[0]))) if files else 0


@functools.cache
def own_extensions(target: Target) -> tuple[str, ...]:
    return _shown(_read(_CPUINFO), target.extensions)


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace")
    return ""


def own_memory_bytes() -> int:
    return max(0, os.sysconf("SC_PHYS_PAGES")) * os.sysconf("SC_PAGE_SIZE")
