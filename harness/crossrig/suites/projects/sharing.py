"""Who may use a build's folder, and when.

Tests must see their copy of the build at work/, where it was made. Where the system lets each
device mount a copy of its own there, many devices use the folder at once. Whatever needs work/
itself, as a new build does, has the folder alone.

A process enters through the folder's lock in the cache. One that shares the folder then holds only
the file `users`, in shared mode, and one that wants the folder alone waits for that file too.
"""

import contextlib
import fcntl
import tempfile
from collections.abc import Iterator
from pathlib import Path

from crossrig.core.errors import Error
from crossrig.packing import host_tools
from crossrig.suites.projects.manifest import Manifest
from crossrig_devices.transports.folders import remove_tree


def wait_for_sharers(folder: Path) -> None:
    """For the holder of the folder's lock, which keeps new ones out."""
    with (folder / "users").open("ab") as users:
        try:
            fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            host_tools.say(f"Waiting for {folder}, in which tests are running")
            fcntl.flock(users, fcntl.LOCK_EX)
    remove_tree(folder / "copies")  # A run that was killed may have left some.


@contextlib.contextmanager
def _entered(manifest: Manifest) -> Iterator[Path]:
    with host_tools.locked(Path(manifest.folder).name) as folder:
        pinned = folder / "manifest"
        if not pinned.exists() or Manifest.read(pinned).id != manifest.id:
            raise Error("another run has built the project anew during this one. Run it again.")
        yield folder


@contextlib.contextmanager
def alone(manifest: Manifest) -> Iterator[Path]:
    """The build's folder, with no work/ in it."""
    with _entered(manifest) as folder:
        wait_for_sharers(folder)
        remove_tree(folder / "work")
        yield folder


@contextlib.contextmanager
def beside_others(manifest: Manifest) -> Iterator[Path]:
    """An empty folder of this device's own. Meanwhile the build stands, and work/ exists."""
    with contextlib.ExitStack() as stack:
        with _entered(manifest) as folder:
            users = stack.enter_context((folder / "users").open("ab"))
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove_tree(folder / "copies")
            fcntl.flock(users, fcntl.LOCK_SH)
            for name in ("work", "copies"):
                (folder / name).mkdir(exist_ok=True)
            own = Path(tempfile.mkdtemp(dir=folder / "copies"))
        try:
            yield own
        finally:
            with contextlib.suppress(OSError):  # A test's daemon may still be writing.
                remove_tree(own)
