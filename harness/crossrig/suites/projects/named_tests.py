"""The tests of a project that builds test programs, and tells its tool of none."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from crossrig.packing.executables import linking_of, start_of, target_of
from crossrig_devices.targets import Target

TEST_FOLDERS = ("test", "tests", "unittest", "unittests")
_OF_A_TEST = re.compile(
    r"(?i)^test|tests?(?![a-z])|(?<![a-z])(check|smoke|specs?)(?![a-z])|^t(\d+$|[-_])"
)
_OF_ANOTHER_PROGRAM = re.compile(r"(?i)bench|fuzz|perf|speed|helper|^conftest|(^|[_-])(mk|gen)")
_OF_A_SCRIPT = re.compile(r"(?i)(run[-_]?)?(all[-_]?)?((unit[-_]?)?tests?|unit|check|run)(\.\w+)?")


def is_named_as_a_test(name: str) -> bool:
    return bool(_OF_A_TEST.search(name)) and not _OF_ANOTHER_PROGRAM.search(name)


def programs_among(paths: Iterable[Path], target: Target) -> list[Path]:
    """The target's programs that are named as tests."""
    named = (path for path in sorted(set(paths)) if is_named_as_a_test(path.name))
    return [path for path in named if target_of(path) == target and linking_of(path).is_program]


def suggested_command(folder: Path) -> str:
    """The flag that runs the project's own script of tests, or an example if it has none."""
    for path in (*sorted(folder.glob("*")), *sorted(folder.glob("[!.]*/*"))):
        is_elsewhere = path.stem.lower() == "run" and path.parent.name not in TEST_FOLDERS
        is_named = _OF_A_SCRIPT.fullmatch(path.name) and not is_elsewhere
        if is_named and path.is_file() and start_of(path).startswith(b"#!"):
            script = shlex.quote(f"./{path.relative_to(folder)}")
            line = script if os.access(path, os.X_OK) else f"sh {script}"
            if (folder / "Makefile").is_file():
                line = f"make && {line}"
            return f"--command {shlex.quote(line)}"
    return "--command 'make && ./run-tests'"
