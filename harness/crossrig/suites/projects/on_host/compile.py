"""Stands for `cc` and `c++`: it runs the target's compiler with crossrig's flags, once.

    python -I -S compile.py SETTINGS DRIVER ARGUMENT...

The flags come last, so no build can drop them. What a command made is kept, with the state of every
file that it read or looked for, which the preloaded library reports. While those are unchanged, the
files are put back instead. So a build can always start from a clean copy, and still be quick.

It starts once for each compilation, so it imports next to nothing, and nothing of crossrig's.
"""
# pathlib takes as long to import as all the rest takes to run.
# ruff: noqa: PTH100, PTH101, PTH103, PTH105, PTH106, PTH108, PTH109, PTH113, PTH116, PTH123, PTH208

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import marshal
import os
import stat
import sys
from _blake2 import blake2b

_ONLY_COMPILES = {"-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"}
_FOR_THIS_CPU = {"-march=native", "-mcpu=native", "-mtune=native"}
_CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C")
_VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH"),
    *("GCC_EXEC_PREFIX", "CCC_OVERRIDE_OPTIONS", "SOURCE_DATE_EPOCH", "LD_RUN_PATH", "PATH"),
)
SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/run/")
NAMES_IN = "/*"
"""After a folder's path, it stands for the names of what is in it."""
State = tuple[int, int, int] | bytes | str | None


def read_trace(path: str) -> tuple[set[str], set[str]]:
    """The files that were read or looked for, and those that were written."""
    try:
        records = [os.fsdecode(record) for record in set(_read(path).split(b"\0")) if record]
    except FileNotFoundError:
        records = []
    written = {record[1:] for record in records if record[0] == "w"}
    read = {record[1:] + (NAMES_IN if record[0] == "l" else "") for record in records}
    return read - written, written


def state_of(path: str, by_content: bool = False) -> State:
    """It changes when the file does, whatever its date. None for a missing file."""
    try:
        if path.endswith(NAMES_IN):
            names = sorted(set(os.listdir(path.removesuffix(NAMES_IN))) - {"__pycache__"})
            return blake2b(ascii(names).encode(), digest_size=20).hexdigest()
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return "no file"
        if by_content:
            return blake2b(_read(path), digest_size=20).digest()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write(path: str, content: bytes, mode: int = 0o644) -> None:
    new = f"{path}.{os.getpid()}.new"
    with open(new, "wb") as file:
        file.write(content)
    os.chmod(new, mode)
    os.replace(new, path)


def _append(path: str, content: bytes) -> None:
    if path:
        with open(path, "ab", buffering=0) as file:
            file.write(content)


class _Compilation:
    def __init__(self, settings: dict[str, list[str]], driver: str, words: list[str]) -> None:
        (self.workspace,), (self.tools,) = settings["workspace"], settings["tools"]
        self.inputs = [
            word
            for before, word in zip(["", *words], words, strict=False)
            if before != "-o" and (word in ("-", "/dev/null") or os.path.isfile(word.lstrip("@")))
        ]
        if not settings["is_for_this_cpu"]:
            words = [word for word in words if word not in _FOR_THIS_CPU]
        path = os.environ.get("PATH", "").split(":")
        # The compiler may itself be a script that starts `gcc`.
        self.env = {**os.environ, "PATH": ":".join(each for each in path if each != self.tools)}
        self.trace = self.env.pop("CROSSRIG_BUILD_READS", "")
        self.started = self.env.get("CROSSRIG_STARTED", "")
        self.env["CROSSRIG_STARTED"] = self.env["CROSSRIG_LOOKS"] = ""
        is_emulated = "CROSSRIG_ONLY_EMULATED" in self.env
        if is_emulated and self.inputs and any(word.startswith("-fsanitize=") for word in words):
            words = self.with_usable_sanitizers(settings[driver], words)
        self.argv = [*settings[driver], *words]
        if self.inputs:  # Otherwise it is a question, such as --version.
            is_cxx = driver.endswith("++") or any(w.endswith(_CXX_SUFFIXES) for w in self.inputs)
            self.argv += settings["cxx_flags" if is_cxx else "c_flags"]
            if _ONLY_COMPILES.isdisjoint(words):
                self.argv += settings["link_flags"]

    def with_usable_sanitizers(self, compiler: list[str], words: list[str]) -> list[str]:
        sys.path.append(__file__.rpartition("/")[0])
        import sanitizers  # type: ignore[import-not-found]

        kept, left_out = sanitizers.usable(compiler, words, f"{self.workspace}sanitizer", self.env)
        _append(self.started, "".join(f"S -fsanitize={name}\n" for name in left_out).encode())
        return list(kept)

    def state_of(self, path: str) -> State:
        """The private copy is made anew for each build, so only the content of its files tells."""
        return state_of(path, by_content=path.startswith(self.workspace))

    def entry(self) -> str:
        # `configure` compiles all its trials under one name.
        trials = [self.state_of(os.path.abspath(w)) for w in self.inputs if "conftest" in w]
        key = self.argv, os.getcwd(), [self.env.get(name) for name in _VARIABLES], trials
        name = blake2b(ascii(key).encode(), digest_size=20).hexdigest()
        return f"{self.workspace}compiled/{name}"

    def put_back(self, entry: str) -> bool:
        try:
            read, made, output, errors = marshal.loads(_read(entry))
            if any(self.state_of(path) != state for path, state in read.items()):
                return False
            for path, (content, mode) in made.items():
                _write(path, content, mode)
            os.utime(entry)
        except (OSError, EOFError, ValueError):
            return False
        self.report(set(read), output, errors)
        return True

    def report(self, read: set[str], output: bytes, errors: bytes) -> None:
        _append(self.trace, b"".join(b"r" + os.fsencode(path) + b"\0" for path in read))
        sys.stdout.buffer.write(output)
        sys.stderr.buffer.write(errors)

    def run(self, entry: str) -> int:
        scratch = f"{self.workspace}work/tmp/cc-{os.urandom(6).hex()}"
        os.makedirs(scratch)
        try:
            env = {**self.env, "TMPDIR": scratch, "CROSSRIG_READS": f"{scratch}/reads"}
            writing = os.O_WRONLY | os.O_CREAT
            streams = [(os.POSIX_SPAWN_OPEN, n, f"{scratch}/{n}", writing, 0o600) for n in (1, 2)]
            child = os.posix_spawn(
                self.argv[0], self.argv, env, file_actions=streams, setsigdef=[_signal.SIGPIPE]
            )
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            output, errors = _read(f"{scratch}/1"), _read(f"{scratch}/2")
            traced, written = read_trace(f"{scratch}/reads")
        finally:
            for folder, _, names in os.walk(scratch, topdown=False):
                for name in names:
                    os.unlink(f"{folder}/{name}")
                os.rmdir(folder)
        read = {path for path in traced if not path.startswith((scratch, *SYSTEM_FOLDERS))}
        read.add(self.argv[0])
        self.report(read, output, errors)
        if status:  # For a build that goes on without what it could not compile.
            failure = [os.path.abspath(word) for word in self.inputs], errors
            _append(f"{self.workspace}work/tmp/failures", marshal.dumps(failure))
        if status == 0 and self.can_be_kept(traced, written):
            made = {p: (_read(p), os.stat(p).st_mode) for p in written if os.path.isfile(p)}
            states = {path: self.state_of(path) for path in read}
            _write(entry, marshal.dumps((states, made, output, errors)))
        return status if status >= 0 else 128 - status

    def can_be_kept(self, read: set[str], written: set[str]) -> bool:
        """Not if it read a stream, or if the library did not see it work, as in a static tool."""
        seen = {os.path.abspath(path) for path in read}
        made = [path for path in written if os.path.isfile(path)]
        return (
            all(os.path.abspath(word.lstrip("@")) in seen for word in self.inputs)
            and not any(path.startswith(("/dev/std", "/dev/fd/")) for path in read | written)
            and bool(made)
            and all(path.startswith(self.workspace) for path in made)
        )


def main() -> int:
    settings = marshal.loads(_read(sys.argv[1]))
    compilation = _Compilation(settings, sys.argv[2], sys.argv[3:])
    if not os.path.isfile(compiler := compilation.argv[0]):  # GCC's C++ is a package of its own.
        print(f"crossrig: {compiler} is not installed", file=sys.stderr)
        return 127
    if not compilation.inputs:
        env = compilation.env | {"CROSSRIG_READS": compilation.trace}
        os.execve(compilation.argv[0], compilation.argv, env)
    command = marshal.dumps([os.getcwd(), *sys.argv[2:], *settings["includes"]])
    _append(f"{compilation.workspace}work/commands", command)  # For ../reaching.py.
    entry = compilation.entry()
    status = 0 if compilation.put_back(entry) else compilation.run(entry)
    _append(compilation.started, b"E compiler\n" if status else b"C compiler\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
