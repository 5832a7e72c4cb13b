"""Where `crossrig setup` keeps the tools that it fetched, and how they are found.

    tools/bin/      a link to each program, made once all that it needs is in place
    tools/root/     the distribution's packages, unpacked
    tools/wheels/   packages from PyPI

They come last on the PATH, so a tool that the user installs wins.
"""

import contextlib
import os
from pathlib import Path

from crossrig_devices.cache import cache_dir
from crossrig_devices.errors import InputError
from crossrig_devices.targets import Target


def tools_dir() -> Path:
    return cache_dir() / "tools"


def add_to_path() -> None:
    """Changes this process's PATH, since builds and agents must find them too."""
    with contextlib.suppress(InputError):  # With no cache, nothing was fetched.
        folder, path = tools_dir() / "bin", os.environ.get("PATH", os.defpath)
        if folder.is_dir() and str(folder) not in path.split(os.pathsep):
            os.environ["PATH"] = os.pathsep.join(filter(None, [path, str(folder)]))


def cross_root(target: Target) -> Path:
    """The folder with the target's C library, as Debian's cross packages lay it out.

    It may not exist.
    """
    installed = Path("/usr", target.gnu_triple)
    # Path.is_dir would raise where a policy such as SELinux denies a look.
    if not os.path.isdir(installed / "lib"):  # noqa: PTH112
        with contextlib.suppress(InputError):
            if (fetched := tools_dir() / "root/usr" / target.gnu_triple).is_dir():
                return fetched
    return installed
