"""Makes a build's private copy of the user's files."""

import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from crossrig.core.errors import BuildError
from crossrig.packing.executables import is_compiled, target_of
from crossrig.packing.sources import ProjectFiles, git
from crossrig.suites.projects.on_host.compile import NAMES_IN
from crossrig_devices.targets import Target
from crossrig_devices.transports.folders import remove_tree

_LINKED_BYTES = 64 << 20
"""A larger file that only the build gets is not copied."""


def copy_sources(sources: ProjectFiles, copy_of: Callable[[Path], Path]) -> None:
    """The copies keep their dates, and can be written even if the user's cannot."""
    for path, reach in sources.files.items():
        copy = copy_of(path)
        if path.parent not in sources.files:
            copy.parent.mkdir(parents=True, exist_ok=True)
        try:
            if path in sources.links:
                copy.symlink_to(sources.links[path])
            elif path.is_dir():
                copy.mkdir(exist_ok=True)
            elif reach == "build" and path.stat().st_size > _LINKED_BYTES:
                copy.symlink_to(path)
            else:
                status = path.stat()
                shutil.copyfile(path, copy)
                copy.chmod(status.st_mode & 0o777 | 0o600)
                os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        except OSError as error:
            if reach != "build":
                raise BuildError(
                    f"cannot copy {path}: {error.strerror}. --exclude GLOB leaves a file out."
                ) from None
    if sources.repository and (places := _git_folders(sources)):
        _borrow_history(*places, copy_of(sources.repository) / ".git")


def is_unchanged(original: Path, copy: Path) -> bool:
    try:
        first, second = original.stat(), copy.stat()
    except OSError:
        return False
    return (first.st_size, first.st_mtime_ns) == (second.st_size, second.st_mtime_ns)


def remove_built(
    sources: ProjectFiles, copy_of: Callable[[Path], Path], but_for: Target | None = None
) -> None:
    """What the user's own builds left would look up to date. Files that git tracks stay."""
    for path in sources.untracked - sources.links.keys():
        built = (
            path.suffix in (".o", ".a", ".so") or ".so." in path.name or os.access(path, os.X_OK)
        )
        if built and is_compiled(path) and not (but_for and target_of(path) == but_for):
            copy_of(path).unlink(missing_ok=True)


def remove_but(path: Path, kept: Collection[Path]) -> None:
    if not kept:
        remove_tree(path)
    elif path.is_dir() and not path.is_symlink():
        for inner in path.iterdir():
            below = [each for each in kept if each.is_relative_to(inner)]
            if inner not in kept or inner.is_dir():
                remove_but(inner, below)


def _git_folders(sources: ProjectFiles) -> tuple[Path, Path] | None:
    """That of the checkout, and the one that its worktrees share."""
    top = sources.repository
    if top is None or git(top, top, "rev-parse") is None:
        return None
    own = top / ".git"
    if own.is_file():
        own = top / os.fsdecode(own.read_bytes()).removeprefix("gitdir:").strip()
    common = own / "commondir"
    return own, own / os.fsdecode(common.read_bytes()).strip() if common.exists() else own


def _borrow_history(own: Path, common: Path, copy: Path) -> None:
    """Lets a build ask git for its version, with no way to write in the user's repository.

    Its config is left out, as it may hold a token.
    """
    (copy / "objects/info").mkdir(parents=True)
    (copy / "refs").mkdir()
    (copy / "objects/info/alternates").write_bytes(bytes((common / "objects").resolve()) + b"\n")
    names = [
        "packed-refs",
        "shallow",
        *(str(p.relative_to(common)) for p in common.glob("refs/**/*")),
    ]
    for folder, name in ((own, "HEAD"), (own, "index"), *((common, name) for name in names)):
        if (folder / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / name, copy / name)


def git_state_files(sources: ProjectFiles) -> set[str]:
    """Those that change with a commit, a checkout or a new tag."""
    if not (places := _git_folders(sources)):
        return set()
    own, common = places
    files = own / "HEAD", own / "logs/HEAD", common / "packed-refs", *common.glob("refs/tags/*")
    folders = common / "refs/tags", *common.glob("refs/tags/**/")
    return {*map(str, files), *(f"{folder}{NAMES_IN}" for folder in folders)}
