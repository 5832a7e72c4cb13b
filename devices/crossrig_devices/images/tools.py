"""Running the host's tools for an image build."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.guard import Guard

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
    with subprocess.Popen(
        command,
        cwd=cwd,
        env={**inherited, "LC_ALL": "C", **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        # Ctrl-C interrupts only the main thread, which would then wait for this one.
        guards = [Guard.of_group(process.pid, on_ctrl_c=each) for each in (False, True)]
        try:
            output = process.communicate()[0].decode(errors="replace")
            for guard in guards:
                guard.disarm()
        finally:
            for guard in guards:
                guard.fire()
    if process.returncode:
        words = shlex.join(str(word) for word in command)
        ending = "\n".join(output.splitlines()[-15:])
        raise ImageError(f"`{words[:200]}` failed:\n{ending}")
    return output


def host_pythons() -> dict[str, str]:
    """This host's CPythons from 3.11 on, by minor version. The running one comes first."""
    found = {f"{sys.version_info.major}.{sys.version_info.minor}": sys.executable}
    for path in sorted(Path("/usr/bin").glob("python3.[1-9][0-9]"), reverse=True):
        if path.name >= "python3.11":
            found.setdefault(path.name.removeprefix("python"), str(path))
    return found
