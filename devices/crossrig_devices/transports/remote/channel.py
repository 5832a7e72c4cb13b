"""One call of a function in device.sh, through one ssh or adb process."""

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

from crossrig_devices.errors import InputError

# The statuses of device.sh. Any other comes from ssh or adb.
DONE, REFUSED, OTHERWISE, GONE = 100, 101, 102, 103

_CHUNK = 1 << 18
_KEPT_COMPLAINT = 1 << 14


class Silence(Exception):
    """Nothing moved on a channel for too long."""


def bootstrap(session_id: str) -> str:
    """The only text that the user's login shell parses, so that may even be csh or fish.

    The call itself comes as the first line of input: `read` takes no byte more, and neither
    adb's limit on a command's length nor the process list matters.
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
    def __init__(self, command: Sequence[str], session: str, call: Sequence[str]) -> None:
        mark = secrets.token_hex(8)
        line = (
            f"nl=$(printf '\\n.'); nl=${{nl%.}}; mark={mark} session={_quoted(session)}; "
            f"eval {_functions()}; {' '.join(map(_quoted, call))}\n"
        )
        self._unsent = memoryview(os.fsencode(line))
        self._mark = f"{mark}\n".encode()
        self.complaint = bytearray()
        """The end of what went to standard error."""
        # In a session of its own, it survives Ctrl-C and so can still carry the cleaning up.
        self.process = subprocess.Popen(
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

    def begin(self, patience: float) -> bool:
        """Sends the call, and skips all output up to the marks. False if it ended before them."""
        seen = {self.stdout: bytearray(), self.stderr: self.complaint}
        deadline = time.monotonic() + patience
        os.set_blocking(self.stdin.fileno(), False)
        with selectors.DefaultSelector() as selector:
            selector.register(self.stdin, selectors.EVENT_WRITE, self.stdin)
            for stream in seen:
                selector.register(stream, selectors.EVENT_READ, stream)
            while selector.get_map():
                if time.monotonic() > deadline:
                    raise Silence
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
        os.set_blocking(self.stdin.fileno(), True)
        if not all(text.endswith(self._mark) for text in seen.values()):
            # A login that refuses to run commands may say so on either stream.
            self.complaint += seen[self.stdout].replace(self._mark, b"")
            return False
        self.complaint.clear()
        with contextlib.suppress(BrokenPipeError):
            self.stdin.write(b"\n")
        return True

    def finish(self, source: IO[bytes] | None, sink: IO[bytes], patience: float) -> int:
        """Copies input and output until the call ends, and returns its status."""
        source = source or io.BytesIO()
        os.set_blocking(self.stdin.fileno(), False)
        with selectors.DefaultSelector() as selector:
            selector.register(self.stdin, selectors.EVENT_WRITE, self.stdin)
            selector.register(self.stdout, selectors.EVENT_READ, self.stdout)
            selector.register(self.stderr, selectors.EVENT_READ, self.stderr)
            while selector.get_map():
                if not (ready := selector.select(patience)):
                    raise Silence
                for key, _ in ready:
                    if not self._move(key.data, source, sink):
                        selector.unregister(key.fd)
                        key.data.close()
        return self.status(patience)

    def read_line(self, patience: float) -> bytes:
        """Empty if the output ends first."""
        line = b""
        with selectors.DefaultSelector() as selector:
            selector.register(self.stdout, selectors.EVENT_READ)
            while not line.endswith(b"\n"):
                if not selector.select(patience):
                    raise Silence
                if not (byte := self.stdout.read(1)):
                    return b""
                line += byte
        return line

    def status(self, patience: float) -> int:
        try:
            return self.process.wait(patience)
        except subprocess.TimeoutExpired:
            raise Silence from None

    def said(self) -> str:
        """The last few lines of standard error, as one line that is safe to print."""
        text = self.complaint.replace(self._mark, b"").decode(errors="replace")
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        return "".join(c if c.isprintable() else "?" for c in " ".join(lines[-6:]))

    def end(self) -> None:
        """Ends the ssh or adb process. Asked nicely, ssh removes its control socket."""
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self.end()
        for stream in (self.stdin, self.stdout, self.stderr):
            stream.close()

    def _move(self, stream: IO[bytes], source: IO[bytes], sink: IO[bytes]) -> bool:
        """False once the stream is finished."""
        if stream is self.stdin:
            self._unsent = self._unsent or memoryview(source.read(_CHUNK))
            return bool(self._unsent) and self._send()
        data = os.read(stream.fileno(), _CHUNK)
        if stream is self.stdout:
            sink.write(data)
        else:
            self.complaint += data
            del self.complaint[:-_KEPT_COMPLAINT]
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
