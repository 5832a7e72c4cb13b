"""What the builds and inputs that `check` adds unasked cost a passing run, once it is built."""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
PLANTED = f"--subject={ROOT / 'tests/reach/planted.c'}"
KERNELS = f"--subject={ROOT / 'benchmarks/subjects/kernels.c'}"
LOADER = f"--subject={ROOT / 'examples/loader/fixed.c'}"
WITH_A_REFERENCE = PLANTED, '--function={call="magic_word(x[n], n)", reference="total.py:total"}'
WITH_A_BRANCH = PLANTED, '--function={call="if_avx2(x[n], n)", reference="total.py:total"}'
THREADS = f"--subject={ROOT / 'tests/reach/threads.c'}"
REFERENCE = "def total(x, n):\n    return int(x.astype('uint64').sum()) % 2**32\n"
RUNS = {
    "kernels": [f"--subject={ROOT / 'examples/kernels/fixed.c'}"],
    "a loader": [LOADER],
    "a format with steered files": [f"--subject={ROOT / 'tests/reach/matrices.c'}"],
    "a function with a magic number": [PLANTED, "--function=magic_word(x[n], n)"],
    "a function with an AVX2 branch": [PLANTED, "--function=if_avx2(x[n], n)"],
    "five kernels on powerpc alone": [KERNELS, "--device=powerpc"],
    "five kernels on this machine alone": [KERNELS, "--device=x86_64"],
    "a loader on powerpc alone": [LOADER, "--device=powerpc"],
    "a function on powerpc alone": [*WITH_A_REFERENCE, "--device=powerpc"],
    "an AVX2 branch on this machine alone": [*WITH_A_BRANCH, "--device=x86_64"],
    "a function that starts threads": [THREADS, "--function=fence_too_early(x)"],
}


def seconds(arguments, folder):
    """By the clock, and of CPU."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, "-m", "crossrig", "check", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, sum(after[:2]) - sum(before[:2])


def medians(rows):
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="a part of the names of the runs to time")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "total.py").write_text(REFERENCE)
        for name in (name for name in RUNS if args.only in name):
            pair = RUNS[name], [*RUNS[name], "--no-added-builds", "--no-steer"]
            rounds = [[seconds(each, folder) for each in pair] for _ in range(args.rounds + 1)]
            added, plain = (medians(side) for side in zip(*rounds[1:], strict=True))
            print(
                f"{name}: {added[0]:.2f} s, {added[0] / plain[0]:.2f} times that without; "
                f"{added[1]:.2f} s of CPU, {added[1] / plain[1]:.2f} times",
                flush=True,
            )


if __name__ == "__main__":
    main()
