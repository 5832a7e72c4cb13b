"""When, how and on what a run was made, so that a report can be traced to its source."""

import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from crossrig.core.version import VERSION
from crossrig_devices import host_programs


@dataclass(frozen=True)
class Provenance:
    date: str = ""
    command: str = ""
    version: str = VERSION
    commit: str = ""
    """Of the git checkout that holds the current folder. It ends in "-dirty" after an edit."""


def provenance_of(argv: Sequence[str]) -> Provenance:
    date = datetime.now(UTC).isoformat(timespec="seconds")
    commit = _git("describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")
    return Provenance(date, shlex.join(["crossrig", *argv]), commit=commit)


def _git(*args: str) -> str:
    """Empty if there is no git, or no checkout."""
    try:
        done = host_programs.run(["git", *args], timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace").strip()
