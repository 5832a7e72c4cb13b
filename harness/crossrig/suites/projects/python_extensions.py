"""Finds the optional extensions that a Python project's build tried and then went on without.

Such a project falls back on Python code, so its tests pass with none of the extension's run.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from crossrig.suites.projects.building import Build
from crossrig.suites.projects.probes import failed_compilations
from crossrig.toolchain.diagnostics import describe_failure
from crossrig.toolchain.options import CXX_SUFFIXES

_DEFINES_A_MODULE = re.compile(rb"\bPyInit_(\w+) *\(|\b(?:PYBIND11|NB)_MODULE\( *(\w+)")


def dropped(build: Build, site: Path) -> dict[str, str]:
    """Why each is missing, by its name. One whose source --exclude matches is not meant to be."""
    errors = [
        said
        for inputs, said in failed_compilations(build.folder)
        if any(Path(path).is_relative_to(build.copy) for path in inputs)
    ]
    if not errors:
        return {}
    made = {path.name.partition(".")[0] for path in site.rglob("*.so")}
    said = build.manifest.unmapped(os.fsdecode(errors[0]))
    cause = describe_failure("compiling it", "the compiler", said).partition("\n")[0]
    return {
        name: f"the package was built without it, as {cause}. To test what it falls back on, "
        f"give --exclude {os.path.relpath(source, build.project.folder)}."
        for name, source in _modules(build)
        if name not in made and build.sources.files[source] != "build"
    }


def _modules(build: Build) -> Iterator[tuple[str, Path]]:
    for source in build.sources.regular_files():
        if source.suffix == ".pyx":
            yield source.stem, source
        elif source.suffix in (".c", *CXX_SUFFIXES):
            for names in _DEFINES_A_MODULE.findall(source.read_bytes()):
                yield b"".join(names).decode(), source
