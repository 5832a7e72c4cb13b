"""Runs a whole program on a leased device, with files that go there and come back."""

import glob
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from crossrig.calls.runner import describe_ending
from crossrig.calls.timing import check_seconds
from crossrig.core.errors import BuildError, Crashed, DeviceLost, InputError, Timeout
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
class Completed:
    """How a program ended, and what it left."""

    returncode: int
    """Its exit status, or as in `subprocess`, minus the number of the signal that killed it."""
    signal: str | None
    stdout: bytes
    stderr: bytes
    files: Mapping[str, bytes]
    """Those of the requested outputs that it wrote. A folder's come by their whole names."""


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


def run(
    lease: Lease,
    program: str | os.PathLike[str],
    args: Sequence[str | bytes | os.PathLike[str]],
    env: Mapping[str, str] | None,
    stdin: Content | None,
    inputs: Mapping[str, Content] | Iterable[str | os.PathLike[str]],
    outputs: Iterable[str],
    timeout: float,
    on_output: Callable[[Stream, bytes], object] | None,
) -> Completed:
    """See `Device.run`."""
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
    try:
        return _finish(lease, request, on_output)
    except WrongCpu as error:
        raise BuildError(str(error)) from None


def _finish(
    lease: Lease, request: pb.RunRequest, on_output: Callable[[Stream, bytes], object] | None
) -> Completed:
    printed: dict[Stream, bytearray] = {"stdout": bytearray(), "stderr": bytearray()}
    files: dict[str, bytearray] = {}
    ending = None
    stream = lease.invoke("Run", request)
    try:
        with lease.explaining():
            for event in stream:
                kind = event.WhichOneof("event")
                if kind == "ending":
                    ending = event.ending
                elif kind == "file":
                    if event.file.name.startswith("/") or ".." in event.file.name.split("/"):
                        raise DeviceLost(f"{lease.connection.name} sent a file outside the folder")
                    files.setdefault(event.file.name, bytearray()).extend(event.file.data)
                elif kind and on_output:
                    on_output(kind, getattr(event, kind))
                elif kind:
                    printed[kind] += getattr(event, kind)
    finally:
        stream.cancel()
    if ending is None:
        raise DeviceLost(f"{lease.connection.name}: the agent did not say how {request.name} ended")
    stdout, stderr = bytes(printed["stdout"]), bytes(printed["stderr"])
    if ending.timed_out:
        limit = f"the agent's {ending.limit}" if ending.limit else f"{request.timeout:g} s"
        message = (
            f"{request.name} on {lease.connection.name} did not end within {limit}, and was killed"
        )
        raise Timeout(message, stdout, stderr)
    if ending.limit:
        raise Crashed(
            f"{request.name} on {lease.connection.name} {describe_ending(ending)}", ending.signal
        )
    return Completed(
        -_SIGNAL_NUMBERS.get(ending.signal, 64) if ending.signal else ending.status,
        ending.signal or None,
        stdout,
        stderr,
        {name: bytes(data) for name, data in files.items()},
    )
