"""What `crossrig test` was asked to run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Project:
    folder: Path
    kind: str
    packages: tuple[str, ...] = ()
    build_dirs: Mapping[str, Path] = field(default_factory=dict)
    """The user's own CMake build folders, by target."""
    build_args: tuple[str, ...] = ()
    build_command: str = ""
    programs: tuple[str, ...] = ()
    """Globs."""
    args: tuple[str, ...] = ()
    """For pytest, or for each test program."""
    labels: tuple[str, ...] = ()
    excluded_labels: tuple[str, ...] = ()
    excluded_files: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    filtered: bool = False
    """Whether --case or --rerun leaves tests out."""
    picks: bool = False
    """Whether --case does."""
    retries: int = 1
    parallel: int = 1
    """Tests at once on each device."""
    shards: int = 1
    """Into how many parts the tests are dealt, for the devices of a pool to share."""
