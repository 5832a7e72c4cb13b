"""Runs whole programs on a leased device, with files that go there and come back.

`run`, `exec` and `test` all describe a program as a `Command`, start it as a `Launch`, which logs
it, and get an `Ended`. The agent starts a lone program itself, so that needs no compiler. Many
programs that share a folder are started by the driver (`driver.py`), which the agent starts.
"""

import glob
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from crossrig.calls.runner import describe_ending
from crossrig.calls.timing import check_seconds
from crossrig.core.errors import BuildError, Crashed, DeviceLost, InputError, Timeout
from crossrig_devices import host_programs
from crossrig_rpc.client.lease import Lease
from crossrig_rpc.client.uploads import upload
from crossrig_rpc.patterns import fixed_parts, is_glob
from crossrig_rpc.status import WrongCpu
from crossrig_rpc.v1 import agent_pb2 as pb

Content = str | os.PathLike[str] | bytes | bytearray | memoryview
"""A file's path, or its bytes."""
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


@dataclass(frozen=True)
class Outputs:
    """What came back from a program's folder, by whole names."""

    files: dict[str, bytes] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    empty_folders: set[str] = field(default_factory=set)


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

    def __init__(self, lease: Lease, command: Command) -> None:
        self._device, self._command = lease.connection.name, command
        self._began = time.monotonic()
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


def put(lease: Lease, content: Content) -> str:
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


def execute(
    lease: Lease,
    program: str | os.PathLike[str],
    args: Sequence[str | bytes | os.PathLike[str]],
    env: Mapping[str, str] | None,
    stdin: Content | None,
    inputs: Mapping[str, Content] | Iterable[str | os.PathLike[str]],
    outputs: Iterable[str],
    timeout: float,
    on_output: Callable[[Stream, bytes], object] | None,
) -> Ended:
    """Takes what `Device.run` does. However the program ends, its outputs come back."""
    for what, value in (("args", args), ("inputs", inputs), ("outputs", outputs)):
        if isinstance(value, str | bytes | os.PathLike):
            raise InputError(f"{what} is a list, so write [{value!r}]")
    try:
        request = pb.RunRequest(
            lease=lease.secret,
            name=Path(program).name,
            args=[os.fsencode(arg) for arg in args],
            env={name: os.fsencode(value) for name, value in (env or {}).items()},
            outputs=dict.fromkeys(outputs),
            output_patterns=True,
            timeout=check_seconds("timeout", timeout),
        )
    except (TypeError, UnicodeError) as error:
        raise InputError(f"arguments, variables and names must be text: {error}") from None
    if request.ByteSize() > _MAX_REQUEST_BYTES:
        raise InputError("the arguments and environment are over 2 MiB. Pass them in a file.")
    request.executable = put(lease, program)
    request.stdin = "" if stdin is None else put(lease, stdin)
    given = inputs.items() if isinstance(inputs, Mapping) else ((None, path) for path in inputs)
    named = [pair for each in given for pair in local_files(*each)]
    if len(named) > MAX_INPUTS:
        raise InputError(f"the inputs are over {MAX_INPUTS:,} files. Send them as an archive.")
    for name, content in named:
        if name in request.inputs:
            raise InputError(f"two inputs are named {name!r}")
        request.inputs[name] = put(lease, content)
    words = [f"./{request.name}", *map(os.fsdecode, request.args)]
    launch = Launch(lease, Command(words, env=env or {}, timeout=timeout))
    try:
        return launch.end(_finish(lease, request, on_output))
    except WrongCpu as error:
        raise BuildError(str(error)) from None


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
    )


def _finish(
    lease: Lease, request: pb.RunRequest, on_output: Callable[[Stream, bytes], object] | None
) -> Ended:
    printed: dict[Stream, bytearray] = {"stdout": bytearray(), "stderr": bytearray()}
    files: dict[str, bytearray] = {}
    outputs, ending, began = Outputs(), None, time.monotonic()
    stream = lease.invoke("Run", request)
    try:
        with lease.explaining():
            for event in stream:
                kind = event.WhichOneof("event")
                if kind == "ending":
                    ending = event.ending
                elif kind == "file":
                    files.setdefault(event.file.name, bytearray()).extend(event.file.data)
                elif kind == "link":
                    outputs.links[event.link.name] = os.fsdecode(event.link.target)
                elif kind == "empty_folder":
                    outputs.empty_folders.add(event.empty_folder)
                elif kind and on_output:
                    on_output(kind, getattr(event, kind))
                elif kind:
                    printed[kind] += getattr(event, kind)
    finally:
        stream.cancel()
    if ending is None:
        raise DeviceLost(f"{lease.connection.name}: the agent did not say how {request.name} ended")
    for name in (*files, *outputs.links, *outputs.empty_folders):
        if name.startswith("/") or ".." in name.split("/"):
            raise DeviceLost(f"{lease.connection.name} sent a file outside the folder")
    outputs.files.update((name, bytes(data)) for name, data in files.items())
    return Ended(
        status=ending.status,
        signal=ending.signal,
        stopped="time" if ending.timed_out else "agent" if ending.limit else "",
        seconds=time.monotonic() - began,
        stdout=bytes(printed["stdout"]),
        stderr=bytes(printed["stderr"]),
        limit=ending.limit,
        outputs=outputs,
    )
