"""Asks a build's own compiler which lines of the user's files it compiles."""

import bisect
import contextlib
import functools
import os
import re
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from crossrig.reach import threads
from crossrig.reach.layout_tests import layout_tests
from crossrig.reach.sites import Place
from crossrig.reach.sources import Unit
from crossrig.toolchain import cache
from crossrig.toolchain.compiler import C_DIR, c_string
from crossrig.toolchain.options import compile_flags
from crossrig.toolchain.toolchains import Toolchain
from crossrig_devices import host_programs

_SECONDS = 600
_SYSTEM_FOLDERS = ("/usr/include/", "/usr/local/include/", "/usr/lib/", f"{C_DIR}/")
_MARKER = re.compile(r'^# (\d+) "((?:[^"\\\n]|\\.)*)"([ \d]*)\n', re.MULTILINE)
_RENUMBERING = re.compile(r"^[ \t]*#[ \t]*(line[ \t]+)?\d+\b.*", re.MULTILINE)
_MISSING_HEADER = re.compile(r"fatal error: '?((?:\w[\w.+-]*/)*\w[\w.+-]*)(?:: No such|' file not)")
_MOST_MISSING_HEADERS = 8
_DEFINE = re.compile(r"^#define (\w+)(.*)", re.MULTILINE)
_INCLUDE = re.compile(r'^#include ["<]([^">]+)', re.MULTILINE)
_OPTIONS = r'_{0,2}target(?:_clones|_version)?_{0,2}\s*\(\s*((?:"[^"\n]*"[\s,]*)+)\)'
_ATTRIBUTE = re.compile(rf"[(,:]\s*{_OPTIONS}[^;{{}}]*\{{")
_PRAGMA = re.compile(rf"^#pragma (?:GCC |clang attribute push.*?){_OPTIONS}", re.MULTILINE)
_PRAGMA_END = re.compile(r"^#pragma (GCC (pop|reset)_options|clang attribute pop)", re.MULTILINE)
_FUNCTION = re.compile(r"\b(?!__attribute|__asm|noexcept|_*target_*\b)([A-Za-z_]\w*)\s*\(")
_DISPATCH = re.compile(r"\b(__builtin_cpu_(supports|is)|\w*cpuid\w*|getauxval|\w*hwprobe)\b")
_VECTOR_LENGTH = re.compile(r"\b(svcnt[bhwd]|rdvl|\w*vlenb|\w*vsetvlmax\w*)\b")
_COMPARED_CONSTANT = re.compile(
    r"(?:[=!]=|\bcase)[\s(]*(0[xX][0-9a-fA-F]+|[1-9][0-9]*)[uUlL]*\b(?!\.)"
)


class TargetCode(NamedTuple):
    """A function with a target attribute, or the code under such a pragma."""

    file: str
    line: int
    options: str
    function: str = ""
    last_line: int = 0
    """Of the code under a pragma."""
    versions: tuple[str, ...] = ()
    """The options of all the function's versions, if the compiler's own dispatch picks one."""


@dataclass
class Preprocessed:
    source: Path
    lines: dict[str, list[int]] = field(default_factory=dict)
    """For each of the user's files that was read, the lines that gave something, in order."""
    defined: set[str] = field(default_factory=set)
    """Every macro that was defined at some point."""
    given: set[str] = field(default_factory=set)
    """Those that were defined outside the user's files, as by a flag."""
    target_code: list[TargetCode] = field(default_factory=list)
    of_threads: list[threads.Mention] = field(default_factory=list)
    dispatches: list[Place] = field(default_factory=list)
    vector_lengths: list[Place] = field(default_factory=list)
    """Where it asks the CPU for its features, and for the length of its vectors."""
    layout_tests: set[tuple[Place, str]] = field(default_factory=set)
    """Where it asks in C for the word size or the byte order, and for which."""
    constants: set[tuple[Place, int]] = field(default_factory=set)
    """The integers that it compares with."""
    depends_on: set[Path] = field(default_factory=set)
    failed: bool = False
    """If so, the rest tells how far it got."""

    def has_any(self, file: str, after: int, before: int) -> bool:
        lines = self.lines.get(file, [])
        at = bisect.bisect_right(lines, after)
        return at < len(lines) and lines[at] < before


def preprocess(
    tools: Toolchain, unit: Unit, later_flags: Sequence[str], *, is_guess: bool = False
) -> Preprocessed:
    """A guess, for a target that the project was not built for, goes on past a missing header."""
    source, flags = unit.source, (*unit.flags, *later_flags)
    language = [] if source.suffix == ".S" else ["-x", "c++" if unit.cxx else "c"]
    with _with_own_numbers(source) as file_words:
        more = ["-dD", "-dI", *language, *file_words]
        run = functools.partial(_run, tools, flags, unit.cxx, cwd=unit.folder)
        text, errors = _with_empty_headers(run, more) if is_guess else run(more)
    every, own_macros = Counter(name for name, _ in _DEFINE.findall(text)), list[str]()
    found = Preprocessed(
        unit.original, failed=bool(errors), defined=set(every), depends_on={source}
    )
    places, code, lines = list[Place](), list[str](), dict[str, set[int]]()
    folders = [unit.folder / x for x in re.findall(r"(?:-I|-iquote)\0?([^\0]+)", "\0".join(flags))]
    for path, first, stretch in _stretches(text, unit):
        found.depends_on.add(path)
        for name in _INCLUDE.findall(stretch):  # A new header may hide the one that was read.
            found.depends_on.update(folder / name for folder in (path.parent, *folders))
        file = str(path).removeprefix(unit.copy)
        if unit.copy and (file == str(path) or not Path(file).is_file()):
            continue  # The project's build made it.
        own = lines.setdefault(file, set())
        own_macros += [name for name, _ in _DEFINE.findall(stretch)]
        for number, line in enumerate(stretch.split("\n"), first):
            if line.strip():
                own.add(number)
                if not line.startswith(("#define", "#include", "#undef")):
                    places.append((file, number))
                    code.append(line)
    found.given = set(every - Counter(own_macros))
    found.lines = {file: sorted(numbers) for file, numbers in lines.items()}
    _search(code, places, found)
    return found


def without_renumbering(text: str) -> str:
    """With an empty line for each #line, which generated sources have."""
    return _RENUMBERING.sub("", text)


@contextlib.contextmanager
def _with_own_numbers(source: Path) -> Iterator[list[str]]:
    """The compiler's words for the source, or for a copy whose lines keep their numbers."""
    text = source.read_bytes().decode(errors="surrogateescape") if source.is_file() else ""
    if source.suffix == ".S" or not _RENUMBERING.search(text):
        yield [str(source)]
        return
    with cache.scratch() as folder:
        plain = without_renumbering(text.removeprefix("\ufeff"))
        copy = Path(folder, f"renumbered{source.suffix}")
        copy.write_text(f"#line 1 {c_string(str(source))}\n{plain}", errors="surrogateescape")
        yield ["-iquote", str(source.parent), str(copy)]


def predefined(tools: Toolchain, flags: Sequence[str]) -> dict[str, str]:
    """The macros that the compiler starts with, given a CPU's flags."""

    def make() -> tuple[dict[str, str], cache.Made]:
        text, errors = _run(tools, flags, False, ["-dM", "-x", "c", os.devnull])
        return dict(_DEFINE.findall(text)), cache.Made([], tools.installed and not errors)

    key = "macros", tools.cc, tools.version, cache.signature(tools.cc[0]), tuple(flags)
    return cache.cached_value(key, "macros", make)


def _run(
    tools: Toolchain, flags: Sequence[str], cxx: bool, more: list[str], cwd: Path | None = None
) -> tuple[str, str]:
    """Its output, and its errors if it failed."""
    driver = tools.cxx if cxx else tools.cc
    argv = [*driver, *compile_flags(flags, cxx), "-w", "-E", *more]
    try:
        with cache.scratch() as folder:  # Flags such as -MD would write beside the user's files.
            output = Path(folder, "out.i")
            to_file = ["-o", str(output)] * any(flag in ("-MD", "-MMD") for flag in flags)
            done = host_programs.run([*argv, *to_file], cwd=cwd, timeout=_SECONDS, guarded=True)
            text = output.read_bytes() if output.exists() else done.stdout
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        return "", str(error)
    return os.fsdecode(text), f"failed: {os.fsdecode(done.stderr)}" if done.returncode else ""


def _with_empty_headers(
    run: Callable[[list[str]], tuple[str, str]], words: list[str]
) -> tuple[str, str]:
    with cache.scratch() as folder:
        for _ in range(_MOST_MISSING_HEADERS):
            text, errors = run(["-idirafter", folder, *words])
            missing = _MISSING_HEADER.search(errors)
            if missing is None or (header := Path(folder, missing[1])).exists():
                break
            header.parent.mkdir(parents=True, exist_ok=True)
            header.touch()
    return text, errors


@functools.cache
def _unquoted(name: str) -> str:
    def byte(found: re.Match[bytes]) -> bytes:
        return bytes([int(found[1], 8) & 0xFF]) if found[1] else found[2]

    return os.fsdecode(re.sub(rb"\\(?:([0-7]{3})|(.))", byte, os.fsencode(name)))


def _stretches(text: str, unit: Unit) -> Iterator[tuple[Path, int, str]]:
    """The output that did not come from system headers: each piece's file, first line and text."""
    pieces, source = _MARKER.split(text), unit.source.resolve()
    paths: dict[str, Path | None] = {}
    for at in range(1, len(pieces), 4):
        line, name, flags, stretch = pieces[at : at + 4]
        if name not in paths:  # Only a file's first marker tells whether it is the system's.
            path = Path(os.path.realpath(unit.folder / _unquoted(name)))
            is_system = "3" in flags.split() or str(path).startswith(_SYSTEM_FOLDERS)
            paths[name] = path if (path == source or not is_system) and path.is_file() else None
        if known := paths[name]:
            yield known, int(line), stretch


def _search(code: list[str], places: list[Place], found: Preprocessed) -> None:
    text, starts = "\n".join(code), [0]
    for written in code:
        starts.append(starts[-1] + len(written) + 1)

    def place(offset: int) -> Place:
        return places[bisect.bisect_right(starts, offset) - 1]

    def options(match: re.Match[str]) -> str:
        return re.sub(r'["\s]', "", match[1])

    # Without -fopenmp, the preprocessor still hands on its pragmas.
    in_effect = text if "_OPENMP" in found.defined else text.replace("#pragma omp", "#pragma off")
    found.of_threads = list(threads.mentions(in_effect, place))
    found.dispatches = [place(match.start()) for match in _DISPATCH.finditer(text)]
    found.vector_lengths = [place(match.start()) for match in _VECTOR_LENGTH.finditer(text)]
    found.layout_tests = {(place(offset), what) for offset, what in layout_tests(text)}
    found.constants = {
        (place(x.start()), int(x[1][:30], 0)) for x in _COMPARED_CONSTANT.finditer(text)
    }
    if "target" not in text:
        return
    for match in _ATTRIBUTE.finditer(text):
        statement = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        name = _FUNCTION.search(text, match.end(1), match.end())
        if name and not statement.startswith("#"):
            function = TargetCode(*place(name.start()), options(match), name[1])
            if "target_clones" in text[match.start() : match.start(1)]:
                clones = function.options.split(",")
                found.target_code += [function._replace(options=each) for each in clones]
            else:
                found.target_code.append(function)
    found.target_code = _with_versions(found.target_code)
    for match in _PRAGMA.finditer(text):
        file, line = place(match.start())
        end = _PRAGMA_END.search(text, match.end())
        end_file, end_line = place(end.start()) if end else ("", 0)
        last = end_line if end_file == file else found.lines[file][-1]
        found.target_code.append(TargetCode(file, line, options(match), last_line=last))


def _with_versions(functions: Sequence[TargetCode]) -> list[TargetCode]:
    """Clones, and C++ functions of one name, are versions of a function that has a default."""
    options: dict[str, list[str]] = {}
    for each in functions:
        options.setdefault(each.function, []).append(each.options)
    return [
        x._replace(versions=tuple(options[x.function])) if "default" in options[x.function] else x
        for x in functions
        if options[x.function] != ["default"]
    ]
