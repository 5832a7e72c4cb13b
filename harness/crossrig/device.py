"""A device that is leased."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Literal, Self

from crossrig.building.artifact import Artifact, read_artifact
from crossrig.errors import BuildError, Crashed, DeviceLost, InputError, Timeout
from crossrig.library import Library, check_seconds
from crossrig.runner import Runner, describe_ending
from crossrig_devices.targets import ByteOrder, Target, get_target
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


class Device:
    """`Lab.lease` gives one. The lease ends with the `with` block, or at `release`."""

    def __init__(self, name: str, tags: Iterable[str], pool: str | None, lease: Lease) -> None:
        assert lease.event
        facts = lease.event.device
        self.name = name
        self.pool = pool
        self.target: Target = get_target(facts.target)
        self.emulated = facts.emulated
        self.tags = frozenset(tags)
        self.system = facts.system
        self.memory_bytes = facts.memory_bytes
        self.agent_machine = facts.agent_machine
        self.agent_stack = facts.agent_stack
        self._lease = lease

    @property
    def byteorder(self) -> ByteOrder:
        return self.target.byteorder

    @property
    def pointer_bits(self) -> int:
        return self.target.pointer_bits

    def __repr__(self) -> str:
        return f"<Device {self.name}: {self.target}{', emulated' if self.emulated else ''}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._lease.abandon()
        self.release()

    def release(self) -> None:
        """Kills what still runs, and returns once the device is free for the next holder."""
        self._lease.release()

    def put(self, content: Content) -> str:
        """Stores a file on the device, unless it is there already. Returns its SHA-256."""
        if isinstance(content, bytes | bytearray | memoryview):
            return upload(self._lease, bytes(content))
        if not isinstance(content, str | os.PathLike):
            raise InputError(f"a file is a path or bytes, not {content!r:.80}")
        return upload(self._lease, Path(content))

    def load(self, artifact: Artifact | str | os.PathLike[str]) -> Library:
        """Starts an artifact's runner. Each load has its own process, and so its own globals."""
        if not isinstance(artifact, Artifact):
            artifact = read_artifact(artifact)
        if artifact.target != self.target:
            raise BuildError(
                f"the artifact is built for {artifact.target}, but {self.name} is {self.target}. "
                "Build it with target=device.target."
            )
        return Library(self, artifact, Runner(self._lease, artifact))

    def run(
        self,
        program: str | os.PathLike[str],
        args: Sequence[str | bytes | os.PathLike[str]] = (),
        *,
        env: Mapping[str, str] | None = None,
        stdin: Content | None = None,
        inputs: Mapping[str, Content] | Iterable[str | os.PathLike[str]] = (),
        outputs: Iterable[str] = (),
        timeout: float = 600.0,
        on_output: Callable[[Stream, bytes], object] | None = None,
    ) -> Completed:
        """Sends an executable, and runs it in a new folder that holds `inputs`.

        `inputs` maps names in that folder to files, or lists paths. `outputs` names the files to
        bring back. With `on_output`, what it prints goes there as it comes, and is not kept.
        Raises Timeout, which carries the `stdout` and `stderr` so far.
        """
        for what, value in (("args", args), ("inputs", inputs), ("outputs", outputs)):
            if isinstance(value, str | bytes | os.PathLike):
                raise InputError(f"{what} is a list, so write [{value!r}]")
        try:
            request = pb.RunRequest(
                lease=self._lease.secret,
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
        request.executable = self.put(program)
        request.stdin = "" if stdin is None else self.put(stdin)
        named = (
            inputs.items() if isinstance(inputs, Mapping) else ((Path(p).name, p) for p in inputs)
        )
        for name, content in named:
            if name in request.inputs:
                raise InputError(f"two inputs are named {name!r}")
            request.inputs[name] = self.put(content)
        try:
            return self._finish(request, on_output)
        except WrongCpu as error:
            raise BuildError(str(error)) from None

    def _finish(
        self, request: pb.RunRequest, on_output: Callable[[Stream, bytes], object] | None
    ) -> Completed:
        printed: dict[Stream, bytearray] = {"stdout": bytearray(), "stderr": bytearray()}
        files: dict[str, bytearray] = {}
        ending = None
        stream = self._lease.invoke("Run", request)
        try:
            with self._lease.explaining():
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
            raise DeviceLost(f"{self.name}: the agent did not say how {request.name} ended")
        stdout, stderr = bytes(printed["stdout"]), bytes(printed["stderr"])
        if ending.timed_out:
            limit = f"the agent's {ending.limit}" if ending.limit else f"{request.timeout:g} s"
            message = f"{request.name} on {self.name} did not end within {limit}, and was killed"
            raise Timeout(message, stdout, stderr)
        if ending.limit:
            raise Crashed(f"{request.name} on {self.name} {describe_ending(ending)}", ending.signal)
        return Completed(
            -_SIGNAL_NUMBERS.get(ending.signal, 64) if ending.signal else ending.status,
            ending.signal or None,
            stdout,
            stderr,
            {name: bytes(data) for name, data in files.items()},
        )
