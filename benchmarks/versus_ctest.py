"""Many short CTest tests on an emulated CPU: `crossrig test` against ctest with qemu.

    python -m benchmarks.versus_ctest [--tests N] [--rounds N] [--target TARGET]

Both run the programs of one build, two at a time, in turns. crossrig's time is the whole command's,
with its agent's start. It then runs twice on an agent that stays up, whose log shows each upload.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from crossrig_devices.targets import get_target
from crossrig_devices.transports.qemu import find_emulator, sysroot
from tests.agents import Agent
from tests.support import write_lab

LISTS = """
cmake_minimum_required(VERSION 3.22)
project(short C)
enable_testing()
add_executable(short short.c)
foreach(number RANGE 1 ${TESTS})
  add_test(NAME short_${number} COMMAND short ${number})
endforeach()
"""
SOURCE = "#include <stdio.h>\nint main(int argc, char **argv) { return puts(argv[1]) < 0; }\n"


def timed(argv, folder):
    """Seconds by the clock, and of CPU."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(argv, cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, sum(after[:2]) - sum(before[:2])


def build(folder, target, tests):
    (folder / "source").mkdir()
    (folder / "source/CMakeLists.txt").write_text(LISTS)
    (folder / "source/short.c").write_text(SOURCE)
    flags = [f"-DTESTS={tests}", "-DCMAKE_SYSTEM_NAME=Linux"]
    flags.append(f"-DCMAKE_C_COMPILER={target.gnu_triple}-gcc")
    flags.append(f"-DCMAKE_CROSSCOMPILING_EMULATOR={find_emulator(target)};-L;{sysroot(target)}")
    timed(["cmake", "-S", "source", "-B", "build", *flags], folder)
    timed(["cmake", "--build", "build"], folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--target", type=get_target, default="s390x")
    args = parser.parse_args()
    ours = [sys.executable, "-m", "crossrig", "test", "source", "--build-dir=build", "-j2"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build(folder, args.target, args.tests)
        ratios = []
        for _ in range(args.rounds):
            theirs = timed(["ctest", "-j2"], folder / "build")
            mine = timed([*ours, "--json=report.json"], folder)
            assert len(json.loads((folder / "report.json").read_text())["matrix"]) == args.tests
            ratios.append(mine[0] / theirs[0])
            for who, (clock, cpu) in (("ctest -j2", theirs), ("crossrig test -j2", mine)):
                print(f"{who}: {clock:.1f} s, {cpu:.1f} s of CPU", flush=True)
        spread = f"{min(ratios):.2f}–{max(ratios):.2f}"
        print(f"crossrig takes {statistics.median(ratios):.2f}× as long ({spread})")
        agent = Agent(folder / "agent", "--via=qemu", f"--target={args.target}")
        try:
            lab, sent = write_lab(folder / "lab.toml", board=agent.entry()), 0
            for which in ("first", "second"):
                timed([*ours, f"--lab={lab}", "--case=short_1"], folder)
                total = sum(event["size"] for event in agent.events("file_stored"))
                print(f"The {which} run uploads {total - sent:,} bytes")
                sent = total
        finally:
            agent.stop()


if __name__ == "__main__":
    main()
