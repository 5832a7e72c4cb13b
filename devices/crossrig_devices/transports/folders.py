"""An agent's folders: who is using one, and how to remove whatever a program left in it."""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[bool]:
    """False if an agent or a hub is using the folder. The lock ends however its owner dies.

    The folder itself is locked as well as the file in it, since a cleaner may delete the file.
    """
    with (folder / "lock").open("a") as file, contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        free = True
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            free = False
        try:
            if free:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Not every file system can lock a folder.
            free = not isinstance(error, BlockingIOError)
        yield free


def remove_tree(folder: Path) -> None:
    """Removes a folder, however deep, and even if a program took away permissions inside it.

    shutil.rmtree needs a stack frame and a descriptor for each level. Here each inner folder is
    first moved up to the top one, so no path is longer than that and two names.
    """
    try:
        if not stat.S_ISDIR(folder.lstat().st_mode):
            return folder.unlink()
    except FileNotFoundError:
        return None
    folder.chmod(0o700)
    pending = [folder]
    while pending:
        current = pending.pop()
        with os.scandir(current) as listing:
            entries = [(Path(each.path), each.is_dir(follow_symlinks=False)) for each in listing]
        for path, is_folder in entries:
            if is_folder:
                path.chmod(0o700)
                at_top = current == folder
                pending.append(path if at_top else path.rename(folder / os.urandom(12).hex()))
            else:
                path.unlink(missing_ok=True)
        if current != folder:
            current.rmdir()
    return folder.rmdir()
