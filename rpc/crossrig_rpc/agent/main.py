"""Starts an agent, and stops it cleanly."""

import argparse
import contextlib
import dataclasses
import errno
import importlib
import math
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn
from urllib.parse import quote

from crossrig_devices.cache import cache_dir
from crossrig_devices.errors import Error, InputError
from crossrig_devices.host import require_linux
from crossrig_devices.targets import get_target
from crossrig_devices.transports import is_labgrid, open_transport
from crossrig_devices.transports.folders import locked, remove_tree
from crossrig_devices.transports.vm.options import VM_KEYS, VmOptions
from crossrig_rpc import DEFAULT_PORT, credentials, keep_chunks_on_the_heap
from crossrig_rpc.addresses import is_loopback, join_address, split_address
from crossrig_rpc.agent.arguments import READY, add_arguments
from crossrig_rpc.agent.console import Console
from crossrig_rpc.agent.gate import Gate
from crossrig_rpc.agent.journal import Journal
from crossrig_rpc.agent.service import Server, Service
from crossrig_rpc.agent.settings import AgentSettings
from crossrig_rpc.hub.url import HubUrl, parse_hub_url

if TYPE_CHECKING:
    from crossrig_rpc.registry.entries import RegistryEntry

_DISK_FULL = (
    "The agent's folder is in the cache unless --state-dir is given. Run `crossrig cache --clear`, "
    "or set CROSSRIG_CACHE_DIR to another disk."
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="crossrig agent")
    add_arguments(parser)
    try:
        serve(parser.parse_args(argv))
    except (Error, OSError) as error:
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        print(f"{error}. {_DISK_FULL}" if full else error, file=sys.stderr)
        return 2 if isinstance(error, InputError | OSError) else 3


def serve(args: argparse.Namespace) -> NoReturn:
    require_linux()
    host, port = split_address(_listen(args))
    tls = credentials.server_tls(
        host, args.tls_cert, args.tls_key, args.tls_client_ca, insecure=args.insecure
    )
    hub = _hub(args)
    if not (args.registry or hub) and (args.tag or args.pool or args.advertise):
        raise InputError("--tag, --pool and --advertise go with --registry or --connect")
    args.name = args.name or socket.gethostname()
    target = get_target(args.target) if args.target else None
    vm = VmOptions(**{key: getattr(args, key) for key in VM_KEYS})
    stack = args.stack or _best_stack()
    adapter = importlib.import_module(f"crossrig_rpc.agent.{stack}_server")
    # An agent that a harness started has no other clients, so its timeout can be long.
    args.heartbeat_timeout = args.heartbeat_timeout or (
        120.0 if args.lifeline else AgentSettings.heartbeat_timeout
    )
    if args.health_every is None:
        # An idle place is its other users'. It is still checked before each lease.
        args.health_every = math.inf if is_labgrid(args.via) else AgentSettings.health_every
    settings = AgentSettings(
        **{f.name: getattr(args, f.name) for f in dataclasses.fields(AgentSettings)}
    )
    if settings.has_lease_hooks and settings.slots > 1:
        raise InputError(
            "--prepare-command and --cleanup-command need --slots 1, since they would flash or "
            "wipe the device under its other holders"
        )
    token = _token(args)
    keep_chunks_on_the_heap()
    stopping = _stop_requests(lifeline=args.lifeline)
    with contextlib.ExitStack() as undo:
        state_dir = undo.enter_context(_state_dir(args, port))
        # A harness does not read its agents' standard error once they are up.
        journal = Journal(args.log_file or (state_dir / "log" if args.lifeline else None))
        gate = Gate(token, args.access, journal, verifies_clients=bool(args.tls_client_ca))
        console = undo.enter_context(contextlib.closing(Console(args.console, journal)))
        transport = open_transport(
            args.via, target, state_dir / "work", args.cpu, vm, args.emulator
        )
        undo.callback(transport.close)
        service = Service(
            transport,
            state_dir,
            gate,
            name=args.name,
            console=console,
            stack=stack,
            settings=settings,
            journal=journal,
            # A harness that starts its own agent wants to hear at once that the device is down.
            waits_for_device=not args.lifeline,
        )
        server: Server = adapter.start(service, join_address(host, port), tls)
        if args.notify_command or args.notify_url:
            undo.enter_context(_notifying(args, service))
        undo.callback(server.stop)
        undo.callback(service.close)
        address = join_address(host, server.port)
        if args.metrics:
            from crossrig_rpc.agent.metrics import serve_metrics

            metrics_address, stop_metrics = serve_metrics(service, args.metrics)
            undo.callback(stop_metrics)
            journal.record("metrics_served", address=metrics_address)
        if args.registry:
            undo.callback(_register(args, host, server.port, service))
        if hub:
            undo.callback(_connect(args, hub, host, server.port, service))
        print(READY + address, flush=True)
        journal.record("agent_started", address=address, target=service.description().target)
        os.read(stopping, 1)
        journal.record("agent_stopping")
    # All is cleaned up. A normal exit would now wait for calls that are stuck on a dead link.
    sys.stderr.flush()
    os._exit(0)


@contextlib.contextmanager
def _notifying(args: argparse.Namespace, service: Service) -> Iterator[None]:
    from crossrig_rpc.notify import Notifier, service_state

    def log_failure(problem: str) -> None:
        service.journal.record("notify_failed", error=problem)

    def report() -> None:
        found = service.description()
        notifier.report(args.name, service_state(found), found.state_reason)

    notifier = Notifier(args.notify_command, args.notify_url, log_failure)
    notifier.remember(args.name, "stopped")
    service.on_state_change = report
    report()
    try:
        yield
    finally:
        service.on_state_change = lambda: None
        notifier.report(args.name, "stopped")
        notifier.close()


def _only_relayed(args: argparse.Namespace) -> bool:
    """Nobody needs to know such an agent's port, so one machine can run many with no more flags."""
    return args.listen is None and bool(args.connect) and not (args.advertise or args.registry)


def _listen(args: argparse.Namespace) -> str:
    default = f"127.0.0.1:{0 if _only_relayed(args) else DEFAULT_PORT}"
    return default if args.listen is None else str(args.listen)


def _entry(args: argparse.Namespace, host: str, port: int, service: Service) -> "RegistryEntry":
    from crossrig_rpc.registry.entries import RegistryEntry

    if args.advertise:
        host, port = split_address(args.advertise, port)
    elif host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    # Clients ask the agent for a target that they do not know.
    target = service.description().target or (args.target and get_target(args.target).name)
    return RegistryEntry(
        args.name,
        join_address(host, port),
        target or "unknown",
        tuple(args.tag),
        args.pool,
        tls=bool(args.tls_cert),
    )


def _register(
    args: argparse.Namespace, host: str, port: int, service: Service
) -> Callable[[], None]:
    """Returns a function that marks the device as missing."""
    from crossrig_rpc.registry.entries import Registration
    from crossrig_rpc.registry.url import parse_registry_url

    url, entry = parse_registry_url(args.registry), _entry(args, host, port, service)
    return Registration(url, entry, args.registry_ttl, service.journal.record).close


def _hub(args: argparse.Namespace) -> HubUrl | None:
    if args.connect is None:
        return None
    url = parse_hub_url(args.connect)
    url.read_files()
    if not (args.insecure or is_loopback(url.host)):
        remedy = "or --insecure if the network and the hub are trusted."
        if not url.tls:
            raise InputError(f"{url} would show tokens to the network. Give hubs://, {remedy}")
        if not args.tls_cert:
            raise InputError(
                "without TLS of the agent's own, the hub could read its clients' tokens. "
                f"Give --tls-cert and --tls-key, {remedy}"
            )
    return url


def _connect(
    args: argparse.Namespace, hub: HubUrl, host: str, port: int, service: Service
) -> Callable[[], None]:
    """Returns a function that tells the hub that the agent is stopping."""
    from crossrig_rpc.agent.hub_link import HubLink

    entry = _entry(args, host, port, service)
    entry = entry if args.advertise else dataclasses.replace(entry, address="")
    own = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port
    return HubLink(hub, entry, service, own, may_operate=args.hub_role == "operate").close


def _stop_requests(*, lifeline: bool) -> int:
    """A pipe that becomes readable on a signal, whichever thread gets it, or the lifeline's end."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:  # nohup
            signal.signal(number, lambda *_: None)

    def watch() -> None:
        while os.read(0, 4096):
            pass
        os.write(writable, b"\0")

    if lifeline:
        threading.Thread(target=watch, name="lifeline", daemon=True).start()
    return readable


def _best_stack() -> str:
    try:
        importlib.import_module("grpc")
    except ImportError:
        return "grpclib"
    return "grpcio"


def _token(args: argparse.Namespace) -> str | None:
    if args.lifeline:
        if token := sys.stdin.readline().strip():
            return token
        raise InputError("no token came on standard input")
    if args.token_file is None:
        if args.access:
            return None
        raise InputError("give --token-file, --access or both: an agent runs whatever it is sent")
    if not args.token_file.exists():
        credentials.create_token(args.token_file)
        print(f"wrote a new token to {args.token_file}", file=sys.stderr)
    return credentials.read_token(args.token_file)


@contextlib.contextmanager
def _state_dir(args: argparse.Namespace, port: int) -> Iterator[Path]:
    name, temporary = f"port-{port}", False
    if _only_relayed(args):  # Its drain and its store must outlast a restart.
        name = f"name-{quote(args.name, safe='')}"
    elif args.state_dir is None and (args.lifeline or port == 0):
        name, temporary = f"temporary-{os.urandom(6).hex()}", True
        _sweep(cache_dir("agents"))
    folder: Path = (args.state_dir or cache_dir("agents") / name).absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(folder) as free:
        if not free:
            raise InputError(
                f"another agent is using {folder}. Stop it, or give another --state-dir."
            )
        work = folder / "work"
        # A folder in the cache is an agent's even if a cleaner has taken its files.
        ours = args.state_dir is None or (folder / "store" / "FORMAT").exists()
        if not ours and work.exists() and any(work.iterdir()):
            raise InputError(f"{work} is not an agent's. Give an empty folder as --state-dir.")
        if work.exists():
            remove_tree(work)
        work.mkdir()
        try:
            yield folder
        finally:
            if temporary:
                with contextlib.suppress(OSError):
                    remove_tree(folder)


def _sweep(parent: Path) -> None:
    """Removes the temporary folders of agents that were killed."""
    for work in parent.glob("temporary-*/work"):  # It is made under the lock.
        with contextlib.suppress(OSError), locked(work.parent) as free:
            if free:
                remove_tree(work.parent)
