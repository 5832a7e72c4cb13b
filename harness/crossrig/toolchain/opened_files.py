"""Records the files that a compiler's wrapper uses, of which no tool can be asked.

c/preload/ goes into the wrapper and into every dynamic program that it starts.
"""

import os
import re
from collections.abc import Collection
from pathlib import Path

from crossrig.toolchain.cache import Made, own_prefix

_READ, _WRITTEN, _MISSING, _FOUND, _LISTED = "rwsfl"


def recording(library: Path, record: Path) -> dict[str, str]:
    """The variables that have a command write that record. Empty if none can."""
    if re.search(r"[\s:]", str(library)):  # LD_PRELOAD is split at those.
        return {}
    preloaded = " ".join(filter(None, [str(library), os.environ.get("LD_PRELOAD")]))
    return {"LD_PRELOAD": preloaded, "CROSSRIG_READS": str(record), "CROSSRIG_LOOKS": "1"}


def _no_inputs() -> tuple[str, ...]:
    """Folders whose files change by themselves: the kernel's, and caches such as ccache's."""
    home = Path.home()
    caches = home / ".ccache", home / ".cache/ccache", home / ".cache/zig"
    named = os.environ.get("CCACHE_DIR"), os.environ.get("XDG_CACHE_HOME")
    folders = "/proc", "/sys", "/dev", "/run", *caches, *filter(None, named)
    return own_prefix(), *(f"{folder}/" for folder in folders)


def recorded(record: Path, scripts: Collection[Path]) -> Made:
    """`scripts` are the wrappers among the command's programs."""
    try:
        entries = os.fsdecode(record.read_bytes()).split("\0")[:-1]
    except FileNotFoundError:  # A static program. That is a compiler itself, unless it is a script.
        return Made([], complete=not scripts)
    no_inputs, uses = _no_inputs(), dict[str, set[Path]]()
    for entry in set(entries):
        if not entry[1:].startswith(no_inputs):
            uses.setdefault(entry[0], set()).add(Path(entry[1:]))
    found = {path for path in uses.get(_FOUND, ()) if path.is_file()}
    files = {*uses.get(_READ, ()), *uses.get(_MISSING, ()), *found} - uses.get(_WRITTEN, set())
    # The record does not say which paths were relative, and the next run may be in another folder.
    here = Path.cwd()
    files |= {path.relative_to(here) for path in files if path.is_relative_to(here)}
    # What a folder holds has no digest, so a wrapper that lists one of the user's always runs.
    own = {script.absolute().parent for script in scripts} - {Path("/usr/bin"), Path("/bin")}
    own |= {here} if scripts and here != Path("/") else set()
    lists_own = any(path.is_relative_to(x) for path in uses.get(_LISTED, ()) for x in own)
    return Made(files, complete=not lists_own)
