"""Runs in a compiler's place, and rewrites the sources that it is given on their way through.

    python -m crossrig.toolchain.rewriting.stand_in COUNT COMPILER... ARGUMENT...

COUNT is the number of the compiler's own words. A flag among the arguments says what to do.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from crossrig.toolchain.options import CXX_SUFFIXES, options_in
from crossrig.toolchain.rewriting.request import RewriteRequest, request_in

_DEPENDENCIES = ("-MD", "-MMD", "-MP", "-MF", "-MT", "-MQ")
_MAKES_NO_CODE = {"-E", "-M", "-MM", "-fsyntax-only", "-###", "-S"}
_QUIET = ["-w", "-Qunused-arguments", "-Wno-unknown-warning-option"]
_UNOPTIMISED = ["-O0", "-fno-lto", "-ffp-contract=off"]
# Some tests run under Valgrind, which gives up on the DWARF 5 that Clang writes.
_AS_TEXT = ["-S", "-emit-llvm", "-gdwarf-4", "-g2", "-fdebug-macro", "-fno-discard-value-names"]
_AS_WRITTEN = ["-Xclang", "-disable-llvm-passes"]


def _without(options: Sequence[list[str]], *names: str) -> list[str]:
    return [word for option in options if option[0] not in names for word in option]


def _run(argv: Sequence[str]) -> None:
    if status := subprocess.run(argv, check=False).returncode:
        sys.exit(status if status > 0 else 1)


class _Command:
    def __init__(self, compiler: list[str], words: Sequence[str], request: RewriteRequest) -> None:
        self.compiler, self.request, self.options = compiler, request, options_in(words)
        files = (option[0] for option in self.options if not option[0].startswith("-"))
        self.sources = [file for file in files if file.endswith((".c", *CXX_SUFFIXES))]

    def first_step(self, source: str, how: Sequence[str], output: Path) -> list[str]:
        """The command that turns one source into text. It also lists the headers, if asked to."""
        names = [option[0] for option in self.options]
        words = _without(self.options, "-o", "-c", "-Xassembler", *self.sources)
        made = next((option[1] for option in self.options if option[0] == "-o"), "")
        if made and {"-MD", "-MMD"} & set(names):
            words += [] if {"-MT", "-MQ"} & set(names) else ["-MT", made]
            words += [] if "-MF" in names else ["-MF", str(Path(made).with_suffix(".d"))]
        return [*self.compiler, *words, source, *how, "-o", str(output)]

    def second_step(self, rewritten: dict[str, str]) -> list[str]:
        left_out = ("-x", "-Xassembler", "-include", "-imacros", *_DEPENDENCIES)
        words = _without(self.options, *left_out)
        return [*self.compiler, *(rewritten.get(word, word) for word in words)]

    def trace(self, folder: Path) -> None:
        from crossrig.toolchain.rewriting.instrument import instrument

        if self.request.clang:
            is_cxx = any(source.endswith(CXX_SUFFIXES) for source in self.sources)
            self.compiler = [*self.request.clang, *(["--driver-mode=g++"] if is_cxx else [])]
        how = [*_UNOPTIMISED, *self.request.flags, *_QUIET]
        rewritten = {}
        for source, path in self._places(folder, ".ll").items():
            _run(self.first_step(source, [*how, *_AS_TEXT, *_AS_WRITTEN], path))
            path.write_bytes(os.fsencode(instrument(os.fsdecode(path.read_bytes()))))
            rewritten[source] = str(path)
        _run([*self.second_step(rewritten), *how])

    def flag_some_functions(self, folder: Path) -> None:
        from crossrig.toolchain.rewriting.pragmas import with_flags_in

        request, rewritten = self.request, {}
        is_cxx = "++" in self.compiler[0] or any(
            name.endswith(CXX_SUFFIXES) for name in self.sources
        )
        for source, path in self._places(folder, ".ii" if is_cxx else ".i").items():
            _run(self.first_step(source, ["-E"], path))
            text = os.fsdecode(path.read_bytes())
            text = with_flags_in(text, request.functions, request.flags, request.gnu)
            path.write_bytes(os.fsencode(text))
            rewritten[source] = str(path)
        _run([*self.second_step(rewritten), "-w"])

    def _places(self, folder: Path, suffix: str) -> dict[str, Path]:
        """Each keeps its source's stem, after which a compiler may name the object."""
        places = {}
        for number, source in enumerate(self.sources):
            (folder / str(number)).mkdir()
            places[source] = folder / str(number) / (Path(source).stem + suffix)
        return places


def main(count: str, *argv: str) -> None:
    compiler, words = list(argv[: int(count)]), argv[int(count) :]
    request = request_in(words)
    command = _Command(compiler, words, request) if request else None
    if not command or not command.sources or _MAKES_NO_CODE.intersection(words):
        os.execvp(compiler[0], argv)
    request = command.request
    if not request.traces and not request.functions:
        is_chosen = any(map(request.names_file, command.sources))
        os.execvp(compiler[0], [*argv, *(request.flags if is_chosen else ())])
    with tempfile.TemporaryDirectory(prefix="crossrig-") as folder:
        if request.traces:
            command.trace(Path(folder))
        else:
            command.flag_some_functions(Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
