"""One call of a function in device.sh, through one ssh or adb process.

Nothing is installed on the device: each call sends the text of device.sh along with it. A login may
print anything first, so the script writes a random mark on both output streams, and `begin` drops
everything up to the marks. From there on, the streams carry only the call's own bytes. The script
exits with a status from 100 up, which tells its answers from failures of ssh or adb.
"""

import contextlib
import functools
import io
import os
import secrets
import selectors
import subprocess
import time
from collections.abc import Sequence
from importlib import resources
from typing import IO

from crossrig_devices import host_programs
from crossrig_devices.errors import InputError

# The statuses of device.sh. Any other comes from ssh or adb.
DONE, REFUSED, ANSWER_NO, GONE = 100, 101, 102, 103

_CHUNK = 1 << 18
_STDERR_TAIL_BYTES = 1 << 14


class ChannelTimeout(Exception):
    """A channel carried no data for too long."""


def bootstrap(session_id: str) -> str:
    """The command for the user's login shell. It is simple enough for csh and fish too.

    The call itself comes as the first line of input. That avoids adb's limit on a command's
    length, and keeps the call out of the process list. `read` leaves the rest of the input alone.
    """
    return f"exec sh -c 'LC_ALL=C IFS= read -r call && eval \"$call\"' crossrig-{session_id}"


def _quoted(word: str) -> str:
    if "\0" in word:
        raise InputError(f"{word!r} holds a NUL, which no argument can")
    return "'" + word.replace("'", "'\\''").replace("\n", "'\"$nl\"'") + "'"


@functools.cache
def _functions() -> str:
    text = resources.files(__package__).joinpath("device.sh").read_text()
    lines = (line.strip() for line in text.splitlines())
    return _quoted("\n".join(line for line in lines if line and not line.startswith("#")))


class Channel:
    def __init__(
        self,
        command: Sequence[str],
        session: str,
        call: Sequence[str],
        bell: IO[bytes] | None = None,
    ) -> None:
        """With `bell`, the call rings on that stream before it prints: see `ring` in device.sh."""
        mark = secrets.token_hex(8)
        ring = "ring; " if bell else ""
        line = (
            f"nl=$(printf '\\n.'); nl=${{nl%.}}; mark={mark} session={_quoted(session)}; "
            f"eval {_functions()}; {ring}{' '.join(map(_quoted, call))}\n"
        )
        self._unsent = memoryview(os.fsencode(line))
        self._mark = f"{mark}\n".encode()
        self._bell = bell
        self.stderr_tail = bytearray()
        """The end of what went to standard error."""
        # A new session keeps Ctrl-C from killing it, since clean-up still needs the link.
        self.process = host_programs.start(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self.process.stdin
        assert self.process.stdout
        assert self.process.stderr
        self.stdin, self.stdout, self.stderr = (
            self.process.stdin,
            self.process.stdout,
            self.process.stderr,
        )

    def begin(self, idle_timeout: float) -> bool:
        """Sends the call, and skips all output up to the marks. False if it ended before them."""
        seen = {self.stdout: bytearray(), self.stderr: self.stderr_tail}
        if self._bell:
            seen[self._bell] = bytearray()
        deadline = time.monotonic() + idle_timeout
        os.set_blocking(self.stdin.fileno(), False)
        with selectors.DefaultSelector() as selector:
            selector.register(self.stdin, selectors.EVENT_WRITE, self.stdin)
            for stream in seen:
                selector.register(stream, selectors.EVENT_READ, stream)
            # A call that has ended will never ring.
            while any(key.data is not self._bell for key in selector.get_map().values()):
                if time.monotonic() > deadline:
                    raise ChannelTimeout
                for key, _ in selector.select(deadline - time.monotonic()):
                    if key.data is self.stdin:
                        finished = not (self._send() and self._unsent)
                    else:
                        # One byte at a time, since what follows the mark is the caller's.
                        byte = os.read(key.fd, 1)
                        seen[key.data] += byte
                        finished = not byte or seen[key.data].endswith(self._mark)
                    if finished:
                        selector.unregister(key.fd)
                    if finished and key.data is self._bell:
                        self._say_go_on()
        os.set_blocking(self.stdin.fileno(), True)
        if not all(text.endswith(self._mark) for text in seen.values()):
            # A login that refuses to run commands may say so on either stream.
            self.stderr_tail += seen[self.stdout].replace(self._mark, b"")
            return False
        self.stderr_tail.clear()
        self._say_go_on()
        return True

    def finish(self, source: IO[bytes] | None, sink: IO[bytes], idle_timeout: float) -> int:
        """Copies input and output until the call ends, and returns its status."""
        source = source or io.BytesIO()
        os.set_blocking(self.stdin.fileno(), False)
        with selectors.DefaultSelector() as selector:
            selector.register(self.stdin, selectors.EVENT_WRITE, self.stdin)
            selector.register(self.stdout, selectors.EVENT_READ, self.stdout)
            selector.register(self.stderr, selectors.EVENT_READ, self.stderr)
            while selector.get_map():
                if not (ready := selector.select(idle_timeout)):
                    raise ChannelTimeout
                for key, _ in ready:
                    if not self._move(key.data, source, sink):
                        selector.unregister(key.fd)
                        key.data.close()
        return self.status(idle_timeout)

    def read_line(self, idle_timeout: float) -> bytes:
        """Empty if the output ends first."""
        line = b""
        with selectors.DefaultSelector() as selector:
            selector.register(self.stdout, selectors.EVENT_READ)
            while not line.endswith(b"\n"):
                if not selector.select(idle_timeout):
                    raise ChannelTimeout
                if not (byte := self.stdout.read(1)):
                    return b""
                line += byte
        return line

    def status(self, idle_timeout: float) -> int:
        try:
            return self.process.wait(idle_timeout)
        except subprocess.TimeoutExpired:
            raise ChannelTimeout from None

    def error_text(self) -> str:
        """The last few lines of standard error, as one line that is safe to print."""
        text = self.stderr_tail.replace(self._mark, b"").decode(errors="replace")
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        return "".join(c if c.isprintable() else "?" for c in " ".join(lines[-6:]))

    def end(self) -> None:
        """Ends the ssh or adb process. SIGTERM comes first, so ssh removes its control socket."""
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self.end()
        for stream in (self.stdin, self.stdout, self.stderr):
            stream.close()

    def _say_go_on(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self.stdin.write(b"\n")

    def _move(self, stream: IO[bytes], source: IO[bytes], sink: IO[bytes]) -> bool:
        """False once the stream is finished."""
        if stream is self.stdin:
            self._unsent = self._unsent or memoryview(source.read(_CHUNK))
            return bool(self._unsent) and self._send()
        data = os.read(stream.fileno(), _CHUNK)
        if stream is self.stdout:
            sink.write(data)
        else:
            self.stderr_tail += data
            del self.stderr_tail[:-_STDERR_TAIL_BYTES]
        return bool(data)

    def _send(self) -> bool:
        """False if the other end has stopped reading."""
        try:
            self._unsent = self._unsent[os.write(self.stdin.fileno(), self._unsent) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            return False
        return True
