"""The tests of a project that builds test programs, and tells its tool of none."""

import re
from collections.abc import Iterable
from pathlib import Path

from crossrig.packing.executables import linking_of, target_of
from crossrig_devices.targets import Target

TEST_FOLDERS = ("test", "tests", "unittest", "unittests")
_OF_A_TEST = re.compile(
    r"(?i)^test|tests?(?![a-z])|(?<![a-z])(check|smoke|specs?)(?![a-z])|^t(\d+$|[-_])"
)
_OF_ANOTHER_PROGRAM = re.compile(r"(?i)bench|fuzz|perf|speed|helper|^conftest|(^|[_-])(mk|gen)")


def is_named_as_a_test(name: str) -> bool:
    return bool(_OF_A_TEST.search(name)) and not _OF_ANOTHER_PROGRAM.search(name)


def programs_among(paths: Iterable[Path], target: Target) -> list[Path]:
    """The target's programs that are named as tests."""
    named = (path for path in sorted(set(paths)) if is_named_as_a_test(path.name))
    return [path for path in named if target_of(path) == target and linking_of(path).is_program]
