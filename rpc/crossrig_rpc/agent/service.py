"""The Agent service of protos/, free of any gRPC stack. Adapters run it on threads.

A handler is a plain blocking function, or a generator if it streams. One that uses the device first
looks up its lease, pins the stored files that it needs, and opens a Job. The job is cleared when
the call ends or the lease does, whichever comes first. Errors of the link or the device count
toward quarantine; a program's own crash is an ordinary result.
"""

import contextlib
import functools
import itertools
import os
import platform
import secrets
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from crossrig_devices.errors import DeviceDown, DeviceLost, DeviceUnavailable, InputError
from crossrig_devices.transports.base import Facts, HasConsole, Lockable, Transport
from crossrig_rpc import VERSION
from crossrig_rpc.access import Role, User
from crossrig_rpc.agent import programs
from crossrig_rpc.agent.background import Controls, tunnel
from crossrig_rpc.agent.commands import Commands
from crossrig_rpc.agent.console import Console
from crossrig_rpc.agent.device_lock import take_turns
from crossrig_rpc.agent.events import ASKED_FOR
from crossrig_rpc.agent.gate import Gate, require
from crossrig_rpc.agent.health import Health
from crossrig_rpc.agent.jobs import AgentJob
from crossrig_rpc.agent.journal import Journal
from crossrig_rpc.agent.leases import AgentLease, Leases
from crossrig_rpc.agent.ledger import Ledger, Stage
from crossrig_rpc.agent.pump import Pump
from crossrig_rpc.agent.relay import FrameRelay
from crossrig_rpc.agent.serials import serials
from crossrig_rpc.agent.settings import AgentSettings
from crossrig_rpc.agent.standard import StandardServices
from crossrig_rpc.agent.store import Store, check_digest
from crossrig_rpc.methods import Call, Handler, Method, methods_of
from crossrig_rpc.status import Exhausted
from crossrig_rpc.v1 import agent_pb2 as pb

_TEXT_CHARACTERS = 200
_STOP_SECONDS = 10.0
_PORTS_FOLDER = "forwarded ports"
"""A forward ends with its workspace, so those of a lease have one of their own."""
_RUNNER = pb.RunRequest(name="crossrig-runner")


def _who(claimed: str, call: Call) -> str:
    """The proven name, if there is one, and then what the caller says of itself."""
    claimed = claimed[:_TEXT_CHARACTERS] or call.peer
    return f"{call.user.name} [{claimed}]" if call.user.name else claimed


def _describe_facts(facts: Facts | None) -> pb.Description:
    if facts is None:
        return pb.Description(unprobed=True)
    return pb.Description(
        target=facts.target.name,
        also_runs=[target.name for target in facts.also_runs],
        emulated=facts.emulated,
        system=facts.system,
        memory_bytes=facts.memory_bytes,
        cpu=facts.cpu,
        features=facts.features,
        vector_bits=facts.vector_bits,
        qemu_cpu=facts.qemu_cpu,
    )


class Server(Protocol):
    """What an adapter's `start` returns."""

    @property
    def port(self) -> int: ...

    def stop(self) -> None: ...


class Service:
    """Adapters must have `gate` admit each call, and close a handler's generator when it ends."""

    def __init__(
        self,
        transport: Transport,
        state_dir: Path,
        gate: Gate,
        *,
        name: str,
        console: Console,
        stack: str,
        settings: AgentSettings,
        journal: Journal,
        waits_for_device: bool,
    ) -> None:
        """If it `waits_for_device`, one that is down now is quarantined, and is no error."""
        self._transport = transport
        self.gate = gate
        self._console = console
        self._settings = settings
        self._drain_note = state_dir / "drained"
        self.journal = journal
        self._controls: dict[tuple[AgentLease, str], Controls] = {}
        if isinstance(transport, HasConsole) and not console.exists:
            console.attach(transport.write_console)
            transport.attach_console(console.append)
        self.on_state_change: Callable[[], object] = lambda: None
        """Called after a drain or a quarantine begins or ends. It must not block."""
        numbers = serials(state_dir / "serials")
        ledger = Ledger(
            settings.slots, settings.heartbeat_timeout, numbers, settings.has_lease_hooks
        )
        self._leases = Leases(ledger, journal, lambda: self.on_state_change())
        facts = None
        try:
            facts = transport.probe()
        except (DeviceDown, DeviceLost) as error:
            if not waits_for_device:
                raise
            self._leases.set_quarantined(f"it was down when its agent started: {error}")
        if isinstance(transport, Lockable):
            take_turns(transport, self._leases)
        self.store = Store(state_dir / "store", settings.store_quota, self._leases.pinned, journal)
        commands = Commands(name, state_dir, settings, journal)
        self._health = Health(transport, facts, self._leases, console, commands, settings, journal)
        self._identity = pb.Description(
            agent_machine=platform.machine(),
            agent_stack=stack,
            agent_id=secrets.token_hex(8),
            has_console=console.exists,
            version=VERSION,
        )
        gate.watch(self._leases.end_disallowed)
        if self._drain_note.exists():
            self._leases.set_drained(self._drain_note.read_text(errors="replace"))
        self._health.start()

    @property
    def facts(self) -> Facts:
        if self._health.facts is None:
            raise DeviceUnavailable("the device has not answered since its agent started")
        return self._health.facts

    @property
    def _max_memory(self) -> int:
        return self._settings.max_memory or self.facts.memory_bytes * 3 // 4

    def methods(self) -> dict[Method, Handler]:
        """All that an adapter serves, health and reflection included."""
        own = {method: getattr(self, method.python_name) for method in methods_of(pb)}
        return own | StandardServices(self._leases).handlers()

    def close(self) -> None:
        hooks = 2 * self._settings.command_timeout if self._settings.has_lease_hooks else 0
        self._leases.close(_STOP_SECONDS + hooks)

    def description(self, user: User | None = None) -> pb.Description:
        description = pb.Description()
        # The state is read first: a device is probed before it leaves its first quarantine.
        self._leases.describe(description)
        description.MergeFrom(self._identity)
        description.MergeFrom(_describe_facts(self._health.facts))
        problems = self.gate.problem, self._console.problem, self._health.problem
        description.warnings.extend(filter(None, problems))
        if user:
            description.user, description.role = user.name, str(user.role)
        return description

    def describe(self, request: pb.DescribeRequest, call: Call) -> pb.Description:
        return self.description(call.user)

    def read_events(self, request: pb.EventsRequest, call: Call) -> Iterator[pb.EventBatch]:
        after = request.after if request.agent_id == self._identity.agent_id else 0
        for events, dropped in self.journal.events.read(after, request.follow, call):
            yield pb.EventBatch(events=events, dropped=dropped, device=self.description(call.user))

    def read_console(self, request: pb.ConsoleRequest, call: Call) -> Iterator[pb.ConsoleChunk]:
        for offset, data in self._console.read(request.offset, request.follow, call):
            yield pb.ConsoleChunk(offset=offset, data=data)

    def tail_console(self, request: pb.TailRequest, call: Call) -> pb.ConsoleLines:
        serial = request.lease if request.agent_id == self._identity.agent_id else 0
        quarantined = self._leases.quarantined is not None
        return pb.ConsoleLines(lines=self._console.tail(serial, quarantined))

    def write_console(self, request: pb.ConsoleInput, call: Call) -> pb.Empty:
        lease = self._leases.held(request.lease, call.user)
        self._console.write(request.data, lease.require_held)
        return pb.Empty()

    def acquire(self, request: pb.AcquireRequest, call: Call) -> Iterator[pb.LeaseEvent]:
        holder = _who(request.holder, call)
        if request.maintenance:
            require(call.user, Role.OPERATE, "maintenance")
        if request.within:
            lease = self._leases.held(request.within, call.user)
        else:
            lease = self._leases.join(holder, request, call)
            call.on_cancel(lambda: self._leases.end(lease, "its holder's connection closed"))
            self._leases.await_answer()
        kinds = {
            Stage.WAITING: pb.LeaseEvent.WAITING,
            Stage.PREPARING: pb.LeaseEvent.WAITING,
            Stage.HELD: pb.LeaseEvent.GRANTED,
        }
        for stage, ahead in self._leases.watch(lease, call):
            if stage is Stage.HELD and not request.within:
                self._console.mark_lease(lease.claim.serial)
            yield pb.LeaseEvent(
                kind=kinds.get(stage, pb.LeaseEvent.ENDED),
                lease=lease.secret,
                serial=lease.claim.serial,
                heartbeat_timeout=self._leases.heartbeat_timeout,
                ahead=ahead,
                device=self.description(call.user),
                reason=lease.claim.reason,
                shared=bool(request.within),
                preparing=stage is Stage.PREPARING,
            )

    def heartbeat(self, request: pb.LeaseRef, call: Call) -> pb.Empty:
        self._leases.heartbeat(request.lease, call.user)
        return pb.Empty()

    def release(self, request: pb.LeaseRef, call: Call) -> pb.Empty:
        self._leases.release(request.lease, call.user)
        return pb.Empty()

    def operate(self, request: pb.OperateRequest, call: Call) -> pb.Description:
        why = f"by {_who(request.operator, call)}" + (
            f": {request.reason[:_TEXT_CHARACTERS]}" if request.reason else ""
        )
        if request.action == pb.OperateRequest.REVOKE:
            self._leases.revoke(request.serial, f"revoked {why}")
        elif request.action == pb.OperateRequest.DRAIN:
            self._leases.set_drained(f"drained {why}")
            self._drain_note.write_text(f"drained {why}")
        elif request.action == pb.OperateRequest.RESTORE:
            self._drain_note.unlink(missing_ok=True)
            with self._leases.claims_changed:  # In one step, or a recovery could begin between.
                self._leases.set_drained(None)
                self._health.restore()
        elif request.action == pb.OperateRequest.RECOVER:
            self._health.request_recovery(f"{ASKED_FOR} {why}")
        else:
            raise InputError(f"there is no action {request.action}")
        action = pb.OperateRequest.Action.Name(request.action).lower()
        self.journal.record("operated", action=action, why=why, peer=call.peer, user=call.user.name)
        return self.description(call.user)

    def stat(self, request: pb.StatRequest, call: Call) -> pb.StatReply:
        self._leases.held(request.lease, call.user).pins.add(check_digest(request.digest))
        stored, received = self.store.stat(request.digest)
        return pb.StatReply(stored=stored, received=received)

    def put(self, requests: Iterator[pb.PutRequest], call: Call) -> pb.Empty:
        first = next(requests, pb.PutRequest())
        lease = self._leases.held(first.lease, call.user)
        lease.pins.add(check_digest(first.digest))
        chunks = (request.data for request in itertools.chain([first], requests))
        with lease.activity(call.cancel):
            self.store.put(first.digest, first.size, first.offset, chunks)
        self._record(
            "file_stored", lease, digest=first.digest, size=first.size, resumed_at=first.offset
        )
        return pb.Empty()

    def run(self, request: pb.RunRequest, call: Call) -> Iterator[pb.RunEvent]:
        lease = self._leases.held(request.lease, call.user)
        programs.check_request(request)
        executable = self._stored(lease, request.executable) if request.executable else None
        if executable:
            programs.check_cpu(executable, request.name, self.facts)
        inputs = {name: self._stored(lease, digest) for name, digest in request.inputs.items()}
        stdin = self._stored(lease, request.stdin) if request.stdin else None
        args = [os.fsdecode(arg[:_TEXT_CHARACTERS]) for arg in request.args[:50]]
        self._record("run_started", lease, digest=request.executable, name=request.name, args=args)
        budget = programs.OutputBudget(self._settings.max_output)
        with self._job(lease, call, request.folder) as job, contextlib.ExitStack() as undo:
            process = job.start(lambda space: programs.start(space, request, executable, inputs))
            pump = Pump(process, self._max_memory)
            pump.allow(self._seconds(request.timeout))
            source = None
            if request.process:
                self._controls[lease, request.process] = controls = Controls(process)
                undo.callback(controls.close_stdin)
                undo.callback(self._controls.pop, (lease, request.process), None)
                yield pb.RunEvent(started=True)
            elif stdin:
                source = undo.enter_context(stdin.open("rb"))
            yield from programs.stream_output(process, pump, source, budget)
            lease.require_held()  # A kill at the lease's end is not the program's exit.
            ending = pump.ending()
            process.kill()
            yield from programs.stream_files(job, request, budget, request.name)
        if budget.exceeded:
            ending.limit = budget.name
        self._ended("run_ended", lease, ending, request.timeout)
        yield pb.RunEvent(ending=ending)

    def control(self, request: pb.ControlRequest, call: Call) -> pb.ControlReply:
        lease = self._leases.held(request.lease, call.user)
        if not (controls := self._controls.get((lease, request.process))):
            return pb.ControlReply(running=False)
        if request.stdin:
            controls.write(request.stdin, call)
        if request.close_stdin:
            controls.close_stdin()
        if request.signal:
            controls.send_signal(request.signal)
        return pb.ControlReply(running=True)

    def files(self, request: pb.FilesRequest, call: Call) -> Iterator[pb.RunEvent]:
        lease = self._leases.held(request.lease, call.user)
        if not request.folder:
            raise InputError("the request names no folder")
        programs.check_files(request)
        inputs = {name: self._stored(lease, digest) for name, digest in request.inputs.items()}
        budget = programs.OutputBudget(self._settings.max_output)
        with self._job(lease, call, request.folder) as job:
            if request.discard:
                lease.folders.discard(request.folder)
                return
            with job.workspace() as workspace:
                programs.add_inputs(workspace, inputs, request.modes)
            yield from programs.stream_files(job, request, budget)
        if budget.exceeded:
            raise Exhausted(f"the files are over the agent's {budget.name}")

    def connect(self, requests: Iterator[pb.Tunneled], call: Call) -> Iterator[pb.Tunneled]:
        first = next(requests, pb.Tunneled())
        lease = self._leases.held(first.lease, call.user)
        if not 0 < first.port < 65536:
            raise InputError(f"there is no port {first.port}")
        with lease.activity(call.cancel):
            port = lease.folders.get(_PORTS_FOLDER, self._transport).forward(first.port)
            if first.only_prepare:
                self._record("port_forwarded", lease, port=first.port)
            else:
                yield from tunnel(port, itertools.chain([first], requests), call)

    def host(
        self, requests: Iterator[pb.HostRequest], call: Call
    ) -> Iterator[bytes | pb.HostEvent]:
        first = next(requests, pb.HostRequest())
        lease = self._leases.held(first.lease, call.user)
        artifact = self._stored(lease, first.artifact)
        programs.check_cpu(artifact, "the artifact", self.facts)
        self._record("runner_started", lease, digest=artifact.name)
        with self._job(lease, call) as job:
            process = job.start(lambda space: programs.start(space, _RUNNER, artifact, {}))
            relay = FrameRelay(Pump(process, self._max_memory))
            for request in itertools.chain([first], requests):
                lease.require_held()
                for digest in request.files:
                    with job.workspace() as workspace:
                        workspace.add(digest, self._stored(lease, digest))
                self.journal.count("calls", request.replies if request is not first else 0)
                for event in relay.exchange(request, self._seconds(request.timeout)):
                    if isinstance(event, pb.HostEvent):
                        lease.require_held()
                        self._ended("runner_died", lease, event.ending, request.timeout)
                        yield event
                        return
                    yield event
                self._health.worked()

    def _seconds(self, asked: float) -> float:
        return asked if 0 < asked < self._settings.max_seconds else self._settings.max_seconds

    def _ended(self, event: str, lease: AgentLease, ending: pb.Ending, asked: float) -> None:
        if ending.timed_out and self._seconds(asked) != asked:
            ending.limit = f"time limit of {self._settings.max_seconds:g} s (--max-seconds)"
        self._health.worked()
        fields = {key: getattr(ending, key) for key in ("status", "signal", "timed_out", "limit")}
        self._record(event, lease, **fields)

    def _stored(self, lease: AgentLease, digest: str) -> Path:
        lease.pins.add(check_digest(digest))
        return self.store.path(digest)

    def _record(self, event: str, lease: AgentLease, **fields: object) -> None:
        claim = lease.claim
        self.journal.record(
            event, lease=claim.serial, holder=claim.holder, user=claim.user, **fields
        )

    @contextlib.contextmanager
    def _job(self, lease: AgentLease, call: Call, folder: str = "") -> Iterator[AgentJob]:
        """A job that ends with the call, and with the lease. A named `folder` outlasts it."""
        lasting = functools.partial(lease.folders.get, folder, self._transport)
        job = AgentJob(
            lasting if folder else self._transport.workspace,
            lease.clean_up_errors.append,
            removes_workspace=not folder,
        )

        def interrupt() -> None:
            call.cancel()
            job.clear()

        with lease.activity(interrupt), contextlib.closing(job):
            call.on_cancel(threading.Thread(target=job.clear).start)
            try:
                yield job
            except (DeviceLost, DeviceUnavailable, OSError) as error:
                if lease.claim.stage is Stage.HELD and not job.cleared:
                    self._health.failed(error)
                raise
