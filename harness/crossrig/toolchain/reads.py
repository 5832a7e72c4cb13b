"""Asks the tools of a toolchain what a command reads.

No one tool knows it all, so each is asked for its part:

- The driver's `-###` shows the commands that it would run, once wrappers, response files, specs
  and variables have had their say. Its text, its programs and the files that it names all count.
- The preprocessor is run, as only that shows a header that newly hides another.
- GNU as lists what it opened. LLVM's assembler does not, and neither lists where it looked in
  vain, so `.incbin` and `.include` are also followed in the preprocessed text.
- GNU ld and gold tell each file that they try to open. lld and zig tell only what they found.

A wrapper can be asked nothing, so it is watched: see opened_files.py.

Where an answer is missing or partial, the result is not kept.
"""

import hashlib
import itertools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from crossrig.toolchain.cache import file_digest, signature
from crossrig.toolchain.prebuilt import thin_members
from crossrig_devices import host_programs

_ASK_SECONDS = 600
_SCRIPT_BYTES = 1 << 20
_CHANGING = {"OLDPWD", "SHLVL", "RANDOM", "SECONDS", "TMPDIR"}
# With these, a compiler opens files that nothing lists.
_UNTOLD = re.compile(r"-f(profile-use|auto-profile|branch-prob|(pass-)?plugin|modules)|-load$")
_WRITES_NEXT = ("-o", "-MD", "-MMD", "-MF", "-MT", "-MQ", "-dependency-file", "-Map")
_READS_NEXT = re.compile(r"-.*(specs|pch|use-path|list|config)$")
_LINE_MARKER = re.compile(r'^#(?: \d+| ?pragma GCC pch_preprocess) "((?:[^"\\\n]|\\.)*)".*', re.M)
_LITERAL = re.compile(
    r"""R"([^(\s"]*)\(((?s:.*?))\)\1"|"((?:[^"\\\n]|\\.)*)"|'(?:[^'\\\n]|\\.[^'\n]*)'"""
)
_DIRECTIVE = re.compile(r'\.(incbin|include)\b(?:[ \t]*"((?:[^"\\\n]|\\[0-7]{3})*)")?', re.I)
_ATTEMPT = re.compile(r"[Aa]ttempt to open (.*) (succeeded|failed)$", re.M)
_SCRIPT = re.compile(r"^(?:opened|cannot find) script file (.*)$", re.M)


@dataclass
class Reads:
    """What a command depends on. Relative paths start from whichever folder is current."""

    facts: list[object] = field(default_factory=list)
    """For the cache's key."""
    files: list[Path] = field(default_factory=list)
    """Those that are read, and those that would be if they existed."""
    words: list[str] = field(default_factory=list)
    """Of the commands that the driver would run."""
    named: dict[Path, object] = field(default_factory=dict)
    """The files among those words, with their signatures. The command may write some."""
    programs: list[Path] = field(default_factory=list)
    """Those that the driver would run."""
    scripts: list[Path] = field(default_factory=list)
    """Those among the driver, its programs, and the programs that such scripts mention."""
    complete: bool = True

    def still_hold(self) -> bool:
        return self.complete and all(signature(p) == was for p, was in self.named.items())


def environment(scratch: Path) -> dict[str, str]:
    # Zig has a cache of its own, which misses the same files that a list of headers does.
    own = {"TMPDIR": str(scratch), "ZIG_LOCAL_CACHE_DIR": str(scratch / "zig"), "LANGUAGE": "C"}
    return {**os.environ, **own}


def ask_driver(argv: Sequence[str], scratch: Path) -> Reads:
    # Named as the real output is, since a wrapper may go by that.
    output = scratch / ("out.o" if "-c" in argv else "artifact")
    done = _ask([*argv, "-###", "-o", str(output)], environment(scratch))
    said = os.fsdecode(done.stderr + done.stdout) if done else ""
    for spelling in (re.sub(r'([$"\\])', r"\\\1", str(scratch)), str(scratch)):
        said = re.sub(re.escape(spelling) + r"""[^\s"']*""", "<scratch>", said)
    said = re.sub(r'"-f\w+-compilation-dir=(?:[^"\\]|\\.)*"', "", said)
    lines = said.splitlines()
    commands = [_split(line) for line in lines if line.startswith(" ") and line.strip()]
    options = [_split(line.partition("=")[2]) for line in lines if line.startswith("COLLECT_GCC_O")]
    # Zig fails here if -c comes with a library, which it would link into the object.
    reads = Reads(complete=bool(commands and done and done.returncode == 0))
    reads.files += map(
        Path, re.findall(r"^(?:Reading specs from|Configuration file:) (.*)", said, re.M)
    )
    words = [word for each in (argv, *commands, *options) for word in each]
    reads.words = list(_expanded(words, reads.files))
    names = [command[0] for command in commands if command]
    reads.programs = [Path(path) for path in map(shutil.which, names) if path]
    programs = _programs([argv[0], *names])
    for before, word in zip(["", *reads.words], reads.words, strict=False):
        if before not in _WRITES_NEXT and word not in programs and os.path.isfile(word):  # noqa: PTH113
            reads.named[Path(word)] = signature(Path(word))
            if _READS_NEXT.match(before):
                reads.files.append(Path(word))
    reads.scripts = [Path(program) for program in programs if _script_text(program)]
    reads.files += reads.scripts
    for program in programs:
        _add_script_inputs(Path(program), reads)
    reads.facts += [
        said,
        programs,
        *map(str, reads.scripts),
        [file_digest(path) for path in reads.named],
    ]
    return reads


def of_compiling(argv: Sequence[str], source: Path, scratch: Path, *, gnu: bool) -> Reads:
    """`argv` is the driver with its flags."""
    reads = ask_driver([*argv, "-c", str(source)], scratch)
    words = set(reads.words)
    if any(map(_UNTOLD.match, words)):
        reads.complete = False
    with_cpp = bool(words & {"assembler-with-cpp", "-lang-asm"})
    if source.suffix == ".s" and not with_cpp:
        text = _text(source)
    else:
        listing = scratch / "preprocessed.d"
        asking = [*argv, "-E", *["-fpch-preprocess"] * gnu, str(source), "-MD", "-MF", str(listing)]
        # A fixed date, or __TIME__ would make every build a new one.
        done = _ask(asking, {"SOURCE_DATE_EPOCH": "0", **environment(scratch)})
        if not done or done.returncode != 0:
            reads.complete = False
            return reads
        text = re.sub(r'(?m)^# \d+ ".*//"\n', "", os.fsdecode(done.stdout), count=1)  # The folder.
        marked = set(_LINE_MARKER.findall(text))
        reads.files += [Path(_unescaped(name)) for name in marked if not name.startswith("<")]
        reads.files += prerequisites(listing)
        reads.facts.append(hashlib.sha256(os.fsencode(text)).hexdigest())
        text = _LINE_MARKER.sub("", text)
        text = text if with_cpp or "assembler" in words else _strings(text)
    folders = {word.removeprefix("-I") for word in words}
    searched = [Path(), source.parent, *(Path(f) for f in folders if os.path.isdir(f))]  # noqa: PTH112
    _follow_directives(text, searched, reads, set())
    return reads


def add_link_trace(reads: Reads, said: str) -> bool:
    """Takes in what a linker printed under --verbose. True if that is all that it looked for."""
    attempts = _ATTEMPT.findall(said)
    if attempts:
        files = [Path(name) for name in (*(name for name, _ in attempts), *_SCRIPT.findall(said))]
    else:
        names = [*re.findall(r"^\S*lld: (.*)", said, re.M), *said.split()]
        written = {b for a, b in itertools.pairwise(names) if a in _WRITES_NEXT}
        files = [Path(n) for n in names if n not in written and os.path.isfile(n)]  # noqa: PTH113
    reads.files += files
    reads.files += [member for file in set(reads.files) for member in thin_members(file)]
    # An object that is gone was compiled during the link, from inputs that nothing lists.
    return bool(attempts) and all(Path(n).exists() for n, how in attempts if how == "succeeded")


def prerequisites(listing: Path) -> list[Path]:
    """Those of the first rule in a makefile, as compilers and assemblers write it."""
    rule = _text(listing).replace("\\\n", " ").partition(": ")[2].partition("\n")[0]
    words = re.findall(r"(?:\\[ #]|\S)+", rule)
    return [Path(re.sub(r"\\([ #])", r"\1", word).replace("$$", "$")) for word in words]


def _ask(argv: Sequence[str], env: dict[str, str]) -> subprocess.CompletedProcess[bytes] | None:
    does_work = "-###" not in argv  # A guard would cost as much as that answer does.
    try:
        return host_programs.run(argv, env=env, timeout=_ASK_SECONDS, guarded=does_work)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None  # The build itself will fail, and say why.


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except (OSError, ValueError):
        return ""


def _split(text: str) -> list[str]:
    try:
        # Drivers escape $ inside quotes, where shlex would keep the backslash.
        return shlex.split(text.replace("\\$", "$"))
    except ValueError:
        return text.split()


def _expanded(words: Iterable[str], files: list[Path]) -> Iterator[str]:
    """Each word, its parts, and the words of response files, which are added to `files`."""
    for word in words:
        parts = re.split("[,=]", word)
        for part in parts if word.startswith("-") else dict.fromkeys([word, *parts]):
            yield part
            if part.startswith("@") and Path(part[1:]) not in files:
                files.append(Path(part[1:]))
                yield from _expanded(_split(_text(Path(part[1:]))), files)


def _script_text(program: str) -> str:
    try:
        with Path(program).open("rb") as file:
            return os.fsdecode(file.read(_SCRIPT_BYTES)) if file.read(2) == b"#!" else ""
    except OSError:
        return ""


def _add_script_inputs(script: Path, reads: Reads) -> None:
    """The variables that a wrapper mentions, and the files that it sources."""
    texts, seen = [_script_text(str(script))], {script}
    while texts:
        text = texts.pop()
        names = set(re.findall(r"(?:\$\{?|environ\W+(?:get\W+)?|getenv\W+)([A-Za-z]\w*)", text))
        reads.facts += [(name, os.environ.get(name)) for name in sorted(names - _CHANGING)]
        for word in re.findall(r"(?:^|[;&|]|then)\s*(?:\.|source)\s+([^;&|\n]*)", text, re.M):
            name = re.sub(r".*[)}]|[\"']", "", word).strip()
            for file in {Path(name).absolute(), script.parent / name.lstrip("/")} - seen:
                seen.add(file)
                reads.files.append(file)
                texts += [_text(file)] if file.is_file() else []


def _programs(names: list[str]) -> dict[str, object]:
    """The signature of each program, and of those that the scripts among them mention."""
    found: dict[str, object] = {}
    while names:
        if (program := shutil.which(names.pop())) and program not in found:
            found[program] = signature(Path(program))
            for word in sorted(set(re.findall(r"[\w./+-]+", _script_text(program)))):
                names += [word, f"{Path(program).parent}/{word}"]
    return found


def _unescaped(literal: str) -> str:
    def byte(found: re.Match[bytes]) -> bytes:
        if found[1] or found[2]:
            return bytes([(int(found[1], 8) if found[1] else int(found[2], 16)) & 0xFF])
        return {b"n": b"\n", b"t": b"\t"}.get(found[3], found[3])

    escape = rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]+)|(.))"
    return os.fsdecode(re.sub(escape, byte, os.fsencode(literal)))


def _strings(code: str) -> str:
    """The string literals of C or C++, a line each, where inline assembly is to be found."""
    pieces, end = [], 0
    for found in _LITERAL.finditer(code):
        apart = "\n" if code[end : found.start()].strip() else ""
        pieces += [apart, found[2] or _unescaped(found[3] or "")]
        end = found.end()
    return "".join(pieces)


def _follow_directives(text: str, folders: Sequence[Path], reads: Reads, seen: set[str]) -> None:
    for directive, name in _DIRECTIVE.findall(text):
        if not name:  # A macro's argument, which only the assembler can work out.
            reads.complete = False
            continue
        places = {folder / _unescaped(name) for folder in folders}
        reads.files += places
        if directive.lower() == "include" and name not in seen:
            seen.add(name)
            for place in places:
                _follow_directives(_text(place), [*folders, place.parent], reads, seen)
