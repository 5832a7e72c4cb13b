"""Runs `crossrig exec` for the commands inside a `hold` or a `shell`, with no new start each time.

The owner accepts each connection of `exec_client`, and passes it to an idle server, or to a new
one if all are busy. A server takes on the client's folder, variables and streams, and runs the very
command that the client would have. It keeps its imports, and its lab (`exec_device`).

A server ends if its client does, which stops the program. All are killed when their owner ends.
"""

import contextlib
import marshal
import os
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Sequence

from crossrig.core import exec_client
from crossrig_rpc.launch import warm_parent
from crossrig_rpc.launch.warm_parent import ChildRole, ForkedProcess

MODULES = (
    "crossrig.cli.commands.exec",
    "crossrig.suites.projects.exec_program",
    "crossrig.cli.exec_device",
    "elftools.elf.elffile",
)
_SERVER = ChildRole("crossrig-exec", "crossrig.cli.exec_server", signal.SIGKILL, True, MODULES)


class _Server:
    """The owner's handle on one."""

    def __init__(self) -> None:
        self.line, far_end = socket.socketpair()
        with far_end, open(os.devnull, "wb") as nothing:  # noqa: PTH123
            self.process = ForkedProcess(_SERVER, [], [far_end.fileno(), *[nothing.fileno()] * 2])

    def end(self) -> None:
        self.line.close()
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def serving() -> Iterator[dict[str, str]]:
    """Gives the variables that lead a `crossrig exec` here."""
    name = f"crossrig-exec-{secrets.token_hex(16)}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{name}")
        listener.listen(socket.SOMAXCONN)
        thread = threading.Thread(target=_deal_clients, args=[listener], daemon=True)
        thread.start()
        try:
            yield {exec_client.VARIABLE: name}
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def _deal_clients(listener: socket.socket) -> None:
    idle: list[_Server] = []
    busy: list[_Server] = []
    try:
        while True:
            with listener.accept()[0] as client:
                # A server writes a byte as it finishes. One that has died gives the end instead.
                servers = {server.line.fileno(): server for server in (*idle, *busy)}
                for descriptor in warm_parent.readable(list(servers), 0):
                    server = servers[descriptor]
                    (busy if server in busy else idle).remove(server)
                    if _receive_byte(server.line):
                        idle.append(server)
                    else:
                        server.end()
                if exec_client.is_own_user(client):
                    busy.append(idle.pop() if idle else _Server())
                    with contextlib.suppress(ConnectionError):
                        socket.send_fds(busy[-1].line, [b"+"], [client.fileno()])
    except OSError:  # The listener has been shut down.
        pass
    finally:
        for server in (*idle, *busy):
            server.end()


def _receive_byte(line: socket.socket) -> bytes:
    try:
        return line.recv(1)
    except ConnectionError:
        return b""


def main(arguments: Sequence[str]) -> int:
    """A server's whole life. Its line to the owner comes as standard input."""
    from crossrig.cli import exec_device

    owner = socket.socket(fileno=os.dup(0))
    warm_parent.fork_parent(())  # For its agents, while it has used no gRPC.
    exec_device.kept_lab = exec_device.KeptLab()
    while descriptors := socket.recv_fds(owner, 1, 1)[1]:
        os.set_inheritable(descriptors[0], False)
        with socket.socket(fileno=descriptors[0]) as client:
            reply = _serve(client)
            owner.send(b"+")  # First, so that the client's successor finds this server idle.
            client.send(reply)
    return 0


def _serve(client: socket.socket) -> bytes:
    from crossrig.cli import exec_device
    from crossrig.cli import main as run_command

    size, (folder, *streams), _, _ = socket.recv_fds(client, 4, 4)
    request = marshal.loads(client.recv(int.from_bytes(size), socket.MSG_WAITALL))
    installation, words, variables, parent, umask = request
    os.fchdir(folder)
    os.close(folder)
    warm_parent.take_streams(streams)
    try:
        if installation != exec_client.__file__:
            return exec_client.DECLINED
        warm_parent.take_variables(variables)
        os.umask(umask)
        exec_device.caller = parent
        with _ending_with(client):
            return str(run_command(words)).encode()
    finally:
        with contextlib.suppress(OSError):
            sys.stderr.flush()
        # The client's caller may be waiting for these to close.
        warm_parent.take_streams([os.open(os.devnull, os.O_RDWR) for _ in streams])


@contextlib.contextmanager
def _ending_with(client: socket.socket) -> Iterator[None]:
    done, finish = os.pipe()

    def watch() -> None:
        if done not in warm_parent.readable([client.fileno(), done], None):
            os._exit(1)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        os.close(finish)
        thread.join()
        os.close(done)
