"""Times one function on the five built-in devices against the default `crossrig check`.

    python -m benchmarks.functions [ROUNDS]

Both are built first, and then they take turns. It exits with 1 if the function takes over a third
as long.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SUBJECT = Path(__file__).parents[1] / "tests/functions/correct.c"
FUNCTION = ["--subject", str(SUBJECT), "--function", "dot_f32(a[n], b[n], n)"]


def seconds(flags: list[str]) -> float:
    command = [sys.executable, "-m", "crossrig", "check", *flags]
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        return time.perf_counter() - started


def main(rounds: int = 3) -> int:
    seconds(FUNCTION)
    seconds(["--case", "add/float32/length/*"])  # It builds all that the default run does.
    times = [(seconds(FUNCTION), seconds([])) for _ in range(rounds)]
    function, default = map(statistics.median, zip(*times, strict=True))
    print(f"one function {function:.1f} s, default check {default:.1f} s: {function / default:.2f}")
    return int(3 * function > default)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
