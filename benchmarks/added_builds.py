"""What the builds and inputs that `check` adds unasked cost a passing run, once it is built."""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PLANTED = f"--subject={ROOT / 'tests/reach/planted.c'}"
RUNS = {
    "kernels": [f"--subject={ROOT / 'examples/kernels/fixed.c'}"],
    "a loader": [f"--subject={ROOT / 'examples/loader/fixed.c'}"],
    "a format with steered files": [f"--subject={ROOT / 'tests/reach/matrices.c'}"],
    "a function with a magic number": [PLANTED, "--function=magic_word(x[n], n)"],
    "a function with an AVX2 branch": [PLANTED, "--function=if_avx2(x[n], n)"],
}


def cpu_seconds(arguments, folder):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "crossrig", "check", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments in RUNS.items():
            cpu_seconds(arguments, folder)
            pair = arguments, [*arguments, "--no-added-builds", "--no-steer"]
            times = [[cpu_seconds(each, folder) for each in pair] for _ in range(rounds)]
            added, plain = (statistics.median(column) for column in zip(*times, strict=True))
            print(f"{name}: {added:.2f} s of CPU, {plain:.2f} s without, {added / plain:.2f} times")


if __name__ == "__main__":
    main()
