"""An agent run from the bundle, and a client that is free to break the rules."""

import contextlib
import hashlib
import subprocess
import sys

import grpc
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

from crossrig_devices.guard import Guard
from crossrig_rpc import CHUNK_BYTES
from crossrig_rpc.agent.arguments import READY
from crossrig_rpc.deploy.bundle import bundle
from crossrig_rpc.methods import methods_of
from crossrig_rpc.v1 import agent_pb2 as pb

STACKS = ["grpcio", "grpclib"]
METHODS = {m.name: m for stubs in (pb, health_pb2, reflection_pb2) for m in methods_of(stubs)}
METHODS.pop("List", None)  # Health's newest method, which the agent does not have.
DEADLINE = 120


def command_for(stack):
    """Without `site`, this Python has nothing installed, so the bundle finds no grpcio."""
    return [sys.executable, "-I", *(["-S"] if stack == "grpclib" else []), str(bundle())]


class Agent:
    def __init__(self, command, folder, *flags):
        self.state, self.log, self.token_file = folder / "state", folder / "log", folder / "token"
        own = ["--listen=127.0.0.1:0", "--token-file", self.token_file, "--state-dir", self.state]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, *own, *flags],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        self._guard = Guard.of_group(self.process.pid)

    def __enter__(self):
        line = self.process.stdout.readline()
        assert line.startswith(READY), self.log.read_text()
        self.address = line.removeprefix(READY).strip()
        self.token = self.token_file.read_text().strip()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.communicate(timeout=DEADLINE)
            self._guard.disarm()
        finally:
            self._guard.fire()

    def stored(self):
        return [p for p in (self.state / "store").rglob("*") if p.is_file() and p.name != "FORMAT"]


class Client(contextlib.AbstractContextManager):
    def __init__(self, agent, token=..., credentials=None):
        token = agent.token if token is ... else token
        self.metadata = [] if token is None else [("authorization", f"Bearer {token}")]
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        if credentials:
            self.channel = grpc.secure_channel(agent.address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(agent.address, options)

    def __exit__(self, *_):
        self.channel.close()

    def begin(self, name, *requests, stream=None):
        """A reply, or a stream of them. A request may be bytes."""
        method = METHODS[name]
        stub = getattr(self.channel, method.kind)(
            method.path,
            lambda request: request if isinstance(request, bytes) else request.SerializeToString(),
            method.reply.FromString,
        )
        request = (stream or iter(requests)) if method.streams_requests else requests[0]
        return stub(request, DEADLINE, self.metadata)

    def call(self, name, *requests):
        answer = self.begin(name, *requests)
        return list(answer) if METHODS[name].streams_replies else answer

    def status(self, name, *requests):
        try:
            self.call(name, *requests)
        except grpc.RpcError as error:
            return error.code().name
        return "OK"

    @contextlib.contextmanager
    def lease(self):
        events = self.begin("Acquire", pb.AcquireRequest(holder="test"))
        secret = next(event.lease for event in events if event.kind == event.GRANTED)
        try:
            yield secret
        finally:
            self.status("Release", pb.LeaseRef(lease=secret))
            events.cancel()

    def put(self, lease, content):
        self.call("Put", *upload(lease, content))
        return digest_of(content)


def digest_of(content):
    return hashlib.sha256(content).hexdigest()


def upload(lease, content, digest=None):
    yield pb.PutRequest(lease=lease, digest=digest or digest_of(content), size=len(content))
    for start in range(0, len(content), CHUNK_BYTES):
        yield pb.PutRequest(data=content[start : start + CHUNK_BYTES])
