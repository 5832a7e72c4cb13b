"""The two sides of a comparison, a released commit and today's code, and what a command costs."""

import contextlib
import os
import resource
import subprocess
import sys
import time
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[1]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    mib: float
    """The peak of all its processes together, or 0 if that was not measured."""
    output: str


class Side:
    """Runs one tree's `crossrig` on this Python, in a folder of its own."""

    def __init__(self, name: str, tree: Path, folder: Path) -> None:
        self.name, self.folder = name, folder
        self.project = folder / "project"
        """Where its commands run."""
        project = tomllib.loads((tree / "pyproject.toml").read_text())["project"]
        own = folder / "installed"
        (metadata := own / "crossrig-0.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: crossrig\nVersion: 0\n")
        with (metadata / "entry_points.txt").open("w") as file:
            for group, points in project["entry-points"].items():
                print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=file)
        module, _, function = project["scripts"]["crossrig"].partition(":")
        (own / "bin").mkdir()
        command = own / "bin" / "crossrig"
        command.write_text(  # With the imports of the script that pip writes.
            f"#!{sys.executable}\nimport re, sys\nfrom {module} import {function}\n"
            f"sys.exit({function}())\n"
        )
        command.chmod(0o755)
        packages = [tree / part for part in ("devices", "rpc", "harness")]
        self.env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        self.env["PYTHONPATH"] = os.pathsep.join(map(str, [*packages, own]))
        self.bin = command.parent

    @classmethod
    def of_commit(cls, commit: str, folder: Path) -> "Side":
        (tree := folder / "tree").mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        return cls(commit, tree, folder / "work")

    def run(
        self,
        argv: Sequence[str],
        status: int = 0,
        env: Mapping[str, str] | None = None,
        *,
        watch_memory: bool = False,
    ) -> Cost:
        """Watching its memory slows it, so do not use the times of such a run."""
        variables = {**self.env, **(env or {})}
        variables["PATH"] = f"{self.bin}{os.pathsep}{variables['PATH']}"
        before, started, peak = _children_cpu(), time.perf_counter(), 0
        with (self.folder / "output").open("w") as output:
            process = subprocess.Popen(
                argv, cwd=self.project, env=variables, stdout=output, stderr=output
            )
        while watch_memory and process.poll() is None:
            peak = max(peak, _memory(process.pid))
            time.sleep(0.03 if time.perf_counter() - started < 1 else 0.15)
        process.wait()
        seconds, said = time.perf_counter() - started, (self.folder / "output").read_text()
        assert process.returncode == status, f"{self.name}: {argv}: {process.returncode}\n{said}"
        return Cost(seconds, _children_cpu() - before, peak / 2**20, said)


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _memory(pid: int) -> int:
    """The proportional set size of a process and its descendants: a shared page counts once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total
