"""Running the host's tools for an image build."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from crossrig_devices import host_programs
from crossrig_devices.errors import DeviceUnavailable

Progress = Callable[[str], None]

# A user's flags are meant for their own code and their own CPU.
_INHERITED_BUILD_SETTINGS = {
    "AR", "CC", "CFLAGS", "CONFIG_SITE", "CPATH", "CPP", "CPPFLAGS", "CROSS_COMPILE", "CXX",
    "DESTDIR", "LDFLAGS", "LIBRARY_PATH", "LIBS", "MAKEFLAGS", "PYTHONHOME", "PYTHONPATH",
    "PYTHONPYCACHEPREFIX",
}  # fmt: skip


class ImageError(DeviceUnavailable):
    """An image could not be made."""


def require(packages_by_tool: Mapping[str, str]) -> None:
    missing = {
        tool: package for tool, package in packages_by_tool.items() if not shutil.which(tool)
    }
    if missing:
        raise ImageError(
            f"it needs {', '.join(missing)}. "
            f"Run: sudo apt-get install {' '.join(dict.fromkeys(missing.values()))}"
        )


def run(
    command: Sequence[str | Path], *, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> str:
    """Runs a tool, and returns what it printed. It and its children never outlive this process."""
    inherited = {k: v for k, v in os.environ.items() if k not in _INHERITED_BUILD_SETTINGS}
    variables = {**inherited, "LC_ALL": "C", **(env or {})}
    done = host_programs.run_for_text(
        command, cwd=cwd, env=variables, stderr=subprocess.STDOUT, guarded=True
    )
    if done.returncode:
        words = shlex.join(str(word) for word in command)
        ending = "\n".join(done.stdout.splitlines()[-15:])
        raise ImageError(f"`{words[:200]}` failed:\n{ending}")
    return done.stdout


def host_pythons() -> dict[str, str]:
    """This host's CPythons from 3.11 on, by minor version. The running one comes first."""
    found = {f"{sys.version_info.major}.{sys.version_info.minor}": sys.executable}
    for path in sorted(Path("/usr/bin").glob("python3.[1-9][0-9]"), reverse=True):
        if path.name >= "python3.11":
            found.setdefault(path.name.removeprefix("python"), str(path))
    return found
