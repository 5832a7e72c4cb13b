"""How many small cases a second a Python subject is judged at, on emulated s390x.

    python -m benchmarks.python_subject [ROUNDS]

It times whole runs of `crossrig check` with one worker, so Python's start on the device counts. The
same run on x86_64 shows what the emulator costs.
It exits with 1 if s390x gets under 2,000 cases a second by the clock.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_LEAST_RATE = 2000
_FLAGS = (
    "--subject=glue.py",
    "-n1",
    "--suite=broadcast",
    "--case=add/float32/*",
    "--json=report.json",
)


def cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure(device: str, folder: Path) -> tuple[int, float, float]:
    """The cases that passed, the seconds by the clock, and those of all processes' CPU."""
    command = [sys.executable, "-m", "crossrig", "check", *_FLAGS, f"--device={device}"]
    started, used = time.perf_counter(), cpu_seconds()
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    seconds, used = time.perf_counter() - started, cpu_seconds() - used
    (result,) = json.loads((folder / "report.json").read_text())["devices"]
    return result["suites"]["broadcast"]["passed"], seconds, used


def main(rounds: int = 3) -> int:
    rates = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "glue.py").write_text("def add(a, b):\n    return a + b\n")
        for device in ("s390x", "x86_64"):
            measure(device, folder)  # It fetches and builds.
            runs = [measure(device, folder) for _ in range(rounds)]
            cases, seconds, used = map(statistics.median, zip(*runs, strict=True))
            rates[device] = cases / seconds
            print(
                f"{device}: {cases:,.0f} cases, {rates[device]:,.0f} a second by the clock, "
                f"{cases / used:,.0f} a CPU second"
            )
    return int(rates["s390x"] < _LEAST_RATE)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
