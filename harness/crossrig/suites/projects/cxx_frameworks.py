"""Tells which test framework a compiled C++ program uses, and runs its tests one by one."""

import mmap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from crossrig.calls.programs import Command
from crossrig.packing.executables import target_of
from crossrig.suites.projects import catch_and_doctest, frameworks, googletest
from crossrig.suites.projects.results import Result
from crossrig.suites.projects.session import ProjectSession

GOOGLETEST = "googletest"
_FRAMEWORKS = {
    GOOGLETEST: googletest.FRAMEWORK,
    "catch 2": catch_and_doctest.CATCH_2,
    "catch 3": catch_and_doctest.CATCH_3,
    "doctest": catch_and_doctest.DOCTEST,
}
_SIGNS = {
    b"This program contains tests written using ": GOOGLETEST,
    b"\0libgtest": GOOGLETEST,
    b"list all/matching test cases names only": "catch 2",
    b"list all/matching test cases": "catch 3",
    b"\0libCatch2": "catch 3",
    b"dt-list-test-cases": "doctest",
}
"""Texts in a program, from its help or its libraries' names. The first that fits is taken."""
Programs = Mapping[str, tuple[str, Command]]
"""By a program's name: its framework and its command."""


def framework_of(program: str) -> str:
    """Empty if it has none of them."""
    if not target_of(program):
        return ""
    with Path(program).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        return next((name for sign, name in _SIGNS.items() if data.find(sign) >= 0), "")


def can_be_split(framework: str, argv: Sequence[str]) -> bool:
    """Arguments of Catch2's or doctest's may choose tests or a reporter, and clash with ours."""
    return framework == GOOGLETEST or (bool(framework) and len(argv) == 1)


def run(session: ProjectSession, programs: Programs, alone: bool = False) -> Iterator[Result]:
    for wanted, framework in _FRAMEWORKS.items():
        commands = {name: command for name, (own, command) in programs.items() if own == wanted}
        yield from frameworks.run(session, framework, commands, alone)
