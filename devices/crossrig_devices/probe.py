"""Finds out what the machine that this process runs on is."""

import functools
import os
import platform
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from crossrig_devices.targets import TARGETS, Target, find_target

EMULATED = "CROSSRIG_EMULATED"
"""Set for a deployed agent whose whole machine is emulated, as an Android emulator is."""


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


def exit_42(target: Target) -> bytes:
    """The smallest ELF executable for a 32-bit target. It exits with status 42."""
    base, code = 0x10000000, bytes.fromhex(target.exit_42_code)
    size = 52 + 32 + len(code)
    order, encoding = ("<", 1) if target.byteorder == "little" else (">", 2)
    flags = target.elf_flags
    identity = struct.pack("4s3B9x", b"\x7fELF", 1, encoding, 1)
    header = struct.pack(
        f"{order}HHIIIII6H", 2, target.elf_machine, 1, base + 84, 52, 0, flags, 52, 32, 1, 0, 0, 0
    )
    segment = struct.pack(f"{order}8I", 1, 0, base, base, size, size, 5, 4096)
    return identity + header + segment + code


@functools.cache
def _kernel_runs(target: Target) -> bool:
    """A CPU or a kernel may lack 32-bit support, so try a program."""
    if Path("/proc/sys/fs/binfmt_misc", f"qemu-{target.qemu}").exists():
        return False  # It would run, but under emulation.
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "exit42")
        program.write_bytes(exit_42(target))
        program.chmod(0o700)
        try:
            return subprocess.run([program], timeout=10, check=False).returncode == 42
        except (OSError, subprocess.TimeoutExpired):
            return False


def own_memory_bytes() -> int:
    return max(0, os.sysconf("SC_PHYS_PAGES")) * os.sysconf("SC_PAGE_SIZE")
