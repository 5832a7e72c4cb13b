"""What a Python project's tests plainly use, though no test extra or group names it.

A package is taken only if the project names it somewhere, or if it is in the short lists here. So
no import's name is ever looked up on PyPI, where it may be a stranger's.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_SHOWN_BY_TESTS = {
    "pytest-benchmark": r"def test\w*\([^)]*\bbenchmark\b",
    "pytest-mock": r"def \w+\([^)]*\bmocker\b",
    "pytest-asyncio": r"pytest\.mark\.asyncio|import pytest_asyncio",
    "pytest-timeout": r"pytest\.mark\.timeout",
}
_SHOWN_BY_SETTINGS = {
    "pytest-benchmark": r"--benchmark-",
    "pytest-asyncio": r"asyncio_mode",
    "pytest-cov": r"--cov\b",
    "pytest-timeout": r"--timeout\b",
    "pytest-xdist": r"--numprocesses|--dist\b|[\s\"']-n ?(auto|\d)",
}
_SETTINGS_FILES = ("pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
_PYTEST_SECTION = re.compile(r"(?ms)^\[(?:tool[.:])?pytest[\w.]*\]$(.*?)(?=^\[|\Z)")
_COMMON = ("hypothesis", "mock", "numpy")
_MODULES = {
    "attrs": "attr", "beautifulsoup4": "bs4", "pillow": "pil", "protobuf": "google",
    "scikit-learn": "sklearn", "pycryptodome": "crypto", "pyopenssl": "openssl",
}  # fmt: skip
"""Those whose names do not follow from the package's."""
_SPLIT_FROM_PYTHON = {
    "python3-tk": r"(?m)^\s*(import [\w., ]*|from )\b_?tkinter\b",
    "python3-gdbm": r"(import|from) (dbm\.gnu|_gdbm)\b|from dbm import gnu",
}
"""Parts of the standard library that Debian packages apart."""
_NOT_THE_PROJECTS_CODE = {"doc", "docs", "example", "examples", "scripts", "tools", "benchmarks"}


@dataclass(frozen=True)
class ProjectCode:
    tests: str
    """The text of all its tests' files."""
    rest: str
    settings: str
    """pytest's."""
    own_modules: frozenset[str]

    @classmethod
    def read(cls, folder: Path, files: Iterable[Path]) -> "ProjectCode":
        tests, rest, own = list[str](), list[str](), set[str]()
        for path in files:
            if path.suffix != ".py" or not path.is_relative_to(folder):
                continue
            folders = path.relative_to(folder).parts[:-1]
            own |= {name.lower() for name in (path.stem, *folders) if len(folders) < 2}
            if _NOT_THE_PROJECTS_CODE.isdisjoint(folders) and path.name != "setup.py":
                is_test = any(
                    re.search(r"^test|^conftest$|_tests?$", n) for n in (path.stem, *folders)
                )
                (tests if is_test else rest).append(path.read_text(errors="replace"))
        paths = (folder / name for name in _SETTINGS_FILES)
        texts = (path.read_text(errors="replace") for path in paths if path.is_file())
        settings = [section for text in texts for section in _PYTEST_SECTION.findall(text)]
        return cls("\n".join(tests), "\n".join(rest), "\n".join(settings), frozenset(own))

    def plugins(self) -> list[str]:
        found = [name for name, sign in _SHOWN_BY_TESTS.items() if re.search(sign, self.tests)]
        found += [
            name for name, sign in _SHOWN_BY_SETTINGS.items() if re.search(sign, self.settings)
        ]
        return sorted(set(found))

    def debian_packages(self) -> list[str]:
        return [name for name, sign in _SPLIT_FROM_PYTHON.items() if re.search(sign, self.tests)]

    def packages(self, extras: Mapping[str, Sequence[str]], listed: Sequence[str]) -> list[str]:
        """Of the requirements in the project's `extras`, and of those `listed` in its other files.

        If tests import a package of an extra, they are taken to test that extra's features.
        """
        by_tests = _imports(self.tests) - self.own_modules
        by_any = by_tests | (_imports(self.rest) - self.own_modules)
        found = [text for text in listed if is_among(text, by_any)]
        for extra in extras.values():
            if any(is_among(text, by_tests) for text in extra):
                found += [text for text in extra if is_among(text, by_any)]
        named = {canonicalize_name(Requirement(text).name) for text in found}
        return [*found, *(name for name in _COMMON if name in by_tests and name not in named)]


def _imports(text: str) -> set[str]:
    """The top-level modules, in lower case, but for those that the code can do without."""
    lines = re.findall(r"(?m)^[ \t]*(?:from +(\w+)[\w.]* +import\b|import +([\w., ]+))", text)
    names = {
        word.split()[0].partition(".")[0]
        for module, modules in lines
        for word in (module or modules).split(",")
        if word.strip()
    }
    optional = re.findall(r"(?:importorskip\(\s*[\"']|try:\s+(?:from|import) +)(\w+)", text)
    return {name.lower() for name in names - set(optional)}


def is_among(requirement: str, modules: Iterable[str]) -> bool:
    """Whether one of the top-level modules, in lower case, is that package's by its name."""
    written = Requirement(requirement).name.lower()
    name = canonicalize_name(written)
    bare = re.sub(r"^(python-|py)|-python$", "", name)
    forms = name, bare, written.partition(".")[0], _MODULES.get(name, name)
    return not {form.replace("-", "_") for form in forms}.isdisjoint(modules)
