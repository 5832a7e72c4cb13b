"""Runs a toolchain's compiler and linker, through the cache.

Each object and each link is one cache entry. Its key and its files come from asking the tools what
the command reads (see reads.py), which takes a few processes for each source. A *plain* command is
spared that: one with an installed compiler, with files that are all in the cache, and with no flag
or variable that could bring in another.
"""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from crossrig.core.errors import BuildError, ToolchainMissing
from crossrig.toolchain import cache, kept_answers, opened_files, reads, wrappers
from crossrig.toolchain.diagnostics import describe_failure
from crossrig.toolchain.options import CXX_SUFFIXES, compile_flags
from crossrig.toolchain.rewriting.request import compiler_for
from crossrig.toolchain.toolchains import SEARCH_VARIABLES, Toolchain, host_toolchain
from crossrig_devices import host_programs

C_DIR = Path(__file__).parent.parent / "c"
MODELS_DIR = C_DIR.parent / "models/c"
# Their effect shows in no tool's answer.
_OTHER_VARIABLES = (
    "SOURCE_DATE_EPOCH",
    "LD_RUN_PATH",
    "LD_LIBRARY_PATH",
    "LDEMULATION",
    "GNUTARGET",
)
_PLAIN_FLAG = re.compile(
    r"-(O\w*|g\d?|std=.*|[DU]\w.*|W[\w=+-]+|m(?!llvm)[\w=.+-]+|static|lm|pthread|w"
    r"|f(no-)?(unwind-tables|fp-contract=\w+|fast-math|wrapv|sanitize(-recover)?=[\w,-]+"
    r"|(un)?signed-char|strict-aliasing|(function|data)-sections|tree-(slp-)?vectorize"
    r"|PI[CE]|pi[ce]))"
)
_ADDS_A_TOOL = re.compile(r"@|-(B|wrapper|-?specs|X|Wp,|f(pass-)?plugin|fmodules|-config)")
_BUILD_SECONDS = 1800
_own_objects: dict[str, Path] = {}
"""Of crossrig's own sources, which many links need. A process looks each up only once."""


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...] = ()


def c_string(text: str) -> str:
    """Quotes any text as a string literal that is safe in generated C and assembly."""
    data = text.encode(errors="surrogateescape")
    plain = re.sub(rb"[^\w ./:#+-]", lambda found: b"\\%03o" % found[0][0], data)
    return f'"{plain.decode()}"'


def generated(name: str, content: bytes) -> Path:
    """A file in the cache whose path follows from its content."""
    if cache.is_intact(kept := cache.place_of(hashlib.sha256(content).hexdigest(), name)):
        return kept
    with cache.scratch() as folder:
        Path(folder, name).write_bytes(content)
        return cache.keep(Path(folder, name), name)


def compile_all(toolchain: Toolchain, sources: Sequence[Source]) -> list[Path]:
    for folder in (C_DIR, MODELS_DIR):
        sources = _relocated(sources, folder)
    identity, digest_of = _identity(toolchain), functools.cache(cache.file_digest)
    # Threads would cost more than the look-ups, which are all that most runs need.
    objects = {each: _kept_object(toolchain, identity, digest_of, each) for each in sources}
    if missing := [source for source, found in objects.items() if found is None]:
        one = functools.partial(_compile, toolchain, identity, digest_of)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects.update(zip(missing, pool.map(one, missing), strict=True))
    return [path for source in sources if (path := objects[source])]


def link(toolchain: Toolchain, files: Sequence[Path], flags: Sequence[str], *, cxx: bool) -> Path:
    """Links objects and static libraries. A library goes in whole, or its exports would be lost."""
    argv = [*(toolchain.cxx if cxx else toolchain.cc)]
    for file in files:
        whole = _is_archive(file)
        argv += (
            ["-Wl,--whole-archive", str(file), "-Wl,--no-whole-archive"] if whole else [str(file)]
        )
    argv += flags

    plain = _is_plain(toolchain, files, flags)
    started = time.time_ns()
    if toolchain.kind == "zig" or (plain and not _is_wrapped(toolchain)):
        found = reads.Reads()
    else:
        with cache.scratch() as folder:
            found = reads.ask_driver(argv, Path(folder))
    # GCC hides the linker's arguments in a file of its own, if it was given any in one.
    hidden = any(word.startswith(("@<scratch>", "-flto")) for word in found.words)

    def make(output: Path) -> cache.Made:
        command = [*argv, "-o", str(output)]
        watch = _Watch(toolchain, argv[0], found, output.parent)
        env = watch.environment
        trace = [] if toolchain.kind == "zig" else ["-Wl,--verbose"]
        try:
            said = run_tool(toolchain, command + trace, "linking", {**env, "ZIG_VERBOSE_LINK": "1"})
        except BuildError:  # The trace buries the error, or is what the linker refused.
            said = run_tool(toolchain, command, "linking", env)
        found.files += files
        told_all = reads.add_link_trace(found, said) and not hidden
        return watch.made(found.files, (plain or told_all) and found.still_hold())

    return cache.cached((_identity(toolchain), argv, found.facts), "artifact", make, started)


def preload(toolchain: Toolchain, *, sent: bool = False) -> Path:
    """c/preload/. `sent` is for a device that gets a project at another path."""
    toolchain = replace(toolchain, watched=False)
    flags = ("-O1", "-fPIC", "-fno-builtin", "-U_FORTIFY_SOURCE", *["-DCROSSRIG_SENT"] * sent)
    sources = [Source(path, flags) for path in sorted((C_DIR / "preload").glob("*.c"))]
    # Binding a symbol at its first call takes more stack than a death test may have.
    linking = ["-shared", "-Wl,-z,now", "-ldl"]
    return link(toolchain, compile_all(toolchain, sources), linking, cxx=False)


class _Watch:
    """Adds what a wrapper opens to what one command depends on."""

    _libraries: ClassVar[dict[str, Path]] = {}
    """By cache."""
    _building = threading.Lock()

    def __init__(
        self, toolchain: Toolchain, driver: str, found: reads.Reads, scratch: Path
    ) -> None:
        self._scripts, self._record = found.scripts, scratch / "opened"
        self._programs = [Path(driver), *found.programs]
        self._is_needed = toolchain.watched and (
            not toolchain.installed or any(map(wrappers.is_wrapper, self._programs))
        )
        self.environment = reads.environment(scratch)
        if self._is_needed:
            with contextlib.suppress(BuildError):
                self.environment |= opened_files.recording(self.library(), self._record)

    @classmethod
    def library(cls) -> Path:
        with cls._building:
            library = cls._libraries.get(cache.own_prefix())
            if not (library and cache.is_intact(library)):
                library = cls._libraries[cache.own_prefix()] = preload(host_toolchain())
            return library

    def made(self, files: Sequence[Path], complete: bool) -> cache.Made:
        if not self._is_needed:
            return cache.Made(files, complete)
        opened = opened_files.recorded(self._record, self._programs, self._scripts)
        return cache.Made([*files, *opened.files], complete and opened.complete)


def kept_answer(
    toolchain: Toolchain, argv: Sequence[str], key: object, ask: Callable[[dict[str, str]], bytes]
) -> bytes:
    """For a run of the preprocessor, with `argv` as its driver and flags, in the environment given.

    `key` holds whatever else the answer follows from, but for the files that the command opens.
    """
    if (
        not toolchain.installed
        or wrappers.is_wrapper(argv[0])
        or any(map(_ADDS_A_TOOL.match, argv))
    ):
        return ask(dict(os.environ))
    whole_key = _identity(toolchain), tuple(argv), key
    return kept_answers.kept(whole_key, lambda more: ask({**os.environ, **more}), _Watch.library)


def run_tool(
    toolchain: Toolchain, argv: Sequence[str], doing: str, env: dict[str, str] | None = None
) -> str:
    """Returns what it printed."""
    try:
        done = host_programs.run(
            argv, stderr=subprocess.STDOUT, env=env, timeout=_BUILD_SECONDS, guarded=True
        )
    except FileNotFoundError:
        raise ToolchainMissing(
            f"{doing} for {toolchain.target} needs {argv[0]}, which is missing. Install it, or "
            "name another toolchain."
        ) from None
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"{doing} for {toolchain.target} failed: {error}") from None
    if done.returncode != 0:
        said = done.stdout.decode(errors="replace")
        deed = f"{doing} for {toolchain.target}"
        raise BuildError(describe_failure(deed, toolchain.version, said, of_subject=True))
    return os.fsdecode(done.stdout)


def _is_archive(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(2) == b"!<"


def _relocated(sources: Sequence[Source], folder: Path) -> Sequence[Source]:
    """Uses the cache's copy of crossrig's own C, so a new checkout or venv rebuilds nothing."""
    if not any(str(folder) in text for s in sources for text in (str(s.path), *s.flags)):
        return sources
    copy = cache.keep_folder(folder)

    pattern = re.compile(rf"{re.escape(str(folder))}(?=/|$)")

    @functools.cache  # Most sources have the same flags.
    def moved(text: str) -> str:
        return pattern.sub(lambda _: str(copy), text)

    return [Source(Path(moved(str(s.path))), tuple(map(moved, s.flags))) for s in sources]


def _command(toolchain: Toolchain, source: Source) -> tuple[Sequence[str], list[str], Path]:
    """The driver, its flags and the file."""
    path = source.path.absolute()
    cxx = path.suffix in CXX_SUFFIXES
    return toolchain.cxx if cxx else toolchain.cc, compile_flags(source.flags, cxx), path


def _kept_object(
    toolchain: Toolchain, identity: object, digest_of: Callable[[str], str], source: Source
) -> Path | None:
    """None too if the command is not plain, since the tools must then be asked for its key."""
    driver, flags, path = _command(toolchain, source)
    if not _is_plain(toolchain, [path], flags):
        return None
    key = identity, [*driver, *flags, "-c", str(path)], reads.Reads().facts
    if (found := _own_objects.get(repr(key))) and cache.is_intact(found):
        return found
    found = cache.look_up(key, digest_of)
    if found and cache.is_in_kept_folder(path):
        _own_objects[repr(key)] = found
    return found


def _compile(
    toolchain: Toolchain, identity: object, digest_of: Callable[[str], str], source: Source
) -> Path:
    driver, flags, path = _command(toolchain, source)
    argv = [*driver, *flags, "-c", str(path)]
    gnu = toolchain.kind == "gcc"
    started = time.time_ns()
    if _is_plain(toolchain, [path], flags):
        found = reads.Reads()
    else:
        with cache.scratch() as folder:
            found = reads.of_compiling([*driver, *flags], path, Path(folder), gnu=gnu)

    def make(output: Path) -> cache.Made:
        headers, assembled = output.with_suffix(".d"), output.with_suffix(".as")
        command = [*compiler_for(driver, flags), *argv[len(driver) :]]
        command += ["-MD", "-MF", str(headers), "-o", str(output)]
        if gnu and found.words and found.complete:
            command += ["-Xassembler", f"--MD={assembled}"]
        watch = _Watch(toolchain, argv[0], found, output.parent)
        run_tool(toolchain, command, f"compiling {source.path.name}", watch.environment)
        files = [path, *found.files, *reads.prerequisites(headers)]
        # GNU as also lists the source's bare name, which it never opens.
        files += [file for file in reads.prerequisites(assembled) if file != Path(path.name)]
        if (notes := output.with_suffix(".gcno")).exists():
            files.append(coverage_notes(str(output.with_suffix(".gcda")), notes))
        return watch.made(files, found.still_hold())

    return cache.cached((identity, argv, found.facts), f"{path.stem}.o", make, started, digest_of)


def coverage_notes(counts_file: str, made: Path | None = None) -> Path:
    """The .gcno of the object that writes its counts to that path. It keeps one that was `made`."""

    def make(output: Path) -> cache.Made:
        if made is None:
            raise BuildError("the cache has lost the notes of an instrumented build. Run it again.")
        shutil.copyfile(made, output)
        return cache.Made([])

    # The folder's name is unique, and a compiler may have resolved links in the path before it.
    return cache.cached(("notes", Path(counts_file).parts[-2:]), "notes.gcno", make)


def _identity(toolchain: Toolchain) -> object:
    """Changes when the compiler does, or the tools and variables that it takes from around it."""
    programs = [toolchain.cc[0], toolchain.cxx[0], shutil.which("as"), shutil.which("ld")]
    variables = [os.environ.get(name) for name in (*SEARCH_VARIABLES, *_OTHER_VARIABLES)]
    identity = toolchain.version, [cache.signature(Path(p)) for p in programs if p], variables
    # What a wrapper made stands only if it was watched, which 0.1.0 did not do.
    return (*identity, "watched") if _is_wrapped(toolchain) else identity


def _is_wrapped(toolchain: Toolchain) -> bool:
    """Zig is too large to look into in every run."""
    return toolchain.kind != "zig" and wrappers.is_wrapper(toolchain.cc[0])


def _is_plain(toolchain: Toolchain, files: Sequence[Path], flags: Sequence[str]) -> bool:
    own = cache.own_prefix()
    return (
        toolchain.installed
        and not any(map(os.environ.get, SEARCH_VARIABLES))
        and all(str(file).startswith(own) for file in files)
        and _are_plain(tuple(flags), own)
    )


@functools.lru_cache
def _are_plain(flags: Sequence[str], own: str) -> bool:
    return all(flag.startswith(f"-I{own}") or _PLAIN_FLAG.fullmatch(flag) for flag in flags)
