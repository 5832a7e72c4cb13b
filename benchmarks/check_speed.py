"""How fast `crossrig check` is, and how its cost grows with the devices.

    python -m benchmarks.check_speed [default] [every-op] [devices] [--rounds N]

Each is timed after one run that builds everything. The subject with every op is
the reference runtime, given as a user's sources. Each process's CPU time and memory are
sampled ten times a second, and what the samples miss counts as the devices' own.
"""

import argparse
import contextlib
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[1]
FIVE = {"x86_64": "local"} | dict.fromkeys(("aarch64", "armv7", "powerpc", "powerpc64"), "qemu")
WORK = "default", "every-op", "devices"


class Cost(NamedTuple):
    cases: int
    seconds: float
    harness: float
    """CPU seconds, as are the next two."""
    agents: float
    devices: float
    harness_mib: float
    """The sum of its processes' peaks."""

    def __str__(self) -> str:
        own = self.harness + self.agents
        return (
            f"{self.cases:,} cases in {self.seconds:.1f} s; CPU: harness {self.harness:.1f} s, "
            f"agents {self.agents:.1f} s, devices {self.devices:.1f} s, so crossrig's share is "
            f"{own / (own + self.devices):.0%}; the harness took {self.harness_mib:.0f} MiB"
        )


def role_of(process: psutil.Process) -> str:
    words = " ".join(process.cmdline())
    if "python" not in process.name():
        return ""
    return "agents" if "crossrig_rpc" in words else "harness"


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(flags: Sequence[str], folder: Path) -> Cost:
    env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-m", "crossrig", "check", *flags, "--json=result.json"]
    seen: dict[int, tuple[str, float, int]] = {}
    before, started = children_cpu(), time.perf_counter()
    with (folder / "output").open("w") as output:
        check = psutil.Popen(command, cwd=folder, env=env, stdout=output, stderr=output)
    while check.poll() is None:
        with contextlib.suppress(psutil.Error):
            for process in (check, *check.children(recursive=True)):
                with contextlib.suppress(psutil.Error, OSError, IndexError):
                    if role := role_of(process):
                        status = Path(f"/proc/{process.pid}/status").read_text()
                        peak = int(status.partition("VmHWM:")[2].split()[0])
                        seen[process.pid] = role, sum(process.cpu_times()[:2]), peak
        with contextlib.suppress(psutil.TimeoutExpired):
            check.wait(0.1)
    seconds, total = time.perf_counter() - started, children_cpu() - before
    result = json.loads((folder / "result.json").read_text())
    assert result["verdict"] == "pass", (folder / "output").read_text()
    cpu, memory = Counter[str](), Counter[str]()
    for role, used, peak in seen.values():
        cpu[role] += used  # type: ignore[assignment]
        memory[role] += peak
    cases = sum(
        suite["passed"] for device in result["devices"] for suite in device["suites"].values()
    )
    rest = total - cpu.total()
    return Cost(cases, seconds, cpu["harness"], cpu["agents"], rest, memory["harness"] / 1024)


def in_turn(sides: Mapping[str, Sequence[str]], rounds: int, folder: Path) -> list[Cost]:
    """Each side's medians."""
    costs: dict[str, list[Cost]] = {name: [] for name in sides}
    for flags in sides.values():
        run([*flags, "--suite=params"] if "--subject" in flags else flags, folder)
    for _ in range(rounds):
        for name, flags in sides.items():
            costs[name].append(run(flags, folder))
    medians = [
        Cost(*map(statistics.median_low, zip(*each, strict=True))) for each in costs.values()
    ]
    for name, cost in zip(sides, medians, strict=True):
        print(f"  {name}: {cost}", flush=True)
    return medians


def lab_of(copies: int, folder: Path) -> list[str]:
    path = folder / f"lab-{copies}.toml"
    entries = [
        f'[devices.{target}-{copy}]\ntarget = "{target}"\nvia = "{via}"\n'
        for target, via in FIVE.items()
        for copy in range(copies)
    ]
    path.write_text("\n".join(entries))
    return [f"--lab={path}"]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("work", nargs="*", help=f"of {', '.join(WORK)}; all by default")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sources = sorted((ROOT / "harness/crossrig/c/runtime").rglob("*.c"))
        for work in options.work or WORK:
            print(work)
            if work == "devices":
                labs = {f"{5 * n} devices": lab_of(n, folder) for n in (1, 3)}
                five, fifteen = in_turn(labs, options.rounds, folder)
                print(
                    f"  the harness took {fifteen.harness / five.harness:.2f}× the CPU time "
                    f"and {fifteen.harness_mib / five.harness_mib:.2f}× the memory"
                )
                continue
            flags = ["--subject", *map(str, sources)] if work == "every-op" else []
            in_turn({work: flags}, options.rounds, folder)


if __name__ == "__main__":
    main()
