"""What a lab says about one device, and the built-in lab."""

from dataclasses import dataclass
from pathlib import Path

from crossrig_devices.probe import runs_natively
from crossrig_devices.targets import TARGETS, Cpu, Target
from crossrig_devices.transports import is_labgrid
from crossrig_devices.transports.vm.options import VmOptions
from crossrig_rpc import credentials
from crossrig_rpc.client import Endpoint
from crossrig_rpc.hub.url import Relay
from crossrig_rpc.launch import Placement

BUILT_IN = tuple(
    sorted(
        (row for row in TARGETS.values() if row.built_in_position),
        key=lambda row: row.built_in_position,
    )
)


@dataclass(frozen=True)
class Access:
    """The files that let a client into a running agent."""

    token_file: Path | None
    """None if the client's certificate says who it is."""
    tls: bool = False
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_server_name: str | None = None
    relay: Relay | None = None

    def endpoint(self, address: str) -> Endpoint:
        token = credentials.read_token(self.token_file) if self.token_file else ""
        files = {"authority": self.tls_ca, "certificate": self.tls_cert, "key": self.tls_key}
        if not (self.tls or self.tls_server_name or any(files.values())):
            return Endpoint(address, token, relay=self.relay)
        ca, cert, key = (
            credentials.read_pem(path, f"TLS {what}") if path else None
            for what, path in files.items()
        )
        # Not localhost, for which every agent's certificate is good.
        name = self.relay.device if self.relay else self.tls_server_name
        return Endpoint(address, token, credentials.ClientTls(ca, cert, key, name), self.relay)


@dataclass(frozen=True)
class Spec:
    """It has either `via`, for an agent that the lab starts, or `address` and `access`."""

    name: str
    target: Target | None = None
    tags: tuple[str, ...] = ()
    pool: str | None = None
    via: str | None = None
    agent: Placement | None = None
    agent_args: tuple[str, ...] = ()
    address: str | None = None
    access: Access | None = None
    cpu: Cpu | None = None
    """The model to emulate. Of any other device, it is a claim that probing checks."""
    vm: VmOptions | None = None
    missing: bool = False
    """Its lab remembers it, but its agent has gone without retiring it. It is not contacted."""
    slot_for_each_worker: bool = False
    """True for a built-in device whose leases keep nothing apart, so that workers can keep them."""

    @property
    def on_this_machine(self) -> bool:
        return self.via in ("local", "qemu", "vm")

    @property
    def private(self) -> bool:
        """Whether each run starts an agent of its own for it."""
        return self.on_this_machine or self.agent == "host" or is_labgrid(self.via or "")


def built_in_spec(target: Target, agent: Placement | None, cpu: Cpu | None = None) -> Spec:
    if cpu:
        return Spec(f"{target}@{cpu}", target, via="qemu", agent=agent, cpu=cpu)
    return Spec(target.name, target, via="local" if runs_natively(target) else "qemu", agent=agent)
