"""Leaves out the sanitizers that a project asks for and that an emulated target cannot have.

A cross compiler often lacks a sanitizer's library, and qemu often cannot give it the address space
that it wants. The project's tests would then not run at all. Each sanitizer is tried once, on an
empty program. compile.py imports this only for a command that names one.
"""

import contextlib
import hashlib
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

_FLAG = "-fsanitize="
_TRIAL_SECONDS = 60
_OF_CONFIGURING = ("conftest", "CMakeTmp", "CMakeScratch", "meson-private")
"""A build's own trials get the truth, so that it can choose as it would on the target."""


def usable(
    compiler: Sequence[str], words: Sequence[str], answers: str, env: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    """The words without those sanitizers, and their names. `answers` is a folder."""
    if any(name in text for name in _OF_CONFIGURING for text in (str(Path.cwd()), *words)):
        return list(words), []
    # These make a sanitizer do without its library.
    options = [word for word in words if word.startswith("-fsanitize-") and "trap" in word]

    def works(names: str) -> bool:
        return _works([*compiler, _FLAG + names, *options], Path(answers), env)

    kept, left_out = [], []
    for word in words:
        if not word.startswith(_FLAG) or works(asked := word.removeprefix(_FLAG)):
            kept.append(word)
            continue
        for name in asked.split(","):
            if name == "fuzzer" or works(name):  # libFuzzer is the program's `main`.
                kept.append(_FLAG + name)
            else:
                left_out.append(name)
    if left_out and any("clang" in Path(word).name for word in compiler):
        kept.append("-Qunused-arguments")  # The sanitizer's own options may remain.
    return kept, left_out


def _works(argv: Sequence[str], answers: Path, env: Mapping[str, str]) -> bool:
    answer = answers / hashlib.sha256(ascii(argv).encode()).hexdigest()
    with contextlib.suppress(FileNotFoundError):
        return answer.read_text() == "works"
    answers.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=answers) as folder:
        Path(folder, "empty.c").write_text("int main(void) { return 0; }\n")
        # `env` has the preloaded library, which sends the program to the emulator.
        steps = [*argv, "empty.c", "-o", "empty"], ["env", "./empty"]
        works = all(_succeeds(step, folder, env) for step in steps)
        Path(folder, "answer").write_text("works" if works else "fails")
        os.replace(Path(folder, "answer"), answer)  # noqa: PTH105
    return works


def _succeeds(argv: Sequence[str], folder: str, env: Mapping[str, str]) -> bool:
    try:
        done = subprocess.run(
            argv, cwd=folder, env=env, input=b"", capture_output=True, timeout=_TRIAL_SECONDS
        )
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 0
