"""Scores the lines that findings name, and measures what finding them costs.

    python -m benchmarks.locating planted [NAME]...
    python -m benchmarks.locating cost

`planted` takes each fault that is planted in the tests' C and shows on only some devices, and
compares the first finding's line with the fault's own. A NAME is a fault's, or a set's.
`cost` times a failing function, and a failing test of a generated project of 20,000 lines, with and
without `--explain`.
"""

import argparse
import difflib
import os
import re
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import crossrig
from crossrig.cases.suite import Job
from crossrig.check.results import Results
from crossrig.subjects.variants import Variant
from crossrig.suites.params.exchange import pairs, running
from tests.checking import check_parts
from tests.formats import test_faults as format_faults
from tests.functions import faults as function_faults
from tests.functions.support import job_of
from tests.planted import planting
from tests.reach.test_planted import PLANTED as _GUARDED
from tests.views import test_kernels as view_faults

_NEAR, _SECONDS = 2, 120
_X86 = "x86_64@nehalem x86_64@haswell"
_GUARDS = {
    "if_avx2": _X86,
    "elif_sse4": _X86,
    "by_own_macro": _X86,
    "if_neon": "armv7@tegra2 armv7@cortex-a9",
    "if_sve": "aarch64@cortex-a53 aarch64@a64fx",
    "nested_dotprod": "aarch64@cortex-a53 aarch64@cortex-a76",
    "if_power9": "powerpc64@power8 powerpc64@power9",
    "if_zvector": "s390x",
    "if_big_endian": "x86_64 powerpc64",
    "else_32_bit": "x86_64 armv7",
    "picks_avx2": _X86,
    "picks_second_best": _X86,
    "picks_dotprod": "aarch64@cortex-a53 aarch64@cortex-a76",
}
"""For each fault behind a test of the CPU, a device on each side of that test."""
_VARIANTS = {"if_zvector": (Variant("zvector", cflags=("-mzvector", "-march=z13")),)}
_HELD_BY = {
    "picks_avx2": "wrong_wide",
    "picks_second_best": "wrong_narrow",
    "picks_dotprod": "dots",
}
_FILES, _FUNCTIONS_IN_EACH = 40, 50
_READER = """#include <stdint.h>
#include <string.h>
uint32_t read_count(const uint8_t *file) {
  uint32_t count;
  memcpy(&count, file, 4);
  return count;
}
"""
_FILLER = """unsigned mix_NAME(const unsigned char *data, unsigned size, unsigned seed) {
  unsigned sum = seed;
  for (unsigned at = 0; at < size; at++) {
    if (data[at] & 1)
      sum = sum * 31 + data[at];
    else
      sum ^= sum >> 3;
  }
  return sum + NUMBER;
}
"""


class PlantedRun(NamedTuple):
    results: Results
    file: Path
    lines: Sequence[int]
    """Those that hold the fault."""


Runs = dict[str, Callable[[], PlantedRun]]


def lines_with(file: Path, text: str) -> list[int]:
    return [at for at, line in enumerate(file.read_text().split("\n"), start=1) if text in line]


def first_after(file: Path, start: str, text: str) -> list[int]:
    first = lines_with(file, start)[0]
    return [next(at for at in lines_with(file, text) if at >= first)]


def kernels_and_loaders(lab: crossrig.Lab, folder: Path) -> Runs:
    def run(fault: planting.Fault) -> PlantedRun:
        own = folder / fault.name
        own.mkdir()
        job, file = replace(fault.plant(own), explain=_SECONDS), own / fault.file
        texts = (path.read_text().split("\n") for path in (planting.SUBJECT / fault.file, file))
        edits = difflib.SequenceMatcher(None, *texts, autojunk=False).get_opcodes()
        *_, first, last = next(edit for edit in edits if edit[0] != "equal")
        results = check_parts(lab, ["x86_64", fault.device], job, fault.suite, fault.parts)
        return PlantedRun(results, file, range(first + 1, max(last, first + 1) + 1))

    faults = planting.FAULTS.values()
    return {fault.name: partial(run, fault) for fault in faults if fault.device != "x86_64"}


def functions(lab: crossrig.Lab) -> Runs:
    source = function_faults.SOURCE

    def run(fault: function_faults.Fault) -> PlantedRun:
        table = {"call": f"{fault.name}({fault.arguments})", "reference": fault.reference}
        job = job_of(source, [table | fault.keys], cflags=fault.cflags, explain=_SECONDS)
        results = check_parts(lab, list(fault.devices), job, "functions")
        return PlantedRun(results, source, first_after(source, f"F({fault.name})", "PICK("))

    faults = function_faults.FAULTS
    return {fault.name: partial(run, fault) for fault in faults if fault.devices != ("x86_64",)}


def formats(lab: crossrig.Lab) -> Runs:
    def run(name: str, devices: str) -> PlantedRun:
        def only_its_pair(*args: Any) -> list[pairs.Pair]:
            return [pair for pair in pairs.pairs_in(*args) if pair.format == name]

        job = Job(subjects=format_faults.SOURCES, explain=_SECONDS)
        with mock.patch.object(running, "pairs_in", only_its_pair):
            results = check_parts(lab, ["x86_64", *devices.split()], job, "params", ["exchange"])
        stem, _, fault = name.partition("_")
        file = format_faults.HERE / f"{stem}.c"
        return PlantedRun(results, file, lines_with(file, f"FAULT({fault})"))

    faults = format_faults.FAULTS.items()
    return {name: partial(run, name, devices) for name, (devices, *_) in faults if devices}


def views(lab: crossrig.Lab) -> Runs:
    def run(name: str, dtype: str, device: str) -> PlantedRun:
        flags = f"-DFAULT={name}", "-DONLY_ASTYPE"
        job = Job(subjects=(view_faults.SOURCE,), cflags=flags, explain=_SECONDS)
        results = check_parts(lab, ["x86_64", device], job, "broadcast", [dtype])
        file = Path(view_faults.SOURCE)
        return PlantedRun(results, file, lines_with(file, f"({name})"))

    return {
        name: partial(run, name, dtype, device)
        for name, (_, dtype, device, _) in view_faults.FAULTS.items()
        if device != "x86_64"
    }


def behind_guards(lab: crossrig.Lab) -> Runs:
    def run(name: str) -> PlantedRun:
        table = {"call": f"{name}(x[n], n)", "reference": lambda x: x.sum(dtype="uint32")}
        job = job_of(_GUARDED, [table], cflags=("-DFAULT",), explain=_SECONDS)
        job = replace(job, build_for_cpu="@" in _GUARDS[name], variants=_VARIANTS.get(name, ()))
        results = check_parts(lab, _GUARDS[name].split(), job, "functions")
        holder = _HELD_BY.get(name, name)
        return PlantedRun(results, _GUARDED, first_after(_GUARDED, f"uint32_t {holder}(", "SLIP"))

    return {name: partial(run, name) for name in _GUARDS}


def function_at(lines: list[str], number: int) -> int:
    """The line at which the function round that line starts."""
    return next(at for at in range(number, 0, -1) if re.match(r"\w.*\(", lines[at - 1]))


def mark_of(run: PlantedRun) -> str:
    location, text = run.results.findings[0].location, run.file.read_text().split("\n")
    if location is None:
        return "no line"
    if Path(location["file"]).name != run.file.name:
        return "wrong function"
    if min(abs(location["line"] - line) for line in run.lines) <= _NEAR:
        return "within two lines"
    is_same = function_at(text, location["line"]) in (function_at(text, at) for at in run.lines)
    return "right function" if is_same else "wrong function"


def score_planted(names: list[str]) -> None:
    scores: dict[str, Counter[str]] = {}
    with crossrig.Lab.open() as lab, tempfile.TemporaryDirectory() as folder:
        sets = {
            "planted": kernels_and_loaders(lab, Path(folder)),
            "functions": functions(lab),
            "formats": formats(lab),
            "views": views(lab),
            "reach": behind_guards(lab),
        }
        for title, runs in sets.items():
            for name in (each for each in runs if not names or {title, each} & set(names)):
                run = runs[name]()
                mark, finding = mark_of(run), run.results.findings[0]
                if len(finding.devices) == len({d.name for d in run.results.devices.values()}) > 1:
                    print(f"{name:32} shows on every device")
                    continue
                scores.setdefault(title, Counter())[mark] += 1
                line = finding.location["line"] if finding.location else ""
                print(f"{name:32} {mark:17} {run.lines[0]:4} {line:4} {finding.cause}", flush=True)
                if name in names:
                    print("   ", finding.location, finding.experiments, finding.notes)
    for title, score in {**scores, "all": sum(scores.values(), Counter[str]())}.items():
        print(f"{title}, {score.total()} faults:", ", ".join(f"{n} {m}" for m, n in score.items()))


def cpu_seconds(folder: Path, *words: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    argv = [sys.executable, "-m", "crossrig", *words, "--device=x86_64", "--device=powerpc64"]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    is_explained = "--explain=0" in words or "reader.c:5, in read_count" in done.stdout
    assert done.returncode == 1 and is_explained, done.stdout + done.stderr  # noqa: PT018
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def write_project(folder: Path) -> None:
    for file in range(_FILES):
        numbers = range(file * _FUNCTIONS_IN_EACH, (file + 1) * _FUNCTIONS_IN_EACH)
        functions = (re.sub("NAME|NUMBER", str(number), _FILLER) for number in numbers)
        (folder / f"part{file}.c").write_text("#include <stdio.h>\n" + "".join(functions))
    (folder / "main.c").write_text(
        "unsigned read_count(const unsigned char *);\n"
        'int main(void) { return read_count((const unsigned char *)"\\1\\0\\0") != 1; }\n'
    )
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(large C)\nenable_testing()\n"
        "set(CMAKE_BUILD_TYPE Release)\nfile(GLOB sources *.c)\nadd_executable(main ${sources})\n"
        "add_test(NAME main COMMAND main)\n"
    )


def measure_cost() -> None:
    """Each source is new to the cache, which already holds crossrig's own C."""
    function = "check", "--suite=functions", "--subject=reader.c", "--function=read_count(file[4])"
    for attempt in ("to fill the cache", "measured"):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "reader.c").write_text(f"{_READER}/* {os.urandom(8).hex()} */\n")
            cpu_seconds(folder, *function, "--explain=0")
            plain = cpu_seconds(folder, *function, "--explain=0")
            added = cpu_seconds(folder, *function, "--explain=120") - plain
            print(f"a function, {attempt}: explaining adds {added:.1f} CPU-seconds")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "reader.c").write_text(_READER)
        write_project(folder)
        first = cpu_seconds(folder, "test", "--explain=0")
        plain = cpu_seconds(folder, "test", "--explain=0")
        added, build = cpu_seconds(folder, "test", "--explain=600") - plain, (first - plain) / 2
        print(f"a project: one build takes {build:.1f} CPU-seconds, and explaining adds", end=" ")
        print(f"{added:.1f}, or {added / build:.1f} builds")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["planted", "cost"])
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    if args.what == "planted":
        score_planted(args.names)
    else:
        measure_cost()
