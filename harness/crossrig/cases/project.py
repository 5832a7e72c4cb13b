"""What `crossrig test` was asked to run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from crossrig.cases.compare import Tolerance


@dataclass(frozen=True, kw_only=True)
class Project:
    folder: Path
    kind: str
    subfolder: str = ""
    """Where its tool's files are, if not at its top."""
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
    included_files: tuple[str, ...] = ()
    """These two, `compared_files` and `kept_files` hold patterns, as in .gitignore."""
    command: str = ""
    compared_files: tuple[str, ...] = ()
    tolerance: Tolerance | None = None
    then: str = ""
    kept_files: tuple[str, ...] = ()
    findings: Path = Path("crossrig-findings")
    own_files: tuple[Path, ...] = ()
    """The run's reports, which may lie in the project, and are no sources."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values may be secrets."""
    experiment_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """What an experiment adds. These are no secrets, and are too long to search every text for."""
    filtered: bool = False
    """True if --case or --rerun leaves tests out."""
    picks: bool = False
    """True if --case selects individual tests."""
    retries: int = 1
    parallel: int = 1
    """Tests at once on each device."""
    shards: int = 1
    """Into how many parts the tests are dealt, for the devices of a pool to share."""
    has_other_host_cpus: bool = False
    """True if the build for the host's target is also for a CPU that is not this machine's."""
    has_boards: bool = False
    """True if a device is neither this machine nor emulated by it."""
    other_kinds: tuple[str, ...] | None = None
    """Those that the project's top shows too. None if the user chose its kind."""
    exchange: Path | None = None
    """A folder that the run's workers share, for as long as it lasts."""
    command_file: Path | None = None
    """For `replay --gdb`: where to save the command of the test that is run."""

    def build_settings(self) -> object:
        """All that a build depends on."""
        chosen = self.programs, self.labels, self.excluded_labels
        files = self.excluded_files, self.included_files
        # rustdoc chooses among the doc tests as it compiles them.
        args = self.build_args, self.args if self.kind == "cargo" else ()
        kind = self.kind, self.other_kinds, self.subfolder
        return kind, self.has_boards, self.packages, args, self.build_command, chosen, files
