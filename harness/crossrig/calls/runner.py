"""A runner on a device, seen from the host: calls go out in batches, and replies come in order.

When the runner dies, the call that it was on gets the blame. The calls behind that one had not
started, so they go to a new runner. No call ever runs twice.
"""

import queue
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import grpc

from crossrig.calls import files, wire
from crossrig.calls.crashes import explain_crash, explain_race
from crossrig.calls.frames import FrameKind, FrameReader, Notice, OutputFailure, parse_hello
from crossrig.calls.wire import BulkCall, Reply
from crossrig.core.errors import (
    BuildError,
    CallError,
    Crashed,
    DeviceLost,
    Error,
    MemoryFault,
    NoMemoryForOutput,
    OutOfMemory,
    Timeout,
    Unsupported,
    UnusableReply,
)
from crossrig.core.text import printable
from crossrig.toolchain.artifact import Artifact
from crossrig_devices import host_programs
from crossrig_rpc import CHUNK_BYTES
from crossrig_rpc.client.lease import Lease
from crossrig_rpc.client.uploads import upload
from crossrig_rpc.serialising import with_bytes
from crossrig_rpc.status import NotStored
from crossrig_rpc.v1 import agent_pb2 as pb

_START_SECONDS = 60.0
_PYTHON_START_SECONDS = 600.0
_CANNOT_IMPORT, _LACKS_A_MODULE = 77, 78
_LOG_TAIL_BYTES = 1000
_KEPT_LOG_BYTES = 1 << 20
"""Only the tail is quoted, except of ThreadSanitizer's report, which has several deep stacks."""
_MOST_KEPT_BYTES = 8 << 20
_SURVIVED = {
    FrameKind.ERROR,
    FrameKind.UNSUPPORTED,
    FrameKind.MEMORY_FAULT,
    FrameKind.NOT_CALLED,
    FrameKind.UNUSABLE,
}
_failed_imports: dict[tuple[str, str], Error] = {}
"""By device and artifact. Each of a run's many parts would take seconds to fail again."""


@dataclass
class Batch:
    """Small calls, or one BulkCall."""

    calls: list[Any]
    functions: list[str]
    timeout: float
    first_index: int | None = None
    """The place of its first call in a stream of them, for error messages."""
    generation: int | None = None
    """If set, only that runner may serve it."""
    raw: bool = False
    """Whether small outputs and refusals may be left as the frames that they came in."""
    replies: list[Any] = field(default_factory=list)
    """Replies that the caller has not taken yet."""
    answered: int = 0
    abandoned: bool = False


def describe_ending(ending: pb.Ending) -> str:
    if ending.limit:
        return f"was killed at the agent's {ending.limit}"
    return (
        f"was killed by {ending.signal}" if ending.signal else f"exited with status {ending.status}"
    )


class Runner:
    def __init__(self, lease: Lease, artifact: Artifact) -> None:
        self.generation = 0
        """How many runners have died."""
        self.last_death = ""
        self.counts_of_crashes: list[str] = []
        """What an instrumented build had counted, each time that it crashed."""
        self.missing_modules: dict[str, None] = {}
        """What a Python subject said each time that a call could not import a module."""
        self.locates_crashes = True
        """Naming a crash's place takes some tens of milliseconds."""
        self._lease = lease
        self._name = lease.connection.name
        self._artifact = artifact
        self._lock = threading.RLock()
        self._pending: deque[Batch] = deque()
        self._stream: Any = None
        self._closed = False
        self._had_large_input = False
        self._decoder = FrameReader(artifact.target.byteorder)
        self.exports = self._start()

    @property
    def is_worth_keeping(self) -> bool:
        """True if it has never died, owes no reply, and has had no cause to hold much memory."""
        large = self._had_large_input or self._reader.largest_frame > _MOST_KEPT_BYTES
        return bool(self._stream) and not (self.generation or self._pending or large)

    def submit(self, batch: Batch) -> None:
        with self._lock:
            if self._closed:
                raise DeviceLost(f"{self._name}: the library is closed")
            self._lease.secret  # noqa: B018  It raises if the lease is over.
            self._pending.append(batch)
            if isinstance(call := batch.calls[0], BulkCall):
                size = sum(map(len, call.parts))
                self._had_large_input |= bool(call.files) or size > _MOST_KEPT_BYTES
            if self._stream and not self._its_runner_died(batch):
                self._outbox.put(_requests(batch))

    def take(self, batch: Batch) -> list[Any]:
        """Waits for at least one more of the batch's replies."""
        with self._lock:
            try:
                while not batch.replies:
                    if not self._pending:
                        raise DeviceLost(f"{self._name}: the calls in flight were dropped")
                    self._advance()
            except BaseException:
                # Ctrl-C or a lost device: half a frame may have been read.
                self._pending.clear()
                self._drop("was interrupted")
                raise
            replies, batch.replies = batch.replies, []
            return replies

    def decode(self, frames: Sequence[bytes], functions: Sequence[str]) -> list[Reply]:
        """The replies in a raw batch's frames."""
        return [
            each
            if isinstance(each, Reply)
            else Reply(self._error_for(f"{printable(function)} on {self._name}", each), [], [])
            for each, function in zip(self._decoder.read(b"".join(frames)), functions, strict=True)
        ]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._pending.clear()
            self._drop("was closed")

    def __del__(self) -> None:
        """Stops the runner, so that a long lease does not keep a process for each old library."""
        if self._stream:
            self._stream.cancel()

    def _its_runner_died(self, batch: Batch) -> bool:
        return batch.generation is not None and batch.generation != self.generation

    def _advance(self) -> None:
        batch = self._pending[0]
        if batch.abandoned and (self._stream is None or self._its_runner_died(batch)):
            self._pending.popleft()
        elif self._its_runner_died(batch):
            message = f"was not run: its state died with the runner, when {self.last_death}"
            self._fail(Crashed(f"{self._subject()} {message}. Start again from a new session."))
        elif self._stream is None:
            self._restart()
        else:
            event = self._next_event()
            stream = self._stream
            self._read_frames(event.frames)
            if event.HasField("ending") and self._stream is stream:
                self._blame_ending(event.ending)

    def _start(self) -> list[str]:
        if error := _failed_imports.get((self._name, self._artifact.digest)):
            raise error
        if not self._lease.connection.probably_lacks(self._artifact.digest):
            try:
                return self._open()
            except NotStored:
                self._drop(None)
        upload(self._lease, self._artifact.path, self._artifact.digest)
        for path, digest in self._artifact.files:
            upload(self._lease, path, digest)
        return self._open()

    def _open(self) -> list[str]:
        self._outbox: queue.SimpleQueue[Iterable[pb.HostRequest | bytes] | None] = (
            queue.SimpleQueue()
        )
        self._reader = FrameReader(self._artifact.target.byteorder)
        self._log = bytearray()
        first = pb.HostRequest(
            lease=self._lease.secret,
            artifact=self._artifact.digest,
            files=[digest for _, digest in self._artifact.files],
            calls=b"\0" if self._artifact.files else b"",  # It waits for this, and so for those.
            replies=1,
            timeout=_PYTHON_START_SECONDS if self._artifact.files else _START_SECONDS,
        )
        host_programs.log_command(self._name, [self._artifact.path])
        self._outbox.put([first])
        outbox = self._outbox
        self._stream = self._lease.invoke(
            "Host", (request for requests in iter(outbox.get, None) for request in requests)
        )
        self._stream.add_done_callback(lambda _: outbox.put(None))
        try:
            return self._read_hello()
        except BaseException:
            self._drop(None)
            raise

    def _read_hello(self) -> list[str]:
        where, target, data = f"the artifact on {self._name}", self._artifact.target, b""
        while (hello := parse_hello(data)) is None:
            event = self._next_event()
            data += event.frames
            if event.HasField("ending") and self._artifact.files:
                raise self._failed_import(event.ending)
            if event.HasField("ending"):
                how = "did not answer" if event.ending.timed_out else describe_ending(event.ending)
                raise Crashed(
                    f"{where} {how} before the runner could start. Was it made by crossrig.build? "
                    f"Use Device.run for other programs.{self._printed()}",
                    event.ending.signal,
                )
        if hello.version != wire.VERSION or files.BUILT_IN not in hello.exports:
            raise BuildError(f"{where} was built by another version of crossrig. Rebuild it.")
        if (hello.byteorder, hello.pointer_bits) != (target.byteorder, target.pointer_bits):
            raise BuildError(
                f"{where} runs as {hello.pointer_bits}-bit {hello.byteorder}-endian code, "
                f"which {target} is not"
            )
        for name, following in zip(hello.exports, hello.exports[1:], strict=False):
            if name == following:
                raise BuildError(f"two functions are exported as {name!r}. Rename one.")
        return hello.exports

    def _failed_import(self, ending: pb.Ending) -> Error:
        """For a Python subject. The statuses are those of crossrig_subject.py."""
        start = f"the subject cannot be imported on {self._name}"
        said = self._log_tail().rpartition("\n")[2]
        if ending.status not in (_CANNOT_IMPORT, _LACKS_A_MODULE):
            how = "did not answer" if ending.timed_out else describe_ending(ending)
            return Crashed(f"{start}: Python {how}{self._printed()}", ending.signal)
        error: Error = Crashed(f"{start}: {said}")
        if ending.status == _LACKS_A_MODULE:
            error = BuildError(f"{start}: {said}. Name its package with --with, or packages=.")
        _failed_imports[self._name, self._artifact.digest] = error
        return error

    def _restart(self) -> None:
        self._start()
        self._pending = deque(batch for batch in self._pending if not batch.abandoned)
        for batch in self._pending:
            if not self._its_runner_died(batch):
                self._outbox.put(_requests(batch))

    def _drop(self, death: str | None) -> None:
        if self._stream:
            self._stream.cancel()
            self._stream = None
            if death:
                self.generation += 1
                self.last_death = death

    def _next_event(self) -> pb.HostEvent:
        try:
            event: pb.HostEvent = next(self._stream)
        except grpc.RpcError as failure:
            raise self._lease.explain(failure) from None
        except StopIteration:
            raise DeviceLost(f"{self._name}: the agent closed the runner's stream") from None
        if event.log:
            self._log += event.log
            del self._log[:-_KEPT_LOG_BYTES]
            sys.stderr.write(printable(event.log.decode(errors="replace")))
        return event

    def _read_frames(self, data: bytes) -> None:
        if self._pending and (batch := self._pending[0]).raw:
            frames, rest = self._reader.split(data, len(batch.calls) - batch.answered)
            self._answer(frames)
            if rest is None:
                return
            data = rest
        for frame in self._reader.read(data):
            if not self._pending:
                self._explain(Notice(FrameKind.CORRUPT))
            elif isinstance(frame, Notice):
                self._explain(frame)
            else:
                self._answer((frame,))
            if not self._stream:
                return

    def _error_for(self, subject: str, notice: Notice) -> Error:
        if notice.kind == FrameKind.UNSUPPORTED and notice.text.startswith("ModuleNotFoundError"):
            self.missing_modules[printable(notice.text)] = None
        return _error(subject, notice)

    def _explain(self, notice: Notice) -> None:
        subject, (kind, text, _) = self._subject(), notice
        why = f": {printable(text)}" if text else ""
        if kind in _SURVIVED:
            self._fail(self._error_for(subject, notice))
        elif kind == FrameKind.CRASH:
            text, mark, counts = text.partition("\ncounted-by ")
            if mark:
                self.counts_of_crashes.append(mark + counts)
            artifact = self._artifact if self.locates_crashes else None
            self._fatal(explain_crash(text, artifact, subject, self._printed()))
        else:
            self._fatal(Crashed(f"{subject} made the runner's replies unreadable{why}"))

    def _blame_ending(self, ending: pb.Ending) -> None:
        if not self._pending:
            self._drop(f"the runner {describe_ending(ending)}")
        elif ending.timed_out:
            limit = (
                f"the agent's {ending.limit}" if ending.limit else f"{self._pending[0].timeout:g} s"
            )
            self._fatal(Timeout(f"{self._subject()} did not return within {limit}, and was killed"))
        elif race := explain_race(self._log.decode(errors="replace"), self._subject()):
            self._fatal(race)
        else:
            message = f"{self._subject()} {describe_ending(ending)}{self._printed()}"
            self._fatal(Crashed(message, ending.signal))

    def _fatal(self, error: Error) -> None:
        if self._pending:
            self._fail(error)
        self._drop(str(error).partition("\n")[0])

    def _fail(self, error: Error) -> None:
        self._answer((Reply(error, [], []),))

    def _answer(self, replies: Sequence[Reply | bytes]) -> None:
        batch = self._pending[0]
        if not batch.abandoned:
            batch.replies += replies
        batch.answered += len(replies)
        if batch.answered == len(batch.calls):
            self._pending.popleft()

    def _subject(self) -> str:
        """Names the call that the runner is on."""
        if not self._pending:
            return f"the artifact on {self._name}"
        batch = self._pending[0]
        case = "" if batch.first_index is None else f" (case {batch.first_index + batch.answered})"
        return f"{printable(batch.functions[batch.answered])}{case} on {self._name}"

    def _log_tail(self) -> str:
        return printable(self._log[-_LOG_TAIL_BYTES:].decode(errors="replace").strip())

    def _printed(self) -> str:
        text = self._log_tail()
        return f"\nThe runner's last output:\n{text}" if text else ""


def _error(subject: str, notice: Notice) -> Error:
    """For a notice after which the runner goes on."""
    text, error = printable(notice.text), notice.kind == FrameKind.ERROR
    why = f": {text}" if text else ""
    if notice.kind == FrameKind.MEMORY_FAULT:
        return MemoryFault(f"{subject} {notice.text}")
    if notice.kind == FrameKind.NOT_CALLED:
        return OutOfMemory(f"{subject} was not called{why}")
    if notice.kind == FrameKind.UNUSABLE:
        return UnusableReply(f"{subject} gave an unusable reply{why}")
    if notice.output_failure == OutputFailure.NO_MEMORY:
        message = f"{subject}{why} (the device has no memory for an output)"
        return NoMemoryForOutput(message, notice.text) if error else OutOfMemory(message)
    refusal = (
        CallError(f"{subject}: {text}", notice.text)
        if error
        else Unsupported(f"{subject} does not support these inputs{why}")
    )
    refusal.impossible_output = notice.output_failure == OutputFailure.IMPOSSIBLE_SHAPE
    return refusal


def _request(calls: Sequence[bytes | memoryview], replies: int, timeout: float) -> bytes:
    request = pb.HostRequest(replies=replies, timeout=timeout)
    return with_bytes(request, request.CALLS_FIELD_NUMBER, calls)


def _requests(batch: Batch) -> Iterable[pb.HostRequest | bytes]:
    """The messages for a batch's unanswered calls."""
    calls = batch.calls[batch.answered :]
    if isinstance(calls[0], BulkCall):
        return _bulk_requests(calls[0], batch.timeout)
    return [_request(calls, len(calls), batch.timeout)]


def _bulk_requests(call: BulkCall, timeout: float) -> Iterator[pb.HostRequest | bytes]:
    if call.files:
        yield pb.HostRequest(files=call.files, timeout=timeout)
    pieces: list[memoryview] = []
    size = 0
    for part in (memoryview(each) for each in call.parts):
        for start in range(0, len(part), CHUNK_BYTES):
            # The last byte must travel with `replies`, so a message waits for the next piece.
            if size >= CHUNK_BYTES:
                yield _request(pieces, 0, timeout)
                pieces, size = [], 0
            pieces.append(part[start : start + CHUNK_BYTES])
            size += len(pieces[-1])
    yield _request(pieces, 1, timeout)
