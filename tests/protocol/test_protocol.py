"""The wire contract, on both stacks."""

import os
import queue
import random
import subprocess
import threading
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

from crossrig_devices.probe import own_target
from crossrig_rpc.v1 import agent_pb2 as pb
from tests.protocol.agents import METHODS, STACKS, Agent, Client, command_for, digest_of, upload
from tests.support import wait_until
from tests.transports.support import marked, subject


@pytest.fixture(scope="module", params=STACKS)
def stack(request):
    return request.param


@pytest.fixture(scope="module")
def agent(stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    with Agent(command_for(stack), folder, "--heartbeat-timeout=600") as agent:
        yield agent
    assert agent.process.returncode == 0
    assert "Traceback" not in agent.log.read_text()


@pytest.fixture
def client(agent):
    with Client(agent) as client:
        yield client


@pytest.fixture
def lease(client):
    with client.lease() as secret:
        yield secret


@pytest.fixture
def program(client, lease):
    digest = client.put(lease, subject(own_target()).read_bytes())

    def request(*args, **fields):
        encoded = [os.fsencode(arg) for arg in args]
        return pb.RunRequest(
            **{"lease": lease, "executable": digest, "name": "subject", "args": encoded} | fields
        )

    return request


def describe(client):
    return client.call("Describe", pb.DescribeRequest())


def test_the_bundle_serves_through_grpcio_where_it_imports(client, stack):
    found = describe(client)
    assert (found.agent_stack, found.target) == (stack, own_target().name)


@pytest.mark.parametrize("token", [None, "", "wrong", "prefix", "longer"])
def test_without_the_token_nothing_is_stored_or_run(agent, client, lease, tmp_path, token):
    script = f"#!/bin/sh\ntouch {tmp_path}/ran\n".encode()
    digest = client.put(lease, script)
    requests = {
        "Put": list(upload(lease, b"not wanted")),
        "Run": [pb.RunRequest(lease=lease, executable=digest, name="script")],
        "Host": [pb.HostRequest(lease=lease, artifact=digest, replies=1)],
        "Release": [pb.LeaseRef(lease=lease)],
        "Operate": [pb.OperateRequest(action=pb.OperateRequest.REVOKE)],
    }
    before = agent.stored()
    token = {"prefix": agent.token[:-1], "longer": agent.token + "x"}.get(token, token)
    with Client(agent, token) as stranger:
        for name, method in METHODS.items():
            status = stranger.status(name, *requests.get(name, [method.request()]))
            assert status == "UNAUTHENTICATED", name
    assert agent.stored() == before
    assert not (tmp_path / "ran").exists()
    client.call("Run", *requests["Run"])
    assert (tmp_path / "ran").exists(), "with the token, the same request works"


def test_the_token_is_in_no_process_list_log_or_environment(agent, client, lease):
    digest = client.put(lease, b"#!/bin/sh\nenv\n")
    events = client.call("Run", pb.RunRequest(lease=lease, executable=digest, name="env"))
    seen = [b"".join(event.stdout for event in events), agent.log.read_bytes()]
    seen.append(Path(f"/proc/{agent.process.pid}/cmdline").read_bytes())
    for text in seen:
        assert text
        assert agent.token.encode() not in text
        assert lease.encode() not in text


def test_no_name_reaches_outside_the_agents_folder(agent, client, lease, program, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("private")
    stored = client.put(lease, b"planted")
    climb = "../" * 20 + str(tmp_path).lstrip("/")
    for name in (f"{climb}/secret", str(secret), f"a/../{climb}/new", "..", "a\0b"):
        for rpc, *requests in (
            ("Stat", pb.StatRequest(lease=lease, digest=name)),
            ("Put", *upload(lease, b"planted", name)),
            ("Run", program("exit", "0", executable=name)),
            ("Run", program("exit", "0", name=name)),
            ("Run", program("cat", stdin=name)),
            ("Run", program("exit", "0", inputs={name: stored})),
            ("Run", program("exit", "0", inputs={"input": name})),
            ("Run", program("exit", "0", outputs=[name])),
            ("Host", pb.HostRequest(lease=lease, artifact=name)),
            ("Host", pb.HostRequest(lease=lease, artifact=program().executable, files=[name])),
        ):
            assert client.status(rpc, *requests) == "INVALID_ARGUMENT", (rpc, requests)
    events = client.call("Run", program("traps", outputs=["outside", "door/version"]))
    assert [event.WhichOneof("event") for event in events] == ["ending"]
    assert (list(tmp_path.iterdir()), secret.read_text()) == ([secret], "private")


def test_a_large_file_goes_through_a_program_and_back(client, lease, program):
    data = random.Random(0).randbytes(9 << 20)
    digest = client.put(lease, data)
    assert client.call("Stat", pb.StatRequest(lease=lease, digest=digest)).stored
    events = client.call("Run", program("cat", stdin=digest))
    assert b"".join(event.stdout for event in events) == data
    assert events[-1].ending == pb.Ending()
    events = client.call("Run", program("save", "copy", stdin=digest, outputs=["copy"]))
    assert b"".join(event.file.data for event in events) == data


def test_errors_have_the_statuses_of_the_contract(client, lease, program):
    absent = digest_of(b"absent")
    assert client.status("Put", *upload(lease, b"other!", absent)) == "DATA_LOSS"
    assert client.status("Run", program(executable=absent)) == "NOT_FOUND"
    text = client.put(lease, b"not a program")
    assert client.status("Run", program(executable=text)) == "FAILED_PRECONDITION"
    assert client.status("Heartbeat", pb.LeaseRef(lease="guess")) == "ABORTED"
    assert client.status("Put") == "ABORTED"
    assert client.status("Stat", b"\xff\xff\xff") == "INTERNAL"
    assert client.status("Stat", pb.StatRequest(digest="x" * (5 << 20))) == "RESOURCE_EXHAUSTED"
    with pytest.raises(grpc.RpcError) as failure:
        client.call("Run", program(outputs=["/naïve 100%"]))
    assert "'/naïve 100%' is not a relative path" in failure.value.details()


def test_an_upload_that_is_cut_off_resumes(agent, client, lease):
    data = random.Random(1).randbytes(2 << 20)
    ask, cut = pb.StatRequest(lease=lease, digest=digest_of(data)), threading.Event()

    def first_half():
        yield from list(upload(lease, data))[:2]
        wait_until(lambda: any(p.stat().st_size == 1 << 20 for p in agent.stored()))
        cut.set()
        raise ConnectionError

    with pytest.raises(grpc.RpcError):
        client.begin("Put", stream=first_half())
    assert cut.is_set()
    offset = wait_until(lambda: client.call("Stat", ask).received == 1 << 20) << 20
    rest = pb.PutRequest(
        lease=lease, digest=ask.digest, size=len(data), offset=offset, data=data[offset:]
    )
    client.call("Put", rest)
    assert client.call("Stat", ask).stored


def test_a_timeout_or_a_cancelled_call_kills_the_program(client, program):
    mark = os.urandom(8).hex()
    assert client.call("Run", program("spawn", "hang", mark, timeout=0.3))[-1].ending.timed_out
    events = client.begin("Run", program("spawn", "hang", mark))
    assert next(events).stdout == b"ready\n"
    assert marked(mark)
    events.cancel()
    wait_until(lambda: not marked(mark))


def test_a_lease_ends_with_its_connection(agent, client):
    with Client(agent) as holder:
        events = holder.begin("Acquire", pb.AcquireRequest(holder="first"))
        next(event for event in events if event.kind == event.GRANTED)
        waiting = client.begin("Acquire", pb.AcquireRequest(holder="second"))
        assert next(waiting).kind == pb.LeaseEvent.WAITING
    next(event for event in waiting if event.kind == event.GRANTED)
    assert [claim.holder for claim in describe(client).holders] == ["second"]
    waiting.cancel()
    wait_until(lambda: not describe(client).holders)


def test_heartbeats_pass_many_waiters_on_the_same_connection(client, lease):
    waiters = [client.begin("Acquire", pb.AcquireRequest()) for _ in range(110)]
    wait_until(lambda: describe(client).waiting == len(waiters))
    assert client.status("Heartbeat", pb.LeaseRef(lease=lease)) == "OK"
    for waiter in waiters:
        waiter.cancel()
    wait_until(lambda: not describe(client).waiting)


def test_heartbeats_pass_calls_that_wait_for_a_busy_runner(client, lease):
    stuck = client.put(lease, b"#!/bin/sh\nexec sleep 600\n")
    sent = queue.SimpleQueue()

    def flood():
        yield pb.HostRequest(lease=lease, artifact=stuck, replies=1, timeout=600)
        for _ in range(16):
            yield pb.HostRequest(calls=bytes(1 << 20))
            sent.put(True)

    streams = [client.begin("Host", stream=flood()) for _ in range(5)]
    wait_until(lambda: sent.qsize() >= 5)
    assert client.status("Heartbeat", pb.LeaseRef(lease=lease)) == "OK"
    assert sent.qsize() < 5 * 16, "the agent should not buffer without limit"
    assert client.status("Release", pb.LeaseRef(lease=lease)) == "OK"
    for stream in streams:
        with pytest.raises(grpc.RpcError):
            list(stream)


def test_health_and_reflection_answer(client):
    health = client.call("Check", health_pb2.HealthCheckRequest(service="crossrig.v1.Agent"))
    assert health.status == health.SERVING
    watch = client.begin("Watch", health_pb2.HealthCheckRequest())
    assert next(watch).status == health.SERVING
    watch.cancel()
    ask = reflection_pb2.ServerReflectionRequest
    listing, file = client.call(
        "ServerReflectionInfo",
        ask(list_services=""),
        ask(file_containing_symbol="crossrig.v1.Agent.Run"),
    )
    assert "crossrig.v1.Agent" in [each.name for each in listing.list_services_response.service]
    assert file.file_descriptor_response.file_descriptor_proto == [pb.DESCRIPTOR.serialized_pb]


def test_a_port_that_is_in_use_is_refused(agent, stack, tmp_path):
    flags = ["--listen", agent.address, "--token-file", agent.token_file, "--state-dir", tmp_path]
    done = subprocess.run([*command_for(stack), *flags], capture_output=True, text=True)
    assert done.returncode == 2
    assert "the port is in use" in done.stderr
