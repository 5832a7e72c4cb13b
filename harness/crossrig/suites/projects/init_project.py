"""Writes a project's first settings and CI job. It overwrites nothing."""

import errno
import json
import os
import re
import shlex
import string
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from crossrig.core.errors import InputError
from crossrig.packing.requirements import at, for_tests, read_pyproject
from crossrig.packing.sources import ProjectFiles, repository_of
from crossrig.suites.projects.kinds import KINDS, kinds_in, subfolder_to_build
from crossrig_devices.targets import Target
from crossrig_devices.typed_files import decode, read_source
from crossrig_devices.user_files import replacing, trying_to

_TEMPLATES = Path(__file__).with_name("ci")
_JOBS = {"github": ".github/workflows/crossrig.yml", "gitlab": ".gitlab-ci.yml"}
_REPORTS = {
    "github": '--html report.html --markdown "$GITHUB_STEP_SUMMARY"',
    "gitlab": "--html report.html --junit report.xml",
}
_INCLUDED_JOB = ".gitlab/crossrig.yml"
_IMAGES = {"cargo": "rust:1-bookworm", "go": "golang:1-bookworm"}
"""Debian 12 with today's compiler. Debian's own are too old for most projects."""


def write(folder: Path, kind: str | None, ci: str | None, install: str | None) -> Iterator[str]:
    """Says what it did."""
    path = folder / "pyproject.toml"
    document = read_pyproject(folder)
    present = at(document, "tool", "crossrig", "test")
    kind = kind or str(at(present, "kind"))
    others: list[str] = []
    if kind not in KINDS and not (kind := subfolder_to_build(folder)[1]):
        kind, *others = kinds_in(folder)
    targets = KINDS[kind].default_targets()
    if present is None:
        settings: dict[str, Any] = {"kind": kind, "device": [each.name for each in targets]}
        settings |= _needs(folder, kind, document)
        _append(path, f"[tool.crossrig.test]\n{tomlkit.dumps(settings)}")
        yield f"Wrote [tool.crossrig.test] in {path}: {kind}, on {', '.join(settings['device'])}"
        if others:
            yield f"That runs only the {kind} tests. --kind {' or '.join(others)} runs the others."
    else:
        yield f"Kept [tool.crossrig.test] in {path}"
    top = repository_of(folder) or folder
    if (ci := ci or _service(top)) in _JOBS:
        yield from _write_job(top, folder, ci, kind, install)


def _append(path: Path, table: str) -> None:
    before = path.read_bytes() if path.exists() else b""
    added = "\n" * (bool(before) + (before[-1:] not in b"\n")) + table
    added = added.replace("\n", "\r\n") if b"\r\n" in before else added
    try:
        # This fails too if the file is not in UTF-8, as the new table is.
        tomllib.loads(decode(before + added.encode()))["tool"]["crossrig"]["test"]
    except (ValueError, KeyError):
        raise InputError(f"cannot add to {path}. Put this in it by hand:\n{table}") from None
    _write_whole(path, before + added.encode())


def _write_whole(path: Path, content: bytes) -> None:
    """If that fails, as on a full disk, the file is as it was."""
    real = Path(os.path.realpath(path))
    with trying_to(f"write {path}"):
        if real.exists() and not os.access(real, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        real.parent.mkdir(parents=True, exist_ok=True)
    with replacing(real) as file:
        file.write(content)


def _needs(folder: Path, kind: str, document: dict[str, Any]) -> dict[str, list[str]]:
    """The options that turn a CMake project's tests on, or the packages that pytest's need."""
    if kind == "cmake":
        path = folder / "CMakeLists.txt"
        text = read_source(path) if path.is_file() else ""
        names = re.findall(r"(?im)^\s*option\s*\(\s*(\w*(?:BUILD|ENABLE)_TEST(?:S|ING))\s", text)
        return {"build-arg": [f"-D{name}=ON" for name in names]} if names else {}
    if kind != "pytest":
        return {}
    # What the project declares is installed without being named.
    declared = f"{at(document, 'project', 'dependencies')} {for_tests(folder, document)}"
    sources = (path for path in ProjectFiles(folder).regular_files() if path.suffix == ".py")
    uses = any(re.search(rb"(?m)^(import|from) numpy\b", path.read_bytes()) for path in sources)
    return {"with": ["numpy"]} if uses and "numpy" not in declared else {}


def _service(top: Path) -> str:
    config = top / ".git/config"
    on_gitlab = config.is_file() and b"gitlab" in config.read_bytes()
    return "gitlab" if on_gitlab or (top / _JOBS["gitlab"]).exists() else "github"


def _packages(kind: str, targets: Sequence[Target]) -> list[str]:
    """For an x86-64 runner, which is the first of the built-in devices."""
    cross = [f"g++-{each.gnu_triple}" for each in targets[1:]]
    return [
        "ca-certificates",
        "git",
        "python3-venv",
        "qemu-user-static",
        "g++",
        *KINDS[kind].tools,
        *cross,
    ]


def _write_job(top: Path, folder: Path, ci: str, kind: str, install: str | None) -> Iterator[str]:
    path = top / _JOBS[ci]
    included = ci == "gitlab" and path.exists()
    if included and "crossrig" not in read_source(path):
        path = top / _INCLUDED_JOB
    if path.exists():
        yield f"Kept {path}"
        return
    where = os.path.relpath(folder, top)
    source = shlex.quote(install) if install else '"${CROSSRIG:?Set it in the settings of CI}"'
    test = ["/opt/crossrig/bin/crossrig", "test", *[f"./{where}"] * (where != ".")]
    targets = KINDS[kind].default_targets()
    packages = " ".join(_packages(kind, targets))
    if kind == "cargo":
        packages += f" && rustup target add {' '.join(t.rust_triple for t in targets[1:])}"
    values = {
        "image": _IMAGES.get(kind, "debian:12"),
        # The file that includes the job may list stages of its own. Every pipeline has .post.
        "stage": ".post" if included else "test",
        "packages": packages,
        "install": _yaml(
            f"python3 -m venv /opt/crossrig && /opt/crossrig/bin/pip install {source}"
        ),
        "test": _yaml(f"{shlex.join(test)} {_REPORTS[ci]}"),
    }
    template = string.Template((_TEMPLATES / f"{ci}.yml").read_text())
    _write_whole(path, template.substitute(values).encode())
    yield f"Wrote {path}"
    if included:
        yield f"Add it to {_JOBS[ci]} with `include: {_INCLUDED_JOB}`."
    if not install:
        yield "Set the CI variable CROSSRIG to your copy of crossrig, as pip takes it."


def _yaml(command: str) -> str:
    """JSON's strings are YAML's too."""
    return command if re.fullmatch(r"[\w /.&=+-]+", command) else json.dumps(command)
