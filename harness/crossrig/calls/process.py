"""A program that runs in the background on a device.

It is one call of Run, like any other program. A thread reads that call's events, and calls of
Control give the program its input and its signals.
"""

import contextlib
import dataclasses
import re
import secrets
import signal
import threading
from typing import Self

from crossrig.calls import programs
from crossrig.calls.folder import Folder, discard, key_of
from crossrig.calls.programs import Completed, Ended, Running, Stream
from crossrig.calls.timing import check_seconds
from crossrig.core.errors import Error, InputError, Timeout
from crossrig_rpc import CHUNK_BYTES
from crossrig_rpc.client.forwarding import ForwardedPort
from crossrig_rpc.client.lease import Lease
from crossrig_rpc.v1 import agent_pb2 as pb

_LONGEST_MATCH_BYTES = 1 << 16
_SHOWN_BYTES = 500
_KILL_SECONDS = 30.0


class Process:
    """`Device.start` gives one. The end of its `with` block kills it, with all that it started."""

    def __init__(self, lease: Lease, request: pb.RunRequest, folder: Folder | None) -> None:
        lease.require_current_agent("start a program in the background")
        self._lease, self._key = lease, secrets.token_hex(8)
        self.folder = folder or Folder(lease, self._key)
        """Where it runs. Its files can be read while it runs, and after it has ended."""
        self._owns_folder = folder is None
        self._what = f"{request.name} on {lease.connection.name}"
        self._timeout = request.timeout
        self._changed = threading.Condition()
        self._output: dict[Stream, bytearray] = {"stdout": bytearray(), "stderr": bytearray()}
        self._matched = dict.fromkeys(self._output, 0)
        """Where in each stream the last match of `wait_for` ended."""
        self._ended: Ended | BaseException | None = None
        self._ports: list[ForwardedPort] = []
        request.process, request.folder = self._key, key_of(self.folder, lease)
        self._running = Running(lease, request)
        try:
            self._running.await_start()
        except Error:
            self._discard_folder()
            raise
        threading.Thread(target=self._follow, name="crossrig process", daemon=True).start()

    def __repr__(self) -> str:
        return f"<Process {self._what}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def stdout(self) -> bytes:
        """All that it has printed so far."""
        with self._changed:
            return bytes(self._output["stdout"])

    @property
    def stderr(self) -> bytes:
        with self._changed:
            return bytes(self._output["stderr"])

    @property
    def returncode(self) -> int | None:
        """None while it runs."""
        ended = self._result()
        return ended.returncode if ended else None

    def wait_for(self, pattern: str | re.Pattern[str], timeout: float = 60.0) -> re.Match[str]:
        """Waits for a regular expression on either stream, past what earlier calls matched.

        Raises Timeout if the time is up, and AssertionError if the program ends without it.
        """
        __tracebackhide__ = True
        try:
            compiled = re.compile(pattern, re.MULTILINE) if isinstance(pattern, str) else pattern
            compiled.search("")
        except (re.error, TypeError, AttributeError) as error:
            raise InputError(f"{pattern!r} is not a regular expression for text: {error}") from None
        searched = dict(self._matched)
        with self._changed:
            found = self._changed.wait_for(
                lambda: self._search(compiled, searched) or self._ended,
                check_seconds("timeout", timeout),
            )
        if isinstance(found, re.Match):
            return found
        if ended := self._result():
            how = ended.describe(self._timeout)
            raise AssertionError(
                f"{self._what} {how} before it printed {compiled.pattern!r}. {self._last_words()}"
            )
        raise Timeout(
            f"{self._what} did not print {compiled.pattern!r} within {timeout:g} s. "
            + self._last_words(),
            self.stdout,
            self.stderr,
        )

    def wait(self, timeout: float = 600.0) -> Completed:
        """Waits for its end. After a Timeout for this call's own time, it is still running."""
        with self._changed:
            self._changed.wait_for(lambda: self._ended, check_seconds("timeout", timeout))
        if not (ended := self._result()):
            message = f"{self._what} is still running after {timeout:g} s"
            raise Timeout(message, self.stdout, self.stderr)
        ended = dataclasses.replace(ended, stdout=self.stdout, stderr=self.stderr)
        return programs.completed(ended, self._what, self._timeout)

    def write(self, data: bytes | str) -> None:
        """Gives it input. It blocks while the program does not read."""
        if not isinstance(data, str | bytes | bytearray | memoryview):
            raise InputError(f"a program's input is bytes or text, not {data!r:.80}")
        data = data.encode() if isinstance(data, str) else bytes(data)
        for start in range(0, len(data), CHUNK_BYTES):
            if not self._control(pb.ControlRequest(stdin=data[start : start + CHUNK_BYTES])):
                raise BrokenPipeError(f"{self._what} has ended. {self._last_words()}")

    def close_stdin(self) -> None:
        self._control(pb.ControlRequest(close_stdin=True))

    def send_signal(self, which: str | signal.Signals) -> None:
        """Such as "SIGHUP" or `signal.SIGHUP`. It does nothing once the program has ended."""
        if not isinstance(which, str | signal.Signals):  # Numbers differ between CPUs.
            raise InputError(f'name the signal, as in "SIGTERM" or signal.SIGTERM, not {which!r}')
        self._control(pb.ControlRequest(signal=which if isinstance(which, str) else which.name))

    def terminate(self) -> None:
        self.send_signal("SIGTERM")

    def kill(self) -> None:
        self.send_signal("SIGKILL")

    def forward(self, port: int) -> tuple[str, int]:
        """As `Device.forward`, but only until the end of the `with` block."""
        self._ports.append(ForwardedPort(self._lease, port))
        return self._ports[-1].address

    def close(self) -> None:
        """Kills it, and removes its own folder."""
        for port in self._ports:
            port.close()
        # If the device is lost, the end of the lease cleans up.
        with contextlib.suppress(Error):
            if not self._ended:
                self.kill()
                with self._changed:
                    self._changed.wait_for(lambda: self._ended, _KILL_SECONDS)
        self._running.cancel()
        self._discard_folder()

    def _discard_folder(self) -> None:
        if self._owns_folder:
            self._owns_folder = False
            with contextlib.suppress(Error):
                discard(self.folder)

    def _control(self, request: pb.ControlRequest) -> bool:
        """False if the program has ended."""
        if self._result():
            return False
        request.lease, request.process = self._lease.secret, self._key
        with self._lease.explaining():
            return bool(self._lease.invoke("Control", request).result().running)

    def _result(self) -> Ended | None:
        if isinstance(self._ended, BaseException):
            raise self._ended
        return self._ended

    def _follow(self) -> None:
        ended: Ended | BaseException
        try:
            ended = self._running.finish(self._add_output)
        except Exception as error:  # Whoever waits for the program gets it.
            ended = error
        with self._changed:
            self._ended = ended
            self._changed.notify_all()

    def _add_output(self, stream: Stream, data: bytes) -> None:
        with self._changed:
            self._output[stream] += data
            self._changed.notify_all()

    def _search(
        self, pattern: re.Pattern[str], searched: dict[Stream, int]
    ) -> re.Match[str] | None:
        """`searched` says how far each stream is known to hold no match. This moves it on."""
        for stream, output in self._output.items():
            start = max(self._matched[stream], searched[stream] - _LONGEST_MATCH_BYTES)
            text = output[start:].decode(errors="surrogateescape")
            searched[stream] = len(output)
            if found := pattern.search(text):
                used = text[: found.end()].encode(errors="surrogateescape")
                self._matched[stream] = start + len(used)
                return found
        return None

    def _last_words(self) -> str:
        with self._changed:
            tails = {
                name: bytes(data[-_SHOWN_BYTES:]) for name, data in self._output.items() if data
            }
        if not tails:
            return "It has printed nothing. A C program must flush what it prints to a pipe."
        return " ".join(f"Its {name} ends with {tail!r}." for name, tail in tails.items())
