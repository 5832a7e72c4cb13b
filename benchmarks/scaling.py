"""Time and peak memory at ten times the work.

    python -m benchmarks.scaling

Each size runs in a new harness with a new agent, so that peaks do not carry over.
"""

import itertools
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import crossrig
from tests.support import descendants


def peak_mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def measure(work: str, size: int) -> dict[str, float]:
    with (
        crossrig.Lab.open() as lab,
        lab.lease("x86_64") as device,
        tempfile.NamedTemporaryFile() as file,
    ):
        lib, one = device.load(crossrig.build(target=device.target)), np.ones((3, 2), np.float32)
        for _ in range(size if work == "MiB uploaded" else 0):
            file.write(os.urandom(1024) * 1024)
        file.flush()
        started = time.perf_counter()
        if work == "cases":
            sums = lib.map("add", itertools.repeat((one, one), size))
            assert sum(each[0, 0] == 2 for each in sums) == size
        else:
            device.put(file.name)
        figures = {"seconds": time.perf_counter() - started, "harness MiB": peak_mib(os.getpid())}
        for role, word in (("agent MiB", "crossrig-agent"), ("runner MiB", "crossrig-runner")):
            (pid,) = (pid for pid, command in descendants(os.getpid()).items() if word in command)
            figures[role] = peak_mib(pid)
        return figures


def main() -> None:
    crossrig.build(target="x86_64")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for work, size in (("cases", 100_000), ("MiB uploaded", 256)):
            small, large = (pool.apply(measure, (work, n)) for n in (size, 10 * size))
            print(f"{size:,} and {10 * size:,} {work}")
            for name, value in small.items():
                print(f"  {name}: {value:.2f} and {large[name]:.2f} ({large[name] / value:.2f}×)")


if __name__ == "__main__":
    main()
