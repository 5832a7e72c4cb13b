"""Checks a 5 GiB safetensors file on two 32-bit devices, and shows each process's peak memory.

    python benchmarks/large_params.py [--gib 5] [--device NAME]...

It needs free disk for the file, and as much again for each device's store. It exits with 1 if the
check fails or any process passes 300 MB.
"""

import argparse
import contextlib
import json
import re
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

LIMIT_MB = 300
ROW_BYTES = 1 << 20
ROLES = ("harness", "agent", "runner")


def write_file(path: Path, rows: int) -> int:
    """One tensor has 13/16 of the data: at 5 GiB, more than 32 bits can count. Returns how many."""
    heights = [rows * 13 // 16]
    while sum(heights) < rows:
        heights.append(min(1 + len(heights) % 24, rows - sum(heights)))
    header, start = {}, 0
    for number, height in enumerate(heights):
        dtype, width = (("F32", 4), ("BF16", 2), ("I64", 8))[number % 3]
        header[f"layer.{number}"] = {
            "dtype": dtype,
            "shape": [height, ROW_BYTES // width],
            "data_offsets": [start, start := start + height * ROW_BYTES],
        }
    text, random = json.dumps(header).encode(), np.random.PCG64(0)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _ in range(rows):
            file.write(random.random_raw(ROW_BYTES // 8))
    return len(heights)


def role_of(process: psutil.Process) -> str:
    """A runner is whatever an agent starts, with its emulator. The harness has several workers."""
    agents = [each.name() == "crossrig-agent" for each in (process, *process.parents())]
    return "agent" if agents[0] else "runner" if any(agents) else "harness"


def watch(check: psutil.Popen) -> dict[str, float]:
    """The kernel keeps each process's peak, so sampling misses only the last moments."""
    peaks = dict.fromkeys(ROLES, 0.0)
    while check.poll() is None:
        for process in (check, *check.children(recursive=True)):
            with contextlib.suppress(psutil.Error, OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                if found := re.search(r"VmHWM:\s*(\d+) kB", status):
                    role = role_of(process)
                    peaks[role] = max(peaks[role], int(found[1]) * 1024 / 1e6)
        time.sleep(0.2)
    return peaks


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=5)
    parser.add_argument("--device", action="append")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="large-params-") as folder:
        path = Path(folder, "large.safetensors")
        tensors = write_file(path, int(args.gib * 1024))
        size_mb = path.stat().st_size / 1e6
        command = [sys.executable, "-m", "crossrig", "check", "--suite=params", f"--params={path}"]
        command += [f"--device={name}" for name in args.device or ("armv7", "powerpc")]
        check = psutil.Popen(command, stdin=subprocess.DEVNULL)
        peaks = watch(check)
    print(f"\n{tensors} tensors, {size_mb:,.0f} MB. The largest process of each kind:")
    for role, peak in peaks.items():
        print(f"{role:8}{peak:5.0f} MB  {peak / size_mb:.1%} of the file")
    return int(check.returncode != 0 or not all(0 < peak < LIMIT_MB for peak in peaks.values()))


if __name__ == "__main__":
    sys.exit(main())
