"""Runs a replay's calls, or a test, under qemu's gdb stub, and hands the terminal to gdb."""

import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crossrig.calls import wire
from crossrig.cases.case import Case
from crossrig.core.errors import DeviceUnavailable, InputError
from crossrig.toolchain.artifact import Artifact
from crossrig_devices import host_programs
from crossrig_devices.transports.qemu import launcher_for_this_qemu, sysroot

_START_SECONDS = 30.0


def find_gdb() -> str:
    if path := shutil.which("gdb-multiarch") or shutil.which("gdb"):
        return path
    raise DeviceUnavailable(
        "--gdb needs gdb-multiarch, which is not on the PATH. "
        "Install it with: sudo apt-get install gdb-multiarch"
    )


def encode_calls(artifact: Artifact, calls: Sequence[Case]) -> bytes:
    encoder, parts = wire.Encoder(artifact.target.byteorder), []
    for case in calls:
        call = encoder.encode(*case.call)
        if isinstance(call, wire.BulkCall) and call.files:
            raise InputError(
                "this case's file is stored on the device, so neither --gdb nor a trace can run it"
            )
        parts.append(b"".join(call.parts) if isinstance(call, wire.BulkCall) else call)
    return b"".join(parts)


def _wait_for_stub(emulator: subprocess.Popen[bytes], socket: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not socket.exists():
        if emulator.poll() is not None or time.monotonic() > deadline:
            raise DeviceUnavailable("qemu did not open its gdb stub. That needs qemu 6.0 or later.")
        time.sleep(0.01)


def debug(artifact: Artifact, calls: Sequence[Case], cpu: str | None = None) -> None:
    """Stops at the start of the export, in the last call. It is emulated, whatever the device."""
    if artifact.files:
        raise InputError("--gdb debugs compiled code, and this subject is Python")
    qemu = launcher_for_this_qemu(artifact.target, artifact.target.find_cpu(cpu or ""))
    # The runner calls crossrig_blame just before each export, and again just after.
    commands = ["tbreak crossrig_blame", f"ignore $bpnum {2 * (len(calls) - 1)}"]
    commands += ["continue", "finish", "step"]
    with tempfile.TemporaryDirectory(prefix="crossrig-gdb-") as folder:
        requests = Path(folder, "calls")
        requests.write_bytes(encode_calls(artifact, calls))
        with requests.open("rb") as stdin:
            argv, root = [*qemu, str(artifact.path)], sysroot(artifact.target)
            streams = {"stdin": stdin, "stdout": subprocess.DEVNULL}
            under_gdb(argv, artifact.path, root, commands, cwd=folder, **streams)


def under_gdb(
    qemu_argv: Sequence[str], program: Path, root: Path, commands: Sequence[str], **options: Any
) -> None:
    """Returns when gdb ends. `root` holds the program's libraries, and `options` are Popen's."""
    gdb, (qemu, *rest) = find_gdb(), qemu_argv
    with tempfile.TemporaryDirectory(prefix="crossrig-gdb-") as folder:
        # On a TCP port, the stub would let anyone on the network run code here.
        socket = Path(folder, "stub")
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
        emulator = host_programs.start([qemu, "-g", socket, *rest], **options)
        # Ctrl-C is meant for gdb. An ignored signal would be inherited, and a handler is not.
        previous = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            _wait_for_stub(emulator, socket)
            first = ["set confirm off", f"set sysroot {root}", f"target remote {socket}"]
            flags = [f"--eval-command={each}" for each in (*first, *commands)]
            host_programs.start([gdb, "--quiet", *flags, program]).wait()
        finally:
            signal.signal(signal.SIGINT, previous)
            emulator.kill()
            emulator.wait()
