"""Runs a whole program on a leased device, with files that go there and come back."""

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
from crossrig_rpc.status import WrongCpu
from crossrig_rpc.v1 import agent_pb2 as pb

Content = str | os.PathLike[str] | bytes | bytearray | memoryview
"""A file's path, or its bytes."""
Stream = Literal["stdout", "stderr"]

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
    """Those of the requested outputs that it wrote."""


def put(lease: Lease, content: Content) -> str:
    if isinstance(content, bytes | bytearray | memoryview):
        return upload(lease, bytes(content))
    if not isinstance(content, str | os.PathLike):
        raise InputError(f"a file is a path or bytes, not {content!r:.80}")
    return upload(lease, Path(content))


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
            timeout=check_seconds("timeout", timeout),
        )
    except (TypeError, UnicodeError) as error:
        raise InputError(f"arguments, variables and names must be text: {error}") from None
    if request.ByteSize() > _MAX_REQUEST_BYTES:
        raise InputError("the arguments and environment are over 2 MiB. Pass them in a file.")
    request.executable = put(lease, program)
    request.stdin = "" if stdin is None else put(lease, stdin)
    named = inputs.items() if isinstance(inputs, Mapping) else ((Path(p).name, p) for p in inputs)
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
