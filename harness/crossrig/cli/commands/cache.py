"""`crossrig cache`."""

import argparse
import contextlib
import re
import shutil
from pathlib import Path

from crossrig.core.errors import InputError
from crossrig.core.text import printable, table
from crossrig_devices.cache import cache_dir

HELP = "show or clear the cache of builds, images and agents' folders"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--clear", action="store_true", help="remove the builds and agents' folders not in use")
    add("--images", action="store_true", help="with --clear, remove the Python images too")


def run(args: argparse.Namespace) -> int:
    from crossrig.toolchain import quota

    if args.images and not args.clear:
        raise InputError("--images goes with --clear")
    limit = quota.quota()
    if args.clear:
        quota.prune(0)
        _clear_projects()
        in_use = _clear_agents() or quota.oldest_user() is not None
        if in_use:
            print("Kept what a running check or agent may use. Clear again once it has ended.")
        elif args.images:
            _clear_images()
    print(printable(str(cache_dir())))
    notes = {
        "build": f"quota {_shown(limit)}",
        "projects": "",
        "images": "",
        "tools": "from `crossrig setup`, which --clear keeps",
        "agents": "",
        "bundles": "",
    }
    print(
        table(
            (name, _shown(quota.disk_usage(cache_dir() / name)), note)
            for name, note in notes.items()
        )
    )
    print(f"{_shown(shutil.disk_usage(cache_dir()).free)} is free on its disk.")
    return 0


def _shown(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MiB"


def _remove_unless_locked(folder: Path) -> bool:
    """False if a build holds its lock."""
    from filelock import FileLock, Timeout

    from crossrig_devices.transports.folders import remove_tree

    try:
        with FileLock(folder.with_name(f"{folder.name}.lock"), timeout=0):
            remove_tree(folder)
    except Timeout:
        return False
    return True


def _clear_agents() -> bool:
    """True if one is running."""
    from crossrig_devices.transports.folders import locked, remove_tree

    running, agents = False, cache_dir("agents")
    # An agent makes `work` under its lock.
    for work in (*agents.glob("port-*/work"), *agents.glob("temporary-*/work")):
        with contextlib.suppress(FileNotFoundError), locked(work.parent) as free:
            running |= not free
            if free:
                remove_tree(work.parent)
    return running


def _clear_projects() -> None:
    """A run may use a folder after it has let go of its lock, so they stay while any runs."""
    from crossrig.toolchain import quota
    from crossrig_devices.targets import TARGETS

    # $CROSSRIG_CACHE_DIR may be a home folder, with projects of its own.
    ours = re.compile(rf".+-[0-9a-f]{{12}}|apt-({'|'.join(TARGETS)})")
    for folder in cache_dir().glob("projects/*/") if quota.oldest_user() is None else ():
        if ours.fullmatch(folder.name):
            _remove_unless_locked(folder)


def _clear_images() -> None:
    from crossrig_devices.targets import TARGETS

    for image in cache_dir("images").glob("v*/*/"):
        if not re.fullmatch("vm?[0-9]+", image.parent.name):
            continue
        if image.name.partition("-")[0] not in TARGETS:
            continue
        if not _remove_unless_locked(image):
            print(f"Kept the image for {image.name}, which is being built.")
