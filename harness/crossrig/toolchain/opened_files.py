"""Records the files that a compiler's wrapper uses, of which no tool can be asked.

c/preload/ goes into the wrapper and into every dynamic program that it starts. Where one of
them is closed to it (wrappers.py), what the command made is not kept.
"""

import os
import re
from collections.abc import Collection
from pathlib import Path

from crossrig.toolchain.cache import Made, own_prefix
from crossrig.toolchain.wrappers import is_unwatchable, is_wrapper

_READ, _WRITTEN, _MISSING, _FOUND, LISTED = "rwsfl"


def recording(library: Path, record: Path) -> dict[str, str]:
    """The variables that have a command write that record. Empty if none can."""
    if re.search(r"[\s:]", str(library)):  # LD_PRELOAD is split at those.
        return {}
    preloaded = " ".join(filter(None, [str(library), os.environ.get("LD_PRELOAD")]))
    return {
        "LD_PRELOAD": preloaded,
        "CROSSRIG_READS": str(record),
        "CROSSRIG_LOOKS": "1",
        # With a target, here one that no program has, the library also outlasts `env -i`.
        "CROSSRIG_ELF": "0 0 1",
    }


def _no_inputs() -> tuple[str, ...]:
    """Folders whose files change by themselves: the kernel's, and caches such as ccache's."""
    home = Path.home()
    caches = home / ".ccache", home / ".cache/ccache", home / ".cache/zig"
    named = os.environ.get("CCACHE_DIR"), os.environ.get("XDG_CACHE_HOME")
    folders = "/proc", "/sys", "/dev", "/run", *caches, *filter(None, named)
    return own_prefix(), *(f"{folder}/" for folder in folders)


def entries(record: Path) -> set[str]:
    """Each is a letter for how a file was used, and then its path."""
    try:
        return set(os.fsdecode(record.read_bytes()).split("\0")[:-1])
    except FileNotFoundError:
        return set()


def recorded(record: Path, programs: Collection[Path], scripts: Collection[Path]) -> Made:
    """`programs` are the driver and those that it says it runs. `scripts` are as in `Reads`."""
    wrappers = {*scripts, *filter(is_wrapper, programs)}
    if not record.exists():  # The library entered no program, as with zig.
        return Made([], complete=not wrappers)
    no_inputs, uses = _no_inputs(), dict[str, set[Path]]()
    for entry in entries(record):
        if not entry[1:].startswith(no_inputs):
            uses.setdefault(entry[0], set()).add(Path(entry[1:]))
    found = {path for path in uses.get(_FOUND, ()) if path.is_file()}
    files = {*uses.get(_READ, ()), *uses.get(_MISSING, ()), *found} - uses.get(_WRITTEN, set())
    # The record does not say which paths were relative, and the next run may be in another folder.
    here = Path.cwd()
    files |= {path.relative_to(here) for path in files if path.is_relative_to(here)}
    # What a folder holds has no digest, so a wrapper that lists one of the user's always runs.
    own = {wrapper.absolute().parent for wrapper in wrappers} - {Path("/usr/bin"), Path("/bin")}
    own |= {here} if wrappers and here != Path("/") else set()
    lists_own = any(path.is_relative_to(x) for path in uses.get(LISTED, ()) for x in own)
    # A program that is started counts as read.
    is_blind = any(map(is_unwatchable, {*programs, *uses.get(_READ, ())}))
    return Made(files, complete=not (lists_own or is_blind))
