"""Agents whose gRPC server runs on the device's own CPU."""

import contextlib
import os
import subprocess
from collections.abc import Sequence

from crossrig_devices import host_programs
from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.images.image import python_command
from crossrig_devices.images.store import ensure_image
from crossrig_devices.targets import Target
from crossrig_devices.transports.qemu import find_emulator
from crossrig_devices.transports.remote.link import Link
from crossrig_devices.transports.remote.session import IDLE_TIMEOUT, RemoteSession
from crossrig_rpc.client import Endpoint
from crossrig_rpc.client.connection import Connection
from crossrig_rpc.deploy import joining
from crossrig_rpc.deploy.bundle import bundle
from crossrig_rpc.launch.host import ChildAgent


def emulated_command(target: Target) -> list[str]:
    """Runs the bundle on the target's image, under qemu."""
    emulator = find_emulator(target)
    return [emulator, *python_command(ensure_image(target).root), str(bundle())]


def start_emulated_agent(target: Target, flags: Sequence[str]) -> ChildAgent:
    command = emulated_command(target)

    def launch(arguments: Sequence[str], streams: Sequence[int]) -> "subprocess.Popen[bytes]":
        return host_programs.start(
            [*command, *arguments],
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            # GLib's slice allocator can deadlock a qemu that forks while it has threads.
            env={**os.environ, "G_SLICE": "always-malloc"},
            start_new_session=True,
        )

    # Its children need the emulator too, so its transport is qemu and not local.
    return ChildAgent(launch, [*flags, "--via=qemu", f"--target={target}"]).when_ready()


class SharedAgent:
    """The agent on an ssh or adb device. Unless it was deployed, it ends with its last user."""

    def __init__(self, link: Link, target: Target | None, flags: Sequence[str]) -> None:
        via = link.via
        with contextlib.ExitStack() as undo:
            self._session = undo.enter_context(RemoteSession(link))
            agent = joining.join(self._session, target, flags)
            if agent.tls:
                raise DeviceUnavailable(
                    f"the agent on {via} was deployed with TLS. In place of `via`, use the entry "
                    "that `crossrig deploy` printed."
                )
            forward = self._session.forward(agent.port)
            undo.callback(forward.guard.fire)
            self.endpoint = Endpoint(f"127.0.0.1:{forward.port}", agent.token)
            joining.check_tunnel(via, self.endpoint)
            self._connection = Connection(via, self.endpoint)
            undo.callback(self._connection.close)
            self._undo = undo.pop_all()

    def alive(self) -> bool:
        if not self._session.alive:
            return False
        try:
            self._connection.describe(IDLE_TIMEOUT)
        except DeviceUnavailable:
            return False
        return True

    def stop(self) -> None:
        self._undo.close()
