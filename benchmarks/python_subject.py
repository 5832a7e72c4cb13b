"""How many small cases a second a Python subject is judged at, on emulated s390x.

    python -m benchmarks.python_subject [ROUNDS]

It times whole runs of `crossrig check` with one worker, so Python's start on the device counts. The
same run on x86_64 shows what the emulator costs.
It exits with 1 if s390x gets under 2,000 cases a second.
"""

import json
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


def rate(device: str, folder: Path) -> tuple[float, int]:
    command = [sys.executable, "-m", "crossrig", "check", *_FLAGS, f"--device={device}"]
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    seconds = time.perf_counter() - started
    (result,) = json.loads((folder / "report.json").read_text())["devices"]
    cases = result["suites"]["broadcast"]["passed"]
    return cases / seconds, cases


def main(rounds: int = 3) -> int:
    devices = "s390x", "x86_64"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "glue.py").write_text("def add(a, b):\n    return a + b\n")
        runs = [[rate(each, folder) for each in devices] for _ in range(1 + rounds)]
    medians = []
    for device, results in zip(devices, zip(*runs[1:], strict=True), strict=True):
        medians.append(statistics.median(each for each, _ in results))
        print(f"{device}: {medians[-1]:,.0f} cases a second, over {results[0][1]:,} cases")
    return int(medians[0] < _LEAST_RATE)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
