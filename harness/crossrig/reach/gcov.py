"""Reads the counts of an instrumented build with the compiler's own gcov."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from crossrig.core.errors import ToolchainMissing
from crossrig.reach.counts import Counts
from crossrig.toolchain import cache, compiler
from crossrig.toolchain.toolchains import Toolchain
from crossrig_devices import host_programs

_SECONDS = 600
_FILES_AT_ONCE = 200
_RUNNER = re.compile(r"^counted-by (\w+) (\d+)$", re.MULTILINE)
_FILE = re.compile(r"^counts (\w+) (\w*)$", re.MULTILINE)


Names = Callable[[str], str | None]
"""Gives the path under which a file is counted, or None to leave it out."""


def find_gcov(tools: Toolchain) -> list[str]:
    """The one of the compiler's own release, since the format changes with each."""
    program = Path(tools.cc[0])
    if tools.kind == "gcc":
        stem, found, suffix = program.name.rpartition("gcc")
        names = [program.with_name(f"{stem}gcov{suffix}" if found else "gcov")]
    elif tools.kind == "clang":
        names = [program.resolve().with_name("llvm-cov"), Path("llvm-cov")]
    else:
        raise ToolchainMissing("Zig has no coverage. Use --toolchain gcc or clang.")
    if path := next(filter(None, map(shutil.which, names)), None):
        return [path] if tools.kind == "gcc" else [path, "gcov"]
    raise ToolchainMissing(f"{names[-1].name} is missing, which reads {program.name}'s coverage")


def from_runners(texts: Iterable[str]) -> Iterator[tuple[bytes, Path]]:
    """Each file of counts that c/coverage/counts.c sent, with the compiler's notes on it."""
    latest: dict[str, tuple[int, str]] = {}
    for text in texts:
        if found := _RUNNER.search(text):
            latest[found[1]] = max(latest.get(found[1], (0, "")), (int(found[2]), text))
    for _, text in latest.values():
        for name, data in _FILE.findall(text):
            yield bytes.fromhex(data), compiler.coverage_notes(os.fsdecode(bytes.fromhex(name)))


def read_counts(tools: Toolchain, data: Iterable[tuple[bytes, Path]], name_of: Names) -> Counts:
    """`data` has the bytes of .gcda files, each with its .gcno. Empty ones stand for no run."""
    gcov, counts = find_gcov(tools), Counts()
    with cache.scratch() as folder:
        names = []
        for number, (counted, notes) in enumerate(data):
            names.append(f"{number}.gcda")
            if counted:
                Path(folder, names[-1]).write_bytes(counted)
            Path(folder, f"{number}.gcno").symlink_to(notes)
        for start in range(0, len(names), _FILES_AT_ONCE):
            some = names[start : start + _FILES_AT_ONCE]
            if tools.kind == "gcc":
                _add_json(
                    _run([*gcov, "--json-format", "--stdout", *some], folder), name_of, counts
                )
            else:
                _run([*gcov, "--intermediate-format", "--demangled-names", *some], folder)
        for listing in Path(folder).glob("*.gcov"):
            _add_intermediate(os.fsdecode(listing.read_bytes()), name_of, counts)
    return counts


def _run(argv: Sequence[str], folder: str) -> str:
    try:
        done = host_programs.run(argv, cwd=folder, timeout=_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        raise ToolchainMissing(f"{argv[0]} does not run: {error}") from None
    if done.returncode != 0:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise ToolchainMissing(f"{argv[0]} cannot read the counts: {said}")
    return os.fsdecode(done.stdout)


def _bare(function: str) -> str:
    """As the source names it, with no namespace, template arguments or parameters."""
    words = re.findall(r"(\w+)(?:<.*>)?\(", function.replace("(anonymous namespace)", ""))
    return words[0] if words else function


def _add_json(text: str, name_of: Names, counts: Counts) -> None:
    for document in (json.loads(line) for line in text.split("\n") if line.startswith("{")):
        for source in document["files"]:
            path = os.path.realpath(Path(document["current_working_directory"], source["file"]))
            if file := name_of(path):
                # A crash leaves a function's counts unbalanced, and gcov may then give one below 0.
                for line in source["lines"]:
                    counts.add_line(file, line["line_number"], max(line["count"], 0))
                for each in source["functions"]:
                    name, calls = _bare(each["demangled_name"]), max(each["execution_count"], 0)
                    counts.add_function(file, name, each["start_line"], calls)


def _add_intermediate(text: str, name_of: Names, counts: Counts) -> None:
    file: str | None = None
    for line in text.split("\n"):
        key, _, value = line.partition(":")
        if key == "file":
            file = name_of(os.path.realpath(value))
        elif key == "lcount" and file:
            counts.add_line(file, *map(int, value.split(",")[:2]))
        elif key == "function" and file:
            start, calls, name = value.split(",", 2)
            counts.add_function(file, _bare(name), int(start), int(calls))
