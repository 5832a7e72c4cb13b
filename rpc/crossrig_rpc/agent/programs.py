"""Runs one executable to its end, and moves its files, for the Run and Files RPCs."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from crossrig_devices.elf import HEADER_BYTES, elf_cpu
from crossrig_devices.errors import InputError
from crossrig_devices.transports.base import Facts, TransportProcess, Workspace
from crossrig_rpc import CHUNK_BYTES
from crossrig_rpc.agent.jobs import AgentJob
from crossrig_rpc.agent.pump import Pump
from crossrig_rpc.patterns import fixed_parts, matches
from crossrig_rpc.status import WrongCpu
from crossrig_rpc.v1 import agent_pb2 as pb

_SPECIAL = "it is a FIFO, a socket or a device, which holds no data"
_UNREADABLE = "it cannot be read on the device"


def check_cpu(path: Path, name: str, facts: Facts) -> None:
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    cpu = elf_cpu(header)
    if cpu is None:
        if not header.startswith(b"#!"):
            raise WrongCpu(f"{name} is neither an ELF executable nor a script that starts with #!")
        if facts.emulated:
            raise WrongCpu(
                f"{name} is a script, so it would run on the host and prove nothing about the "
                f"emulated {facts.target}. Send an executable built for {facts.target}."
            )
    elif cpu.target != facts.target and cpu.target not in facts.also_runs:
        raise WrongCpu(
            f"{name} is built for {cpu}, but the device is {facts.target}. "
            f"Build it for {facts.target}."
        )


def check_path(name: str) -> str:
    parts = PurePosixPath(name).parts
    if (
        not parts
        or name.startswith("/")
        or ".." in parts
        or "\0" in name
        or len(name) > 2048
        or any(len(os.fsencode(part)) > 255 for part in parts)
    ):
        raise InputError(f"{name[:200]!r} is not a relative path inside the program's folder")
    return "/".join(parts)


def check_files(request: pb.RunRequest | pb.FilesRequest, *program: str) -> None:
    added = [check_path(name) for name in (*program, *request.inputs)]
    folders = {str(parent) for name in added for parent in PurePosixPath(name).parents}
    if len(set(added) - folders) < len(added):
        raise InputError(
            "two of the program and its inputs have one name, or one is another's folder"
        )
    for name in request.outputs:
        check_path(name)


def check_request(request: pb.RunRequest) -> None:
    check_files(request, *([request.name] if request.executable else []))
    if not request.name or "\0" in request.name:
        raise InputError(f"{request.name[:200]!r} is not the name of a command")
    for name in request.env:
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
            raise InputError(f"{name[:200]!r} is not a name for an environment variable")
    if any(b"\0" in value for value in (*request.args, *request.env.values())):
        raise InputError("an argument or an environment variable holds a NUL")


def add_inputs(workspace: Workspace, inputs: Mapping[str, Path], modes: Mapping[str, int]) -> None:
    for name, path in inputs.items():
        workspace.add(check_path(name), path, mode=modes.get(name, 0) & 0o777)


def start(
    workspace: Workspace,
    request: pb.RunRequest,
    executable: Path | None,
    inputs: Mapping[str, Path],
) -> TransportProcess:
    if executable:
        workspace.add(check_path(request.name), executable, executable=True)
    add_inputs(workspace, inputs, request.modes)
    args = [os.fsdecode(arg) for arg in request.args]
    env = {name: os.fsdecode(value) for name, value in request.env.items()}
    in_folder = executable or ("/" in request.name and not request.name.startswith("/"))
    if in_folder:
        return workspace.start(check_path(request.name), args, env)
    return workspace.start_command(request.name, args, env)


class OutputBudget:
    """Counts a run's output."""

    def __init__(self, size: int) -> None:
        self._left = size
        self.name = f"output limit of {size} bytes (--max-output)"

    def take(self, data: bytes) -> bytes:
        allowed = data[: max(self._left, 0)]
        self._left -= len(data)
        return allowed

    @property
    def exceeded(self) -> bool:
        return self._left < 0


def stream_output(
    process: TransportProcess, pump: Pump, stdin: BinaryIO | None, budget: OutputBudget
) -> Iterator[pb.RunEvent]:
    stdin_open = True
    while True:
        if stdin_open and not pump.feeding:
            if stdin and (chunk := stdin.read(CHUNK_BYTES)):
                pump.feed(chunk)
            else:
                process.close_stdin()
                stdin_open = False
        output = pump.step(0) if stdin_open and not pump.feeding else pump.step()
        if output is None:
            return
        if printed := budget.take(output[0]):
            yield pb.RunEvent(stdout=printed)
        if printed := budget.take(output[1]):
            yield pb.RunEvent(stderr=printed)
        if budget.exceeded:
            pump.stop(budget.name)


def stream_files(
    job: AgentJob, request: pb.RunRequest | pb.FilesRequest, budget: OutputBudget, program: str = ""
) -> Iterator[pb.RunEvent]:
    """No folder or glob brings back the `program` itself."""
    sent: set[str] = set()
    for name in request.outputs:
        yield from _stream_file(job, name, budget, sent)
    patterns = [name for name in request.outputs if name not in sent and request.output_patterns]
    for pattern in patterns:
        with job.workspace() as workspace:
            listed = workspace.entries("/".join(fixed_parts(pattern)) or ".")
        entries = {_as_text(entry.name): entry for entry in listed if entry.name != program}
        for name in matches(pattern, sorted(entries)):
            entry = entries[name]
            if entry.kind == "file":
                yield from _stream_file(job, entry.name, budget, sent)
                if entry.name not in sent:
                    why = (
                        f"it is beyond the agent's {budget.name}"
                        if budget.exceeded
                        else _UNREADABLE
                    )
                    yield pb.RunEvent(left_out=pb.LeftOut(name=name, why=why))
            elif entry.kind == "link":
                yield pb.RunEvent(link=pb.Link(name=name, target=os.fsencode(entry.target)))
            elif entry.kind == "folder":
                yield pb.RunEvent(empty_folder=name)
            else:
                why = _SPECIAL if entry.kind == "special" else _UNREADABLE
                yield pb.RunEvent(left_out=pb.LeftOut(name=name, why=why))


def _as_text(name: str) -> str:
    r"""The wire's names are text, so a byte that is no UTF-8 is spelled out, as in caf\xe9."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _stream_file(
    job: AgentJob, name: str, budget: OutputBudget, sent: set[str]
) -> Iterator[pb.RunEvent]:
    with job.workspace() as workspace:
        file = None if budget.exceeded or name in sent else workspace.open(check_path(name))
    if file:
        sent.add(name)
        with file:
            mode = os.fstat(file.fileno()).st_mode & 0o777
            # The last chunk is empty, which tells an empty file from a missing one.
            while True:
                data = budget.take(file.read(CHUNK_BYTES))
                yield pb.RunEvent(file=pb.FileChunk(name=_as_text(name), data=data, mode=mode))
                if not data:
                    break
