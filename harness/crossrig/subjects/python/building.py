"""Makes an artifact of Python files.

The artifact is the driver (c/driver/) with a script. On the device it unpacks the artifact's
`files`, which hold CPython, the packages and the user's modules, and then becomes that Python.
Python loads the runner as a module (c/python/), which takes over the driver's pipes.
"""

import glob
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from crossrig.calls.driver import words
from crossrig.core.errors import ToolchainMissing
from crossrig.packing import debian, programs_c
from crossrig.packing.executables import hidden
from crossrig.packing.interpreter import Interpreter
from crossrig.packing.python_root import Packages, interpreter
from crossrig.packing.sources import ProjectFiles
from crossrig.packing.tree import Tree, add_needed
from crossrig.subjects.python.imports import Imports
from crossrig.toolchain import cache, compiler
from crossrig.toolchain.artifact import Artifact, read_artifact
from crossrig.toolchain.compiler import C_DIR, Source, c_string
from crossrig.toolchain.linking import RUNNER_FLAGS, runner_sources
from crossrig.toolchain.toolchains import Toolchain, find_toolchain
from crossrig_devices.targets import Target

ON_DEVICE = Path(__file__).with_name("on_device")
_ENVIRONMENT = (
    "LANG=C.UTF-8",
    "PYTHONHASHSEED=0",  # Or the order of a set would differ from one device to the next.
    "OPENBLAS_NUM_THREADS=1",
)


class PythonSubject(NamedTuple):
    modules: Sequence[Path]
    """The files whose functions are the exports."""
    imports: Imports
    search: Sequence[Path]
    packages: Packages | None = None
    installed: Path | None = None
    """The folder into which the user's project was built."""


def needs_numpy(target: Target) -> None:
    """Raises before a Python is built for a target on which it would be of no use."""
    if not target.in_debian:
        raise ToolchainMissing(
            f"numpy has neither a Debian package nor a wheel for {target}. "
            f"{debian.example_target()}, which is big-endian, has it."
        )


def python_artifact(subject: PythonSubject, target: Target, toolchain: str | None) -> Artifact:
    tools, python, tree = find_toolchain(target, toolchain), interpreter(target), Tree(target)
    library_dirs = _add_python(tree, python, subject.packages)
    if subject.installed:
        tree.add_folder(subject.installed, lambda path: path.name == "__pycache__")
    sites = subject.packages.sites if subject.packages else []
    numpy = subject.packages.distribution("numpy") if subject.packages else None
    orders: dict[str, Any] = {
        "runner": str(_runner_module(tools)),
        "modules": list(map(str, subject.modules)),
        "path": [str(each) for each in (subject.installed, *subject.search, ON_DEVICE) if each],
        "sites": list(map(str, sites)),
        "numpy": bool(numpy),
    }
    orders_file = compiler.generated("orders.json", json.dumps(orders).encode())
    tree.add_folder(ON_DEVICE, lambda path: path.suffix != ".py")
    for path in (Path(orders["runner"]), orders_file, *_own_files(subject)):
        tree.add_file(path, built=False)
    packed = tree.packed(tools, library_dirs)

    loader, program = packed["programs"][str(python.executable)][0], f"./root{python.executable}"
    argv = [
        f"./lib/{loader}",
        "--library-path",
        "./lib",
        "--argv0",
        program,
        f"./{hidden(program)}",
    ]
    argv += ["-sSBu", f"./root{ON_DEVICE}/crossrig_subject.py", str(orders_file)]
    files = dict.fromkeys((Path(path), digest) for path, digest in packed["packs"])
    script = b"".join(words("unpack", digest) for _, digest in files)
    script += words("exec", len(argv), *argv, len(_ENVIRONMENT), *_ENVIRONMENT)
    script_file = compiler.generated("script", script)
    files[script_file, cache.file_digest(script_file)] = None
    starter = programs_c.driver(tools, _naming(cache.file_digest(script_file)))
    versions = f"Python {python.version}" + (f" with NumPy {numpy.version}" if numpy else "")
    return replace(
        read_artifact(starter, versions), files=tuple(files), extensions=subject.installed
    )


def _add_python(tree: Tree, python: Interpreter, packages: Packages | None) -> list[Path]:
    """Returns the folders of their shared libraries."""
    roots = [python.folder, *([packages.folder] if packages else [])]
    for root in roots:
        add_needed(tree, root, _is_never_imported)
    tree.add_file(python.executable)
    return [folder for root in roots for folder in debian.library_dirs(root)]


def _is_never_imported(path: Path) -> bool:
    """All the rest is unpacked each time that the subject starts."""
    are_tests = re.search(r"/(numpy|scipy|pandas)/(.*/)?tests$", str(path))
    return path.suffix in (".h", ".pyi") or bool(are_tests)


def _naming(script: str) -> Path:
    text = f"const char crossrig_script[] = {c_string(script)};\n"
    return compiler.generated("script.c", text.encode())


def _runner_module(tools: Toolchain) -> Path:
    flags = (*RUNNER_FLAGS, "-fPIC", "-Dmain=crossrig_serve", f"-I{C_DIR / 'runner'}")
    paths = sorted((C_DIR / "python").glob("*.c"))
    paths += [source.path for source in runner_sources()]
    objects = compiler.compile_all(tools, [Source(path, flags) for path in paths])
    return compiler.link(tools, objects, ["-shared", "-Wl,-Bsymbolic"], cxx=False)


def _own_files(subject: PythonSubject) -> list[Path]:
    """The modules, and of the other files only those that version control does not ignore."""
    imports, files = subject.imports, set(subject.imports.modules)
    wanted = imports.packages | imports.data - files
    by_folder: dict[Path, set[str]] = {}
    for path in wanted:
        folder = next(filter(path.is_relative_to, subject.search), path.parent)
        by_folder.setdefault(folder, set()).add(path.relative_to(folder).parts[0])
    for folder, names in by_folder.items():
        sources = ProjectFiles(folder, ["/*", *(f"!/{glob.escape(name)}" for name in names)])
        for path in sources.regular_files():
            is_wanted = path in wanted or not imports.packages.isdisjoint(path.parents)
            # An extension that was built in place is for this machine.
            if is_wanted and sources.files[path] == "devices" and path.suffix != ".so":
                files.add(path)
    return sorted(files)
