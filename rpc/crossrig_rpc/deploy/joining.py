"""Shares the agent on an ssh or adb device, starting it if none runs."""

import contextlib
import io
import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.probe import EMULATED
from crossrig_devices.targets import Target
from crossrig_devices.transports.base import Facts
from crossrig_devices.transports.remote.probing import as_target, probe
from crossrig_devices.transports.remote.session import IDLE_TIMEOUT, RemoteSession
from crossrig_rpc.addresses import split_address
from crossrig_rpc.client import Endpoint
from crossrig_rpc.client.connection import Connection
from crossrig_rpc.deploy import install
from crossrig_rpc.deploy.bundle import bundle
from crossrig_rpc.deploy.supervisor import START_SECONDS
from crossrig_rpc.v1 import agent_pb2 as pb


@dataclass(frozen=True)
class Joined:
    facts: Facts
    port: int
    """On the device."""
    token: str = field(repr=False)
    tls: bool
    started: bool
    pinned: bool
    notes: Sequence[str]
    """What a deploy replaced, kept or dropped, as sentences."""


def join(
    session: RemoteSession,
    target: Target | None,
    flags: Sequence[str] = (),
    tls: Mapping[str, str] | None = None,
    *,
    replace: bool = False,
    keeps_flags: bool = False,
    force: bool = False,
) -> Joined:
    """The agent then runs at least until the session ends.

    `tls` maps the names of the agent's TLS flags to PEM text. With `replace`, an idle agent of
    another version or with other settings is restarted; without, it is shared as it is.
    `keeps_flags` adds the user's flags of the earlier deploy. `force` replaces any agent.
    """
    facts = probe(session)
    as_target(session.link.via, facts, target)
    python = install.find_python(session) or install.push_image(session, facts.target)
    source = bundle()
    path = session.home / "bundles" / source.name
    command = [*python, str(path)]
    # First, so that whatever starts from here on is stopped however this process ends.
    hook = f"exec {shlex.join([*command, '--supervise', 'leave', str(session.home)])}\n".encode()
    session.ask("add", "./at-end", "600", str(len(hook)), "", source=io.BytesIO(hook))
    install.push_bundle(session, source, path)
    request = {
        "flags": [*flags, f"--target={target or facts.target}"],
        "tls": dict(tls or {}),
        "env": {EMULATED: "1"} if facts.emulated else {},
        # An earlier deploy may have chosen one of these, and that choice stands.
        "other_targets": [] if target else [each.name for each in facts.also_runs],
        "keeps_flags": keeps_flags,
        "force": force,
        "session": session.folder.name,
        "command": command,
        "replace": replace,
    }
    answer = json.loads(
        session.ask(
            *("run", *command, "--supervise", "join", str(session.home)),
            source=io.BytesIO(json.dumps(request).encode()),
            idle_timeout=START_SECONDS + IDLE_TIMEOUT,
        )
    )
    port = split_address(answer["address"])[1]
    return Joined(facts, port, *(answer[k] for k in ("token", "tls", "started", "pinned", "notes")))


def control(session: RemoteSession, action: str) -> None:
    """Calls the supervisor of the agent that was joined."""
    session.ask("run", "sh", str(session.home / "agent/control"), action)


def describe(via: str, endpoint: Endpoint, timeout: float = IDLE_TIMEOUT) -> pb.Description:
    with contextlib.closing(Connection(via, endpoint)) as connection:
        return connection.describe(timeout)


def check_tunnel(via: str, endpoint: Endpoint) -> pb.Description:
    try:
        return describe(via, endpoint)
    except DeviceUnavailable as error:
        hint = " Its sshd must have AllowTcpForwarding on." if via.startswith("ssh:") else ""
        raise DeviceUnavailable(
            f"the agent runs on {via}, but does not answer through the forwarded port.{hint} "
            'With agent = "host", no port is needed.'
        ) from error
