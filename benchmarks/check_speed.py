"""How fast everyday runs are beside the released commit's, as a table for docs/performance.md.

    python -m benchmarks.check_speed [--rounds N] [--all | ROW...]

The two sides run in turn, after a run that builds everything and one that measures the memory of
all processes together. Times are medians. With no row named, it runs the everyday ones.
The subjects in benchmarks/subjects were written after the tuning, and nothing was tuned to them.
"""

import argparse
import contextlib
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.sides import ROOT, Cost, Side
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.targets import get_target
from tests.agents import Agent
from tests.hub.hubs import Hub
from tests.remote.rigs import Board
from tests.support import wait_until, write_lab

RELEASED = "d9b22fe"
SUBJECTS = Path(__file__).with_name("subjects")
Lab = Callable[[Side], contextlib.AbstractContextManager[dict[str, str]]]
"""Sets up a side's devices, and gives the variables that lead to them."""


@contextlib.contextmanager
def built_in(side: Side) -> Iterator[dict[str, str]]:
    yield {}


@contextlib.contextmanager
def running_agent(side: Side) -> Iterator[dict[str, str]]:
    agent = Agent(side.folder / "agent", "--via=qemu", "--target=powerpc", env=side.env)
    try:
        yield {"CROSSRIG_LAB": str(write_lab(side.folder / "agent.toml", board=agent.entry()))}
    finally:
        agent.stop()


@contextlib.contextmanager
def through_hub(side: Side) -> Iterator[dict[str, str]]:
    prefix = "env", f"PYTHONPATH={side.env['PYTHONPATH']}"
    with contextlib.closing(Hub(side.folder / "hub", prefix=prefix)) as hub:
        hub.add_agent("board", "--via=qemu", "--target=powerpc", env=side.env)
        wait_until(hub.states)
        yield {"CROSSRIG_LAB": hub.lab()}


@contextlib.contextmanager
def over_ssh(side: Side) -> Iterator[dict[str, str]]:
    with Board(side.folder / "board") as board:
        board.connect_directly()
        lab = write_lab(side.folder / "ssh.toml", board={"via": board.via, "agent": "host"})
        yield {**board.env, "CROSSRIG_LAB": str(lab)}


class Row(NamedTuple):
    title: str
    command: str
    status: int = 0
    build_with: str = ""
    """Flags that keep the first run to building."""
    lab: Lab = built_in


_FUNCTIONS = "crossrig check --subject functions.c"
_TEN = " ".join(f"--function 'scale_{n}(x[n], y[n], n)'" for n in range(10))
_NINE = "--case 'add/float32/each rank/*'"
_EXAMPLE = f"crossrig check --subject {shlex.quote(str(ROOT))}/examples"
_KERNELS = "crossrig check --subject kernels.c"
_BUILDS = "--suite=platform"
EVERYDAY = {
    "function": Row("One function on five CPUs", f"{_FUNCTIONS} --function 'dot(a[n], b[n], n)'"),
    "case": Row("Nine cases on one device", f"crossrig check --device powerpc {_NINE}"),
    "test": Row("One empty program under `crossrig test`", "crossrig test --program 'one/*.c'"),
    "default": Row("The default `check`", "crossrig check", 0, "--suite=backends"),
    "loader": Row("A safetensors loader", "crossrig check --subject loader.c", 0, _BUILDS),
    "kernels": Row("Five kernels", _KERNELS, 0, _BUILDS),
    "runtime": Row("An ONNX runtime", "crossrig check --subject runtime.c", 0, _BUILDS),
    "exec": Row("`crossrig exec` under `hold`", "crossrig hold powerpc -- python time_exec.py"),
    "failing": Row("One function that fails", f"{_FUNCTIONS} --function 'word(p[4])'", 1),
    "pytest": Row("pytest, three tests on five CPUs", "python -m pytest -q -p no:labgrid first"),
    "python": Row("Python, a call on each of five CPUs", "python one_call.py"),
}
ROWS = EVERYDAY | {
    "agent": Row("Nine cases on a running agent", f"crossrig check {_NINE}", lab=running_agent),
    "hub": Row("The kernels on one device, through a hub", _KERNELS, lab=through_hub),
    "ssh": Row("The kernels on one device, over ssh", _KERNELS, lab=over_ssh),
    "functions": Row("Ten functions", f"{_FUNCTIONS} {_TEN}"),
    "programs": Row("Ten empty programs", "crossrig test --program 'ten/*.c'"),
    "example-loader": Row("examples/loader/fixed.c", f"{_EXAMPLE}/loader/fixed.c"),
    "example-kernels": Row("examples/kernels/fixed.c", f"{_EXAMPLE}/kernels/fixed.c"),
    "failing-loader": Row("examples/loader/buggy.c", f"{_EXAMPLE}/loader/buggy.c", 1),
    "failing-kernels": Row("examples/kernels/buggy.c", f"{_EXAMPLE}/kernels/buggy.c", 1),
}


def furnish(folder: Path) -> None:
    """What the rows' commands need in their folder."""
    shutil.copytree(SUBJECTS, folder)
    shutil.copytree(ROOT / "examples/first", folder / "first")
    for name, count in ("one", 1), ("ten", 10):
        (folder / name).mkdir()
        for number in range(count):
            shutil.copy(folder / "empty.c", folder / name / f"empty_{number}.c")
    compiler = find_toolchain(get_target("powerpc")).cc
    subprocess.run([*compiler, "-static", "empty.c", "-o", "empty"], cwd=folder, check=True)


def cases_in(output: str) -> str:
    """From the last line of crossrig's or pytest's report."""
    counts = re.findall(r"([\d,]+) (?:passed|failed|unsupported)", output.splitlines()[-1])
    return f"{sum(int(each.replace(',', '')) for each in counts):,}" if counts else ""


def seconds_of(cost: Cost) -> float:
    """A command may time a step of its own."""
    own = re.search(r"^each took ([\d.]+) s$", cost.output, re.MULTILINE)
    return float(own[1]) if own else cost.seconds


def compare(row: Row, sides: list[Side], rounds: int) -> str:
    argv = [sys.executable if word == "python" else word for word in shlex.split(row.command)]
    with contextlib.ExitStack() as labs:
        variables = {side: labs.enter_context(row.lab(side)) for side in sides}
        watched, timed = {}, {side: list[Cost]() for side in sides}
        for side in sides:
            side.run([*argv, *row.build_with.split()], row.status, variables[side])
            watched[side] = side.run(argv, row.status, variables[side], watch_memory=True)
        for _ in range(rounds):
            for side in sides:
                timed[side].append(side.run(argv, row.status, variables[side]))
    old, new = (statistics.median(map(seconds_of, timed[side])) for side in sides)
    cpu = [statistics.median(cost.cpu_seconds for cost in timed[side]) for side in sides]
    cells = [
        row.title,
        " → ".join(filter(None, (cases_in(timed[side][0].output) for side in sides))),
        f"{old:.3g} → {new:.3g}",
        f"**{old / new:.1f}×**",
        " → ".join(f"{each:.1f}" for each in cpu),
        " → ".join(f"{watched[side].mib:.0f}" for side in sides),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"there is no row {min(unknown)}")
    names = options.rows or list(ROWS if options.all else EVERYDAY)
    with tempfile.TemporaryDirectory() as name:
        sides = [Side.of_commit(RELEASED, Path(name, "old")), Side("now", ROOT, Path(name, "new"))]
        for side in sides:
            furnish(side.project)
        print(f"| Run, {RELEASED} → now | Cases | Seconds | As fast | CPU seconds | Peak MiB |")
        print("|---|---|---|---|---|---|")
        for each in names:
            print(compare(ROWS[each], sides, options.rounds), flush=True)


if __name__ == "__main__":
    main()
