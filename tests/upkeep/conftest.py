"""A stand-in for a board: a real agent for this machine, and a console on a TCP port or a pty."""

import contextlib
import os
import pty
import select
import shutil
import socket
import threading
import tty

import pytest

from tests.support import wait_until, write_lab


class Board:
    """What is written to the named pipe `screen` comes out of the console. It shouts its input."""

    def __init__(self, folder, start_agent, undo, flags, serial):
        self.screen, self.typed = folder / "screen", b""
        self.work = folder / "agent0/state/work"
        os.mkfifo(self.screen)
        self._screen = os.open(self.screen, os.O_RDWR)
        undo.callback(os.close, self._screen)
        if serial:
            self._line, other_end = pty.openpty()
            tty.setraw(other_end)
            for each in (self._line, other_end):
                undo.callback(os.close, each)
            source = f"{os.ttyname(other_end)}@9600"
        else:
            self.server = undo.enter_context(socket.create_server(("127.0.0.1", 0)))
            source = f"socket://127.0.0.1:{self.server.getsockname()[1]}"
        boot = f"seq -f 'booting %g' 200 > {self.screen}; rm -f {self.work}; mkdir -p {self.work}"
        self.agent = start_agent("--console", source, "--recover-command", boot, *flags)
        if not serial:
            self.connection = undo.enter_context(self.server.accept()[0])
            self._line = self.connection.fileno()
        self.lab = write_lab(folder / "lab.toml", board=self.agent.entry())
        self._stopping = threading.Event()
        thread = threading.Thread(target=self._serve)
        thread.start()
        undo.callback(thread.join)
        undo.callback(self._stopping.set)

    def _serve(self):
        while not self._stopping.is_set():
            for ready in select.select([self._screen, self._line], [], [], 0.05)[0]:
                if not (data := os.read(ready, 4096)):
                    return
                if ready == self._line:
                    self.typed += data
                    data = data.upper()
                os.write(self._line, data)

    def print(self, text):
        self.screen.write_text(text)

    def die(self):
        """No job can have a folder, until the recover command removes the file in its way."""

        def block():
            shutil.rmtree(self.work, ignore_errors=True)
            with contextlib.suppress(IsADirectoryError):  # A check has made it again.
                return self.work.write_text("dead")

        wait_until(block)


@pytest.fixture
def start_board(tmp_path, start_agent):
    with contextlib.ExitStack() as undo:
        yield lambda *flags, serial=False: Board(tmp_path, start_agent, undo, flags, serial)
