"""A name for this agent at the coordinator, and proof on this host that the agent still lives.

labgrid frees no place by itself. If an agent and its keeper are both killed, the place stays in
their name. They share a lock on a file of that name, which the kernel drops only once both are
gone, so a later agent on this host can tell that it is safe to take the place back.
"""

import fcntl
import getpass
import os
import re
import secrets
from pathlib import Path

from crossrig_devices.cache import state_dir


class Marker:
    def __init__(self) -> None:
        own = f"crossrig-{secrets.token_hex(6)}"
        self.user = f"{os.environ.get('LG_USERNAME') or _login()}+{own}"
        self.path = state_dir("labgrid") / own
        self.fd = os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_RDONLY, 0o600)
        fcntl.flock(self.fd, fcntl.LOCK_EX)


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return str(os.getuid())


def abandoned(holder: str) -> Path | None:
    """The marker of that holder of a place, if it was an agent of this host and is dead."""
    if found := re.search(r"\+(crossrig-[0-9a-f]{12})$", holder):
        path = state_dir("labgrid") / found[1]
        try:
            with path.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return None
        return path
    return None
