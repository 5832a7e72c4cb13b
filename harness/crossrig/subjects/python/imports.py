"""Follows the imports of the user's Python files, to find which of their files a device needs.

Only those are sent, since a subject's folder may also hold large models, or be a home folder.
"""

import ast
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from crossrig.core.errors import BuildError

_LONGEST_FILE_NAME = 200


def parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), str(path))
    except OSError as error:
        raise BuildError(f"cannot read {path}: {error.strerror}") from None
    except SyntaxError as error:
        raise BuildError(f"{path}, line {error.lineno}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise BuildError(f"{path} is not Python: {error}") from None


class Imports:
    def __init__(self, search: Sequence[Path]) -> None:
        """`search` are the folders of the user's modules."""
        self._search = search
        self.modules: set[Path] = set()
        self.packages: set[Path] = set()
        """Folders that go whole, since a package may load its parts by names that it computes."""
        self.data: set[Path] = set()
        """Files that a module names, from its own folder."""
        self.outside: set[str] = set()
        """Top-level names that are neither the user's nor of the standard library."""

    def add_file(self, path: Path) -> None:
        if path not in self.modules:
            self.modules.add(path)
            self.add_code(parse(path), path.parent)

    def add_code(self, code: ast.Module, folder: Path) -> None:
        for node in ast.walk(code):
            match node:
                case ast.Import(names):
                    for alias in names:
                        self.add_name(alias.name)
                case ast.ImportFrom(module, names, 0) if module:
                    for alias in names:
                        self.add_name(f"{module}.{alias.name}")
                case ast.ImportFrom(module, names, level) if level <= len(folder.parents):
                    start = (folder, *folder.parents)[level - 1]
                    for alias in names:
                        self._add_under(
                            start, [*filter(None, (module or "").split(".")), alias.name]
                        )
                case ast.Constant(str(text)) if _may_name_a_file(text):
                    if (folder / text).is_file():
                        self.data.add(folder / text)

    def add_name(self, dotted: str) -> None:
        parts = dotted.split(".")
        is_standard = parts[0] in sys.stdlib_module_names
        for folder in self._search:
            top = folder / parts[0]
            is_package = (top / "__init__.py").is_file()
            # A plain folder is a namespace package only if nothing else has its name.
            is_namespace = not is_standard and any(_files_under(folder, parts))
            if is_package or top.with_suffix(".py").is_file() or is_namespace:
                if is_package:
                    self.packages.add(top)
                self._add_under(folder, parts)
                return
        if not is_standard:
            self.outside.add(parts[0])

    def _add_under(self, folder: Path, parts: Sequence[str]) -> None:
        for path in _files_under(folder, parts):
            self.add_file(path)


def _files_under(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    """Those that importing a dotted name runs."""
    for part in parts:
        folder /= part
        for path in (folder / "__init__.py", folder.with_name(f"{part}.py")):
            if path.is_file():
                yield path


def _may_name_a_file(text: str) -> bool:
    is_inside = not text.startswith((".", "/")) and "/." not in text
    return (
        is_inside
        and 0 < len(text.encode(errors="replace")) < _LONGEST_FILE_NAME
        and text.isprintable()
    )
