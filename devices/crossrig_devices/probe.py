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


def own_target() -> Target | None:
    """This machine's target, or None if the table has no row for it."""
    target = find_target(platform.machine())
    # The kernel says "mips" for either byte order.
    return target if target and target.byteorder == sys.byteorder else None


def runs_natively(target: Target) -> bool:
    own = own_target()
    return target == own or (own == TARGETS["x86_64"] and target.name == "i686" and _runs_i686())


@functools.cache
def _runs_i686() -> bool:
    """A kernel may be built or booted without 32-bit support, so try a program: exit(42)."""
    base, code = 0x8048000, bytes.fromhex("b801000000 bb2a000000 cd80")
    size = 52 + 32 + len(code)
    header = struct.pack(
        "<4s3B9xHHIIIII6H", b"\x7fELF", 1, 1, 1, 2, 3, 1, base + 84, 52, 0, 0, 52, 32, 1, 0, 0, 0
    )
    segment = struct.pack("<8I", 1, 0, base, base, size, size, 5, 4096)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "exit42")
        program.write_bytes(header + segment + code)
        program.chmod(0o700)
        try:
            return subprocess.run([program], timeout=10, check=False).returncode == 42
        except (OSError, subprocess.TimeoutExpired):
            return False


def own_memory_bytes() -> int:
    return max(0, os.sysconf("SC_PHYS_PAGES")) * os.sysconf("SC_PAGE_SIZE")
