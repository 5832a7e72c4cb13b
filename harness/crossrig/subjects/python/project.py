"""Finds what a Python subject needs: its own modules, packages, and the project that it is in."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from crossrig.core.errors import ToolchainMissing
from crossrig.packing.python_root import PackageMissing, Packages, python_packages, requirement
from crossrig.packing.requirements import read_pyproject
from crossrig.subjects.python.building import PythonSubject, needs_numpy, python_artifact
from crossrig.subjects.python.imports import Imports
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Target


class Compiling(NamedTuple):
    """How a project's extensions are built."""

    cflags: Sequence[str] = ()
    toolchain: str | None = None
    sanitize: bool = False


def project_of(file: Path) -> Path | None:
    """The nearest folder with a project's settings. One that only has tools' settings is none."""
    for folder in file.parents:
        if (folder / "setup.py").is_file():
            return folder
        if (folder / "pyproject.toml").is_file():
            return folder if {"project", "build-system"} & read_pyproject(folder).keys() else None
    return None


def search_path(file: Path) -> list[Path]:
    project = project_of(file)
    own = [project / "src", project] if project else []
    return [folder for folder in (file.parent, *own) if folder.is_dir()]


def build_python(
    files: Sequence[Path], target: Target, requirements: Sequence[str], compiling: Compiling
) -> Artifact:
    needs_numpy(target)
    search = list(dict.fromkeys(folder for file in files for folder in search_path(file)))
    imports = Imports(search)
    for file in files:
        imports.add_file(file)
    subject = PythonSubject(files, imports, search)
    subject = with_packages(subject, files[0], target, ["numpy", *requirements], compiling)
    return python_artifact(subject, target, compiling.toolchain)


def with_packages(
    subject: PythonSubject,
    file: Path | None,
    target: Target,
    requirements: Sequence[str],
    compiling: Compiling,
) -> PythonSubject:
    """Adds the requirements, and the project that `file` is in if the subject imports that."""
    packages = _packages(target, requirements)
    project = project_of(file) if file else None
    if not file or not project or not _imports_project(subject.imports, project, packages):
        return subject._replace(packages=packages)
    from crossrig.suites.projects.python_build import install_for_subject

    declared, site = install_for_subject(project, target, *compiling)
    # A project's own choice of NumPy's version stands over none, and the user's over both.
    plain = [text for text in requirements if text == "numpy"]
    chosen = [text for text in requirements if text != "numpy"]
    packages = _packages(target, [*plain, *declared, *chosen])
    return subject._replace(packages=packages, installed=site)


def _packages(target: Target, requirements: Sequence[str]) -> Packages | None:
    """Of two requirements for one package, the later stands, unless they have other markers."""
    parsed = {text: requirement(text) for text in requirements}
    by_name = {(each.name.lower(), str(each.marker)): text for text, each in parsed.items()}
    try:
        return python_packages(target, list(by_name.values())) if by_name else None
    except PackageMissing as error:  # That leaves one target untested, and the others usable.
        raise ToolchainMissing(str(error)) from None


def _imports_project(imports: Imports, project: Path, packages: Packages | None) -> bool:
    """A name that nothing else provides may be one of its extensions or dependencies."""
    roots = project, project / "src"
    if any(folder.parent in roots and folder.name != "tests" for folder in imports.packages):
        return True
    sites = packages.sites if packages else []
    return not all(
        any((site / name).is_dir() or any(site.glob(f"{name}.*")) for site in sites)
        for name in imports.outside
    )
