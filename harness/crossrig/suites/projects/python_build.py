"""Installs a Python project and what its tests need, for the target.

A project with code to compile is built by the target's own Python, so that its backend finds the
target's headers, names and byte order by itself. Any other is built by this machine's pip.
"""

import importlib.metadata
import json
import os
import re
import shlex
import shutil
import sys
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from crossrig.cases.project import Project
from crossrig.cases.suite import Job
from crossrig.core.errors import BuildError
from crossrig.core.text import listed
from crossrig.packing import debian, requirements
from crossrig.packing.executables import target_of
from crossrig.packing.host_tools import ToolFailed
from crossrig.packing.interpreter import Interpreter
from crossrig.packing.python_root import (
    PIP,
    Packages,
    interpreter,
    python_packages,
    requirement,
)
from crossrig.packing.undeclared import ProjectCode
from crossrig.suites.projects import python_extensions
from crossrig.suites.projects.building import Build, build_project
from crossrig.suites.projects.manifest import Manifest
from crossrig.suites.projects.stand_ins import write_script
from crossrig.toolchain.options import CXX_SUFFIXES
from crossrig_devices.targets import Target

_CALLER = Path(__file__).with_name("on_device") / "crossrig_build.py"
_COMPILED = (".c", ".pyx", *CXX_SUFFIXES)
_EXTENSION = re.compile(r"\.(cpython-[\w-]+|abi3)\.so$")
_OF_THE_HOST = ("cmake", "ninja", "patchelf")
"""Build requirements that are programs, for which this machine's own serve."""
_LEGACY = {"requires": ["setuptools"], "build-backend": "setuptools.build_meta:__legacy__"}


def build(build: Build) -> Any:
    python, document = interpreter(build.target), requirements.read_pyproject(build.project.folder)
    _remove_extensions(build)
    homes = [folder for folder in (build.copy / "src", build.copy) if folder.is_dir()]
    site, declared = (
        build.out / "site",
        list(requirements.at(document, "project", "dependencies") or ()),
    )
    optional = requirements.for_tests(build.project.folder, document)
    extras = requirements.extras(document)
    if "build-system" in document or (build.copy / "setup.py").is_file():
        _install(build, python, document.get("build-system", {}), site)
        _put_beside_sources(site, homes)
        more_declared, more_extras = _declared_by(site)
        declared, extras = more_declared or declared, more_extras | extras
        optional = optional or [
            x for name in requirements.TEST_GROUPS for x in extras.get(name, ())
        ]
    code = ProjectCode.read(build.project.folder, build.sources.regular_files())
    used = code.plugins()
    if not optional:
        used += code.packages(extras, requirements.in_files(build.project.folder))
    named = {_name(text) for text in (*declared, *optional)}
    optional += [text for text in used if _name(text) not in named]
    chosen = {_name(text) for text in build.project.packages}
    needed = [*build.project.packages, *(text for text in declared if _name(text) not in chosen)]
    optional = [text for text in optional if _name(text) not in chosen]
    # The project's own choice of pytest is never optional.
    needed += [text for text in optional if _name(text) == "pytest"]
    needed.append(requirements.of_pytest(document))
    packages = python_packages(build.target, needed, optional, code.debian_packages())
    build.prepare([packages.folder, python.folder])
    _describe(build, python, packages, ["pytest", *needed, *optional])
    build.manifest.needs += [str(python.folder), str(packages.folder)]
    build.manifest.programs_aside.append(str(python.executable))
    search = [*homes, site, *packages.sites, *packages.standard_library]
    return {
        "python": str(python.executable),
        "path": list(map(str, search)),
        "dropped": python_extensions.dropped(build, site),
        "left_out": packages.left_out,
        "has_benchmarks": bool(packages.distribution("pytest-benchmark")),
    }


def install_for_subject(
    folder: Path, target: Target, cflags: Sequence[str], toolchain: str | None, sanitize: bool
) -> tuple[list[str], Path | None]:
    """For a Python subject that imports its project: the dependencies, and where it was built."""
    document = requirements.read_pyproject(folder)
    declared = list(requirements.at(document, "project", "dependencies") or ())
    if "build-system" not in document and not (folder / "setup.py").is_file():
        return declared, None

    def install(build: Build) -> None:
        _remove_extensions(build)
        _install(build, interpreter(target), document.get("build-system", {}), build.out / "site")

    project = Project(folder=folder, kind="python-subject")
    job = Job(cflags=tuple(cflags), toolchain=toolchain, sanitize=sanitize, project=project)
    site = Path(Manifest.read(build_project(job, target, install).path).folder, "built/build/site")
    return _declared_by(site)[0] or declared, site


def _remove_extensions(build: Build) -> None:
    """One that was built in place is this machine's."""
    for path in build.sources.files:
        if _EXTENSION.search(path.name):
            build.remove(build.copy_of(path))


def _name(text: str) -> str:
    return canonicalize_name(requirement(text).name)


def _describe(build: Build, python: Interpreter, packages: Packages, wanted: Sequence[str]) -> None:
    names = dict.fromkeys(requirement(text).name for text in wanted)
    found = (f"{name} {each.version}" for name in names if (each := packages.distribution(name)))
    build.manifest.notes.append(f"Python {python.version}, with {', '.join(found)}")
    if packages.left_out:
        build.manifest.notes.append(
            f"the tests ask for {listed(packages.left_out)}, which {build.target} has no package of"
        )


def _declared_by(site: Path) -> tuple[list[str], dict[str, list[str]]]:
    """The built package's own requirements, and those of each of its extras."""
    needed, extras = [], dict[str, list[str]]()
    for package in importlib.metadata.distributions(path=[str(site)]):
        for text in package.requires or ():
            extra = re.search(r"""(?:; *| and )extra *== *['"]([\w.-]+)['"]$""", text)
            if "extra" not in text.partition(";")[2]:
                needed.append(text)
            elif extra and _name(text) != _name(package.name):
                extras.setdefault(extra[1], []).append(text[: extra.start()])
    return needed, extras


def _install(build: Build, python: Interpreter, system: Mapping[str, Any], site: Path) -> None:
    had_build_folder = build.project.folder / "build" in build.sources.files
    for stale in (*build.copy.glob("build/lib*"), *build.copy.glob("build/temp.*")):
        build.remove(stale)
    compiles = any(path.suffix in _COMPILED for path in build.sources.files)
    if python.has_headers and (compiles or "cffi" in str(system)):
        _build_as_target(build, python, {**_LEGACY, **system}, site)
    else:
        _build_on_host(build, python, site)
    if not had_build_folder:
        build.remove(build.copy / "build")
    for path in site.rglob("*.so"):
        if target_of(path) != build.target:
            raise BuildError(
                f"the project's build made {path.name} for {target_of(path)}, not {build.target}"
            )


def _build_on_host(build: Build, python: Interpreter, site: Path) -> None:
    build.prepare()
    argv = [*PIP, "install", "--no-deps", "--no-compile", f"--target={site}", str(build.copy)]
    try:
        with build.step("building the project with pip"):
            build.run("building the project", argv)
    except ToolFailed as error:
        if python.has_headers:
            raise
        raise BuildError(
            f"{build.target} runs only pure Python, as its image has no headers. "
            f"{debian.example_target()} is big-endian, and builds extensions. {error}"
        ) from None


def _build_as_target(
    build: Build, python: Interpreter, system: Mapping[str, Any], site: Path
) -> None:
    def call(hook: str, needed: Sequence[str]) -> Any:
        tools = python_packages(build.target, [t for t in needed if _name(t) not in _OF_THE_HOST])
        build.prepare([tools.folder, python.folder])
        for script in tools.sites[0].glob("bin/*"):  # pip made them for this machine's Python.
            start = shlex.join([str(python.executable), str(script)])
            write_script(build.folder / "bin" / script.name, f'exec {start} "$@"')
        cc, cxx = (build.manifest.variables[name] for name in ("CC", "CXX"))
        env = {"PYTHONPATH": os.pathsep.join(map(str, tools.sites)), "PYTHONNOUSERSITE": "1"}
        env |= {"LDSHARED": f"{cc} -shared", "LDCXXSHARED": f"{cxx} -shared"}
        argv = ["env", str(python.executable), str(_CALLER), hook]
        argv += [system["build-backend"], str(build.out)]
        with build.step("building the project with its own Python"):
            build.run("building the project", [*argv, *system.get("backend-path", ())], env=env)
        return json.loads((build.out / "answer.json").read_bytes())

    try:
        wheel = call("build_wheel", system["requires"])
    except ToolFailed as failure:  # Few backends ask for more, and asking takes seconds.
        if _translate_cython(build, failure.said):
            _build_as_target(build, python, system, site)
            return
        try:
            more = call("get_requires_for_build_wheel", system["requires"])
        except ToolFailed:
            raise failure from None
        if not more:
            raise
        wheel = call("build_wheel", [*system["requires"], *more])
    with zipfile.ZipFile(build.out / wheel) as archive:
        archive.extractall(site)
    (build.out / wheel).unlink()
    for folder in site.glob("*.data/p*lib"):
        shutil.copytree(folder, site, dirs_exist_ok=True)


def _translate_cython(build: Build, said: str) -> bool:
    """Makes the C that the build lacked, where a project leaves that to a step before its build.

    False if it lacked none. Cython writes the same C for every CPU, so it runs on this one.
    """
    named = re.findall(r"([\w./-]+\.(?:c|cpp)): No such file", said)
    outputs = (build.copy / name for name in sorted(set(named)))
    lacking = [path for path in outputs if path.with_suffix(".pyx").exists() and not path.exists()]
    if not lacking:
        return False
    pinned = [x for x in requirements.in_files(build.project.folder) if _name(x) == "cython"]
    sites = python_packages(build.target, pinned or ["cython"]).sites
    env = {"PYTHONPATH": os.pathsep.join(map(str, sites))}
    for path in lacking:
        source = path.with_suffix(".pyx")
        argv = [sys.executable, "-S", "-m", "cython", str(source), "-o", str(path)]
        with build.step(f"translating {source.name} with Cython"):
            build.run("translating", [*argv, *["--cplus"] * (path.suffix == ".cpp")], env=env)
        build.manifest.notes.append(f"it lacks {path.name}, so Cython made it from {source.name}")
    return True


def _put_beside_sources(site: Path, homes: Sequence[Path]) -> None:
    """Tests import the package from its sources, so what the build made goes beside those."""
    for made in [path.relative_to(site) for path in site.rglob("*") if path.is_file()]:
        home = next((folder for folder in homes if (folder / made.parts[0]).is_dir()), None)
        if home and not (home / made).exists():
            (home / made).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(site / made, home / made)
