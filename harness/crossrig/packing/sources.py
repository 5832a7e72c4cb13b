"""Which of the user's files a build gets, and which of those may leave this machine.

A build gets what a fresh checkout with the user's edits would hold: the files that git tracks or
does not ignore. So it sees no secret, and nothing that was built for another CPU. Outside a
repository the build gets everything, and `.gitignore` files only keep things from the devices.
"""

import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pathspec import GitIgnoreSpec

from crossrig.core.errors import BuildError, InputError
from crossrig.packing.executables import target_of
from crossrig_devices import host_programs
from crossrig_devices.cache import cache_dir
from crossrig_devices.typed_files import read_source

MAX_BYTES, MAX_FILES = 4 << 30, 200_000
Reach = Literal["build", "machine", "devices"]
"""Who gets a file: the build alone; the tests on this machine too; or every device."""
_NEVER = {".git", ".hg", ".svn", "__pycache__", "node_modules", ".tox", "crossrig-findings"}
_MARKS_OF_BUILD_FOLDERS = (
    "CMakeCache.txt",
    "pyvenv.cfg",
    "CACHEDIR.TAG",
    "conda-meta",
    "meson-info",
)
_LOCK_FILES = {"Cargo.lock", "go.sum", "go.work", "go.work.sum"}
"""Often ignored, but they choose the versions that are tested."""
_PROSE = (".md", ".rst", ".html", ".adoc", ".yml", ".yaml")
_UPWARD = re.compile(rb"(?:\.\./)+\w[\w.+-]*")
_SCANNED_BYTES = 1 << 18


def patterns(lines: Iterable[str]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        raise InputError(f"a pattern of files is not valid: {error}") from None


def repository_of(folder: Path) -> Path | None:
    return next((top for top in (folder, *folder.parents) if (top / ".git").exists()), None)


def git(top: Path, folder: Path, *words: str) -> list[str] | None:
    """Its answer, split at NULs. Naming the repository lets it be one that another user owns."""
    if not shutil.which("git"):
        return None
    argv = ["git", f"--git-dir={top / '.git'}", f"--work-tree={top}", "-c", "core.fsmonitor=false"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_INDEX")}
    done = host_programs.run([*argv, *words], cwd=folder, env=env)
    return None if done.returncode else os.fsdecode(done.stdout).split("\0")[:-1]


@dataclass
class _Rules:
    """What version control says of one folder."""

    tracked: set[Path] | None = None
    """None outside a repository."""
    ignored: set[Path] = field(default_factory=set)
    ignore_files: Sequence[tuple[Path, GitIgnoreSpec]] = ()

    @classmethod
    def of(cls, folder: Path) -> "_Rules":
        real = folder.resolve()
        if top := repository_of(real):
            tracked = git(top, real, "ls-files", "-z")
            flags = "-z", "--others", "--ignored", "--exclude-standard", "--directory"
            ignored = git(top, real, "ls-files", *flags)
            # A folder that is ignored whole is no part of the repository.
            if tracked is not None and ignored is not None and (tracked or "./" not in ignored):
                return cls({folder / name for name in tracked}, {folder / name for name in ignored})
        return cls(ignore_files=[(folder, patterns([".env"]))])

    def within(self, folder: Path) -> "_Rules":
        if self.tracked is not None or not (folder / ".gitignore").is_file():
            return self
        lines = read_source(folder / ".gitignore").splitlines()
        return _Rules(ignore_files=[*self.ignore_files, (folder, patterns(lines))])

    def withholds(self, path: Path, is_folder: bool) -> bool:
        for folder, spec in reversed(self.ignore_files):
            verdict = spec.check_file(f"{path.relative_to(folder)}{'/' * is_folder}").include
            if verdict is not None:
                return verdict
        return False


class ProjectFiles:
    def __init__(
        self,
        folder: Path,
        excluded: Sequence[str] = (),
        included: Sequence[str] = (),
        outputs: Iterable[Path] = (),
    ) -> None:
        """The patterns follow gitignore's rules, from `folder`. `outputs` are crossrig's own."""
        self.folder, self.repository = folder, repository_of(folder)
        self.files: dict[Path, Reach] = {}
        """Files, folders and links, each after its folder."""
        self.links: dict[Path, str] = {}
        """Those that stay links, with their targets."""
        self.siblings: list[Path] = []
        self.untracked: set[Path] = set()
        self.withheld: list[Path] = []
        """What tests do not get, though the user did not exclude it."""
        self._excluded_lines = [self._from_folder(line) for line in excluded]
        self._excluded = patterns(self._excluded_lines)
        self._included = patterns(map(self._from_folder, included))
        self._never = {cache_dir(), *outputs}
        self.add(folder)

    def _from_folder(self, pattern: str) -> str:
        for start in (f"{self.folder}/", "./"):
            if pattern.startswith(start):
                return f"/{pattern.removeprefix(start)}"
        return pattern

    def _name(self, path: Path, is_folder: bool) -> str:
        inside = path.is_relative_to(self.folder)
        name = path.relative_to(self.folder) if inside else os.path.relpath(path, self.folder)
        return f"{name}{'/' * is_folder}"

    def excludes(self, name: str) -> bool:
        return self._excluded.match_file(name)

    def notes(self) -> list[str]:
        """Names each pattern of --exclude that matches no file."""
        if not self._excluded_lines:
            return []
        names = [self._name(path, path.is_dir()) for path in (*self.files, *self.withheld)]
        return [
            f"--exclude {line!r} matches no file of the project"
            for line in self._excluded_lines
            if not any(map(patterns([line.removeprefix("!")]).match_file, names))
        ]

    def withheld_names(self, but: Path | None = None) -> list[str]:
        kept_back = (path for path in self.withheld if self.files.get(path, "build") == "build")
        return [os.path.relpath(path, self.folder) for path in kept_back if path != but]

    def add_programs(self, globs: Iterable[str]) -> None:
        """Adds what the user built and names as a test, with what was built beside it."""
        for pattern in globs:
            for name in glob.glob(pattern, root_dir=self.folder, recursive=True):  # noqa: PTH207
                path = Path(os.path.normpath(self.folder / name))
                if not path.is_file() or self.files.get(path) == "devices":
                    continue
                top = next((each for each in path.parents if each in self.withheld), None)
                beside = top.rglob("*") if top else path.parent.glob("*.so*")
                for file in (path, *filter(target_of, beside)):
                    self.files[file] = "devices"

    def add(self, top: Path, reach: Reach = "devices") -> None:
        """Adds a folder with all that is in it, or one file."""
        if top.is_dir():
            self.files[top] = reach
            self._walk(top, _Rules.of(top), reach, (top.resolve(),), asked_only=False)
        else:
            self.files[top] = reach
        sent = [path for path, each in self.files.items() if each != "build"]
        if len(sent) > MAX_FILES or sum(path.lstat().st_size for path in sent) > MAX_BYTES:
            raise BuildError(
                f"with {top}, the project is over {MAX_BYTES >> 30} GiB or {MAX_FILES:,} files. "
                "Leave out what the tests do not read, with --exclude GLOB."
            )

    def _walk(
        self, folder: Path, rules: _Rules, reach: Reach, above: tuple[Path, ...], asked_only: bool
    ) -> None:
        """With `asked_only` the folder is left out, but for what --include names in it."""
        rules = rules.within(folder)
        try:
            paths = sorted(folder.iterdir())
        except OSError as error:
            raise BuildError(f"cannot read {folder}: {error.strerror}") from None
        for path in paths:
            is_link, is_folder = path.is_symlink(), path.is_dir()
            if path.name in (".git", ".hg") or path in self._never:
                continue
            if not (is_link or is_folder or path.is_file()):
                continue
            name = self._name(path, is_folder)
            asked = self._included.match_file(name)
            ignored = path in rules.ignored and path.name not in _LOCK_FILES
            left_out = not asked and (asked_only or ignored or _is_not_source(path, is_folder))
            if left_out and not asked_only and path.name not in _NEVER:
                self.withheld.append(path)
            if left_out and not (is_folder and len(self._included) and path.name not in _NEVER):
                continue
            real = Path(os.path.realpath(path)) if is_link else above[-1] / path.name
            leads_out = is_link and path.exists() and not real.is_relative_to(above[0])
            own: Reach = "devices" if asked else reach
            if not asked and reach != "build" and not left_out:
                private = leads_out and not self._is_checked_in(real)
                if private or rules.withholds(path, is_folder):
                    own = "build"
                    self.withheld.append(path)
            if not left_out:
                self.files[path] = "build" if self.excludes(name) else own
                if rules.tracked is None or path not in rules.tracked:
                    self.untracked.add(path)
            if is_link and not leads_out:
                inside = real.is_relative_to(above[0])
                target = os.path.relpath(real, above[-1]) if inside else str(path.readlink())
                self.links[path] = target
            elif is_folder and not any(each.is_relative_to(real) for each in above):
                inner = _Rules.of(path) if leads_out or (path / ".git").exists() else rules
                self._walk(path, inner, own, (*above, real), left_out)

    def _is_checked_in(self, path: Path) -> bool:
        """Whether the project's own repository tracks it, or something in it."""
        top = self.repository
        if top is None or not path.is_relative_to(top):
            return False
        return bool(git(top, top, "--literal-pathspecs", "ls-files", "-z", "--", str(path)))

    def add_sibling(self, path: Path) -> bool:
        """Adds the file or folder beside the project, or beside a folder above it, that holds
        `path`. It is False if there is no such thing that is new."""
        for parent in self.folder.parents:
            if path.is_relative_to(parent):
                break
        if path == parent or parent == parent.parent or not os.path.lexists(path):
            return False
        sibling = parent / path.relative_to(parent).parts[0]
        if sibling in self.files or self.folder.is_relative_to(sibling) or not sibling.exists():
            return False
        if sibling in self._never or _is_not_source(sibling, sibling.is_dir()):
            return False
        checked_in = self._is_checked_in(sibling)
        if sibling.name.startswith(".") and not checked_in:  # Such as ~/.cargo
            return False
        asked = self._included.match_file(self._name(sibling, sibling.is_dir()))
        before = dict(self.files)
        try:
            self.add(sibling, "devices" if checked_in or asked else "machine")
        except BuildError:  # It is too large or cannot be read, and may only have been mentioned.
            self.files = before
            self._never.add(sibling)
            return False
        self.siblings.append(sibling)
        return True

    def mentioned_siblings(self) -> Iterator[Path]:
        """What the files name by a path that starts with `..`."""
        for path in list(self.files):
            if path.suffix in _PROSE or path in self.links or not path.is_file():
                continue
            if path.stat().st_size <= _SCANNED_BYTES and os.access(path, os.R_OK):
                for text in set(_UPWARD.findall(path.read_bytes())):
                    yield Path(os.path.normpath(path.parent / os.fsdecode(text)))

    def regular_files(self) -> Iterator[Path]:
        return (path for path in self.files if path not in self.links and path.is_file())


def _is_not_source(path: Path, is_folder: bool) -> bool:
    """Version control, environments and the output of builds."""
    if path.name in _NEVER:
        return True
    return is_folder and any(os.path.lexists(path / mark) for mark in _MARKS_OF_BUILD_FOLDERS)
