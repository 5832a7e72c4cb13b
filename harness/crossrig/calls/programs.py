"""Runs whole programs on a leased device, with files that go there and come back.

`run`, `exec` and `test` all describe a program as a `Command`, start it as a `Launch`, which logs
it, and get an `Ended`. The agent starts a lone program itself, so that needs no compiler. Many
programs that share a folder are started by the driver (`driver.py`), which the agent starts.
"""

import contextlib
import glob
import io
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from crossrig.calls import transcript
from crossrig.calls.files import StoredFile
from crossrig.calls.outputs import OutputReceiver, Outputs
from crossrig.calls.runner import describe_ending
from crossrig.calls.timing import check_seconds
from crossrig.core.errors import BuildError, Crashed, DeviceLost, Error, InputError, Timeout
from crossrig_devices import host_programs
from crossrig_rpc.client.lease import Lease
from crossrig_rpc.client.uploads import upload
from crossrig_rpc.patterns import fixed_parts, is_glob
from crossrig_rpc.status import NotStored, WrongCpu
from crossrig_rpc.v1 import agent_pb2 as pb

Content = str | os.PathLike[str] | bytes | bytearray | memoryview | StoredFile
"""A file's path, its bytes, or a file that the device has stored."""
Inputs = Mapping[str, Content] | Iterable[str | os.PathLike[str]]
Arguments = Sequence[str | bytes | os.PathLike[str]]
Stream = Literal["stdout", "stderr"]

MAX_INPUTS = 10_000
_MAX_REQUEST_BYTES = 2 << 20
# Linux's numbers on x86 and ARM. The wire carries names, since MIPS numbers them otherwise.
_SIGNALS = (
    "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP "
    "TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
)
_SIGNAL_NUMBERS = {f"SIG{name}": number for number, name in enumerate(_SIGNALS.split(), start=1)}


@dataclass(frozen=True)
class OnDevice:
    """A program that is not sent: one of the device's own commands, or ./FILE in its folder."""

    command: str


Program = str | os.PathLike[str] | StoredFile | OnDevice


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    folder: str = ""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: float = 600.0
    log: str = ""
    """A file. The timeout starts again each time that it grows."""
    timeout_after: tuple[float, str] = (0.0, "")
    """Seconds that it gets from the first line that matches a POSIX extended expression."""
    errors_apart: bool = False
    """Without it, both streams come as `stdout`."""
    stdin: str = os.devnull
    reporting_words: Sequence[str] = ()
    """Those of `argv` that only make it report to this run, and so are of no use afterwards."""


@dataclass(frozen=True)
class Ended:
    status: int = 0
    signal: str = ""
    stopped: Literal["", "time", "output", "agent"] = ""
    """Why it was killed: for its time, for printing too much, or for a limit of the agent's."""
    seconds: float = 0.0
    unstarted: str = ""
    """Why it could not start."""
    stdout: bytes = b""
    stderr: bytes = b""
    started: bytes = b""
    """What it and its children wrote to $CROSSRIG_STARTED: the programs that they started."""
    limit: str = ""
    """The agent's limit that it was killed for, if any."""
    outputs: Outputs = field(default_factory=Outputs)

    @property
    def normally(self) -> bool:
        return not (self.signal or self.stopped or self.unstarted)

    @property
    def well(self) -> bool:
        return self.normally and not self.status

    @property
    def returncode(self) -> int:
        """As in `subprocess`."""
        return -_SIGNAL_NUMBERS.get(self.signal, 64) if self.signal else self.status

    def describe(self, timeout: float) -> str:
        """The words that follow the program's name."""
        if self.unstarted:
            return f"could not start: {self.unstarted}"
        if self.stopped == "time":
            limit = f"the agent's {self.limit}" if self.limit else f"{timeout:g} s"
            return f"did not end within {limit}"
        if self.stopped == "output":
            return "printed over 256 MiB, and was stopped"
        if self.stopped:
            return describe_ending(pb.Ending(signal=self.signal, limit=self.limit))
        if self.signal:
            return f"was killed by {self.signal}"
        return f"exited with status {self.status}"


class Launch:
    """One command on its way through a device. Its start and its end are logged for --verbose."""

    def __init__(self, lease: Lease, command: Command, line: Sequence[str] = ()) -> None:
        """A `line` is logged in the place of the command's own."""
        self._device, self._command = lease.connection.name, command
        self._began = time.monotonic()
        if line:
            host_programs.log_command(self._device, line)
        else:
            host_programs.log_command(self._device, command.argv, command.folder, command.env)

    def end(self, ended: Ended) -> Ended:
        outcome = ended.describe(self._command.timeout)
        host_programs.log_end(self._device, self._command.argv[0], outcome, self._began)
        return ended


@dataclass(frozen=True)
class Completed:
    """How a program ended, and what it left."""

    returncode: int
    """Its exit status, or as in `subprocess`, minus the number of the signal that killed it."""
    signal: str | None
    stdout: bytes
    stderr: bytes
    files: Mapping[str, bytes]
    """Those of the requested outputs that it wrote. A folder's come by their whole names."""
    links: Mapping[str, str] = field(default_factory=dict)
    """The symbolic links in the requested folders, with their targets."""
    empty_folders: frozenset[str] = frozenset()
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The requested outputs that cannot come back, such as FIFOs, with the reasons."""


def put(lease: Lease, content: Content) -> str:
    if isinstance(content, StoredFile):
        return content.digest
    if isinstance(content, bytes | bytearray | memoryview):
        return upload(lease, bytes(content))
    if not isinstance(content, str | os.PathLike):
        raise InputError(f"a file is a path or bytes, not {content!r:.80}")
    return upload(lease, Path(content))


def local_files(name: str | None, content: Content) -> list[tuple[str, Content]]:
    """An input's files, by their names on the device. It may be a folder or a glob."""
    if not isinstance(content, str | os.PathLike):
        if name is None:
            raise InputError(f"an input with no name is a path, not {content!r:.80}")
        return [(name, content)]
    path = Path(content)
    if path.is_dir():
        base, tops = path, [path]
        name = Path(os.path.normpath(path)).name.replace("..", "") if name is None else name
    elif is_glob(str(path)) and not path.exists():
        base = Path(*fixed_parts(str(path)))
        tops = [Path(each) for each in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    else:
        return [(path.name if name is None else name, content)]
    files = {p for top in tops for p in (top, *top.rglob("*")) if p.is_file()}
    if not files:
        raise InputError(f"{path} {'holds' if path.is_dir() else 'matches'} no file")
    return [(str(Path(name or "", file.relative_to(base))), file) for file in sorted(files)]


def input_files(given: Iterable[tuple[str | None, Content]]) -> dict[str, Content]:
    """Every file of some inputs, by its name on the device."""
    files: dict[str, Content] = {}
    for name, content in (pair for each in given for pair in local_files(*each)):
        if not isinstance(name, str) or name != name.encode(errors="replace").decode():
            raise InputError(f"a name on the device must be text, and {name!r} is not")
        if name in files:
            raise InputError(f"two inputs are named {name!r}")
        files[name] = content
    if len(files) > MAX_INPUTS:
        raise InputError(f"the inputs are over {MAX_INPUTS:,} files. Send them as an archive.")
    return files


def mode_of(content: Content) -> int:
    """Its permissions, or 0 for the agent's default. Call it after `put` has found the file."""
    return Path(content).stat().st_mode & 0o777 if isinstance(content, str | os.PathLike) else 0


def name_of(program: Program) -> str:
    if isinstance(program, OnDevice):
        return program.command
    return program.digest[:12] if isinstance(program, StoredFile) else Path(program).name


def prepare(
    lease: Lease,
    program: Program,
    args: Arguments = (),
    env: Mapping[str, str] | None = None,
    stdin: Content | None = None,
    inputs: Inputs = (),
    outputs: Iterable[str] = (),
    timeout: float | None = None,
) -> pb.RunRequest:
    """Takes what `Device.run` does, and sends the files. No timeout means the agent's own."""
    for what, value in (("args", args), ("inputs", inputs), ("outputs", outputs)):
        if isinstance(value, str | bytes | os.PathLike):
            raise InputError(f"{what} is a list, so write [{value!r}]")
    try:
        request = pb.RunRequest(
            lease=lease.secret,
            name=name_of(program),
            args=[os.fsencode(arg) for arg in args],
            env={name: os.fsencode(value) for name, value in (env or {}).items()},
            outputs=dict.fromkeys(outputs),
            output_patterns=True,
            timeout=None if timeout is None else check_seconds("timeout", timeout),
        )
    except (TypeError, UnicodeError) as error:
        raise InputError(f"arguments, variables and names must be text: {error}") from None
    if request.ByteSize() > _MAX_REQUEST_BYTES:
        raise InputError("the arguments and environment are over 2 MiB. Pass them in a file.")
    if isinstance(program, OnDevice):
        lease.require_current_agent("run its device's own commands")
    elif isinstance(program, str) and os.sep not in program and not Path(program).exists():
        raise InputError(
            f"cannot read {program}: there is no such file here. "
            f"For the device's own command, write crossrig.OnDevice({program!r})."
        )
    else:
        request.executable = put(lease, program)
    request.stdin = "" if stdin is None else put(lease, stdin)
    given = inputs.items() if isinstance(inputs, Mapping) else ((None, path) for path in inputs)
    for name, content in input_files(given).items():
        request.inputs[name] = put(lease, content)
        request.modes[name] = mode_of(content) | 0o600  # The program may change its own copy.
    return request


class Running:
    """One call of Run. However the program ends, its outputs come back."""

    def __init__(self, lease: Lease, request: pb.RunRequest) -> None:
        self._lease, self._name, self._timeout = lease, request.name, request.timeout
        program = f"./{request.name}" if request.executable else request.name
        words = [program, *map(os.fsdecode, request.args)]
        env = {name: os.fsdecode(value) for name, value in request.env.items()}
        self._launch = Launch(lease, Command(words, env=env, timeout=request.timeout))
        self._began = time.monotonic()
        self._stream = lease.invoke("Run", request)
        self._entry = transcript.current.begin(lease.connection.name, words)

    def await_start(self) -> None:
        """For a request that names its `process`."""
        with self._explaining():
            next(self._stream, None)

    def cancel(self) -> None:
        self._stream.cancel()

    def finish(
        self, on_output: Callable[[Stream, bytes], object] | None, spool: Path | None = None
    ) -> Ended:
        """With `on_output`, what it prints is not kept. With `spool`, files go to that folder."""
        device = self._lease.connection.name
        printed: dict[Stream, io.BytesIO] = {"stdout": io.BytesIO(), "stderr": io.BytesIO()}
        receiver, ending = OutputReceiver(device, spool), None
        with self._explaining():
            for event in self._stream:
                kind = event.WhichOneof("event")
                if kind == "ending":
                    ending = event.ending
                elif kind in printed:
                    data = getattr(event, kind)
                    self._entry.add_output(kind, data)
                    if on_output:
                        on_output(kind, data)
                    else:
                        printed[kind].write(data)
                else:
                    receiver.add(event)
            if ending is None:
                raise DeviceLost(f"{device}: the agent did not say how {self._name} ended")
        ended = Ended(
            status=ending.status,
            signal=ending.signal,
            stopped="time" if ending.timed_out else "agent" if ending.limit else "",
            seconds=time.monotonic() - self._began,
            stdout=printed["stdout"].getvalue(),
            stderr=printed["stderr"].getvalue(),
            limit=ending.limit,
            outputs=receiver.finish(),
        )
        self._entry.outcome = ended.describe(self._timeout)
        return self._launch.end(ended)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            with self._lease.explaining():
                yield
        except BaseException as error:
            self.cancel()
            self._entry.outcome = (
                f"was cut off: {error}" if isinstance(error, Error) else "was left"
            )
            if isinstance(error, WrongCpu):
                raise BuildError(str(error)) from None
            if isinstance(error, NotStored):
                raise InputError(f"{error}. Send it with device.put in this lease.") from None
            raise


def completed(ended: Ended, what: str, timeout: float) -> Completed:
    """Raises for a program that was stopped. `what` names the program and its device."""
    outputs = ended.outputs
    if ended.stopped == "time":
        message = f"{what} {ended.describe(timeout)}, and was killed"
        raise Timeout(message, ended.stdout, ended.stderr, outputs.files)
    if ended.stopped:
        raise Crashed(f"{what} {ended.describe(timeout)}", ended.signal)
    return Completed(
        ended.returncode,
        ended.signal or None,
        ended.stdout,
        ended.stderr,
        outputs.files,
        outputs.links,
        frozenset(outputs.empty_folders),
        outputs.left_out,
    )
