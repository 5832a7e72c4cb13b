"""Hands a `crossrig exec` to the `hold` or `shell` around it, which keeps warm processes for that.

A test tool runs `exec` once for each test, so this must start at once. It imports next to nothing:
even `socket` and `typing` would take as long as the rest of the work. `cli/exec_server.py` is the
other end.

The client sends one message with its folder and its three streams as descriptors, and then the
request. The reply is the exit status as text, which is negative for a signal.
"""

import _socket
import marshal
import os
import sys

VARIABLE = "CROSSRIG_EXEC_SERVER"
"""Holds the name of an abstract socket, which leaves no file behind however its owner ends."""
DECLINED = b"declined"
_INCOMPLETE = 3


def is_own_user(connection: _socket.socket) -> bool:
    """Anybody can connect to an abstract socket, or take its name once it is free."""
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[4:8], sys.byteorder) == os.geteuid()


def hand_over(words: list[str]) -> int | None:
    """Gives the exit status, or None if no server of this same installation took the command."""
    if not (name := os.environ.get(VARIABLE)):
        return None
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        try:
            connection.connect(f"\0{name}")
            if not is_own_user(connection):
                return None
            _send(connection, words)
        except OSError:
            return None
        try:
            reply = connection.recv(64)
        except OSError:
            reply = b""
    finally:
        connection.close()
    if not reply:
        print("crossrig: the `hold` or `shell` around this command has ended", file=sys.stderr)
        return _INCOMPLETE
    return None if reply == DECLINED else int(reply)


def _send(connection: _socket.socket, words: list[str]) -> None:
    os.umask(umask := os.umask(0))
    request = marshal.dumps((__file__, words, dict(os.environ), os.getppid(), umask))
    folder = os.open(".", os.O_PATH)
    try:
        descriptors = b"".join(each.to_bytes(4, sys.byteorder) for each in (folder, 0, 1, 2))
        rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors
        connection.sendmsg([len(request).to_bytes(4)], [rights])
    finally:
        os.close(folder)
    connection.sendall(request)
