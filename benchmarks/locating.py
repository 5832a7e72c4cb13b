"""Scores the lines that findings name, and measures what finding them costs.

    python -m benchmarks.locating planted [NAME]...
    python -m benchmarks.locating cost

`planted` takes each fault of tests/planted and tests/functions that shows on only some devices, and
compares the first finding's line with the fault's own. `cost` times a failing function, and a
failing test of a generated project of 20,000 lines, with and without `--explain`.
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
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import crossrig
from crossrig.check.results import Results
from tests.checking import check_parts
from tests.functions import faults
from tests.functions.support import job_of
from tests.planted.planting import FAULTS, SUBJECT

_NEAR = 2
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


def function_at(lines: list[str], number: int) -> int:
    """The line at which the function round that line starts."""
    return next(at for at in range(number, 0, -1) if re.match(r"\w.*\(", lines[at - 1]))


def planted_runs(lab: crossrig.Lab, names: list[str]) -> Iterator[tuple[str, Results, Path, range]]:
    """Each fault's name and results, and its file and lines."""
    for fault in FAULTS.values():
        if fault.device != "x86_64" and fault.name in (names or FAULTS):
            with tempfile.TemporaryDirectory() as folder:
                job, file = (
                    replace(fault.plant(Path(folder)), explain=120),
                    Path(folder, fault.file),
                )
                texts = (path.read_text().split("\n") for path in (SUBJECT / fault.file, file))
                edits = difflib.SequenceMatcher(None, *texts, autojunk=False).get_opcodes()
                *_, first, last = next(edit for edit in edits if edit[0] != "equal")
                results = check_parts(lab, ["x86_64", fault.device], job, fault.suite, fault.parts)
                yield fault.name, results, file, range(first + 1, max(last, first + 1) + 1)
    lines = faults.SOURCE.read_text().split("\n")
    for each in faults.FAULTS:
        if len(each.devices) > 1 and (not names or each.name in names):
            table = {"call": f"{each.name}({each.arguments})", "reference": each.reference}
            job = job_of(faults.SOURCE, [table | each.keys], cflags=each.cflags, explain=120)
            start = next(at for at, line in enumerate(lines) if f"F({each.name})" in line)
            line = next(at for at in range(start, len(lines)) if "PICK(" in lines[at]) + 1
            results = check_parts(lab, list(each.devices), job, "functions")
            yield each.name, results, faults.SOURCE, range(line, line + 1)


def score_planted(names: list[str]) -> None:
    score = Counter[str]()
    with crossrig.Lab.open() as lab:
        for name, results, file, lines in planted_runs(lab, names):
            finding, text = results.findings[0], file.read_text().split("\n")
            if not finding.spared:
                continue
            mark, at = "no line", finding.location
            if at and Path(at["file"]).name != file.name:
                mark = "wrong function"
            elif at and min(abs(at["line"] - line) for line in lines) <= _NEAR:
                mark = "within two lines"
            elif at:
                is_same = function_at(text, at["line"]) == function_at(text, lines[0])
                mark = "right function" if is_same else "wrong function"
            score[mark] += 1
            print(
                f"{name:32} {mark:17} {lines[0]:4} {at['line'] if at else '':4} {finding.cause}",
                flush=True,
            )
            if names:
                print("   ", at and at["evidence"], finding.experiments, finding.notes)
    print(f"{score.total()} faults:", ", ".join(f"{n} {mark}" for mark, n in score.items()))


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
