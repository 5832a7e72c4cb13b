"""Every RPC with each role and with none, on both stacks; and changes of the access file."""

import contextlib
import json
import socket

import grpc
import pytest
from cryptography import x509

from crossrig.lab.certificates import Authority
from crossrig_rpc.v1 import agent_pb2 as pb
from tests.access.users import write_access
from tests.protocol.agents import METHODS, STACKS, Agent, Client, command_for, upload
from tests.protocol.test_tls import credentials, serving
from tests.support import wait_until

ROLES = {"viewer": "view", "user": "use", "operator": "operate"}
VIEW = {"Describe", "ReadEvents", "ReadConsole", "TailConsole"}
VIEW |= {"Check", "Watch", "ServerReflectionInfo"}
USE = {"Acquire", "Heartbeat", "Release", "Stat", "Put", "Run", "Host", "WriteConsole"}
USE |= {"Control", "Files", "Connect"}
OPERATE = {"Operate"}
ALLOWED = {"viewer": VIEW, "user": VIEW | USE, "operator": VIEW | USE | OPERATE}
EVERYTHING = ALLOWED["operator"]


@pytest.fixture(scope="module", params=STACKS)
def stack(request):
    return request.param


@pytest.fixture(scope="module")
def agent(stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    access = write_access(folder / "access.toml", **ROLES)
    with socket.create_server(("127.0.0.1", 0)) as console:
        flags = "--access", access, f"--console=socket://127.0.0.1:{console.getsockname()[1]}"
        with Agent(command_for(stack), folder, *flags, "--heartbeat-timeout=600") as agent:
            agent.access = access
            yield agent
    assert "Traceback" not in agent.log.read_text()


def logged(agent, event):
    lines = [line for line in agent.log.read_text().splitlines(True) if line.endswith("}\n")]
    return [record for record in map(json.loads, lines) if record["event"] == event]


def change(agent, **roles):
    before = len(logged(agent, "access_reloaded"))
    write_access(agent.access, **ROLES, **roles)
    wait_until(lambda: len(logged(agent, "access_reloaded")) > before)


def first_status(client, name, requests):
    """Some streams never end, so it stops at the first reply to those."""
    if name not in ("Acquire", "Watch"):
        return client.status(name, *requests)
    stream = client.begin(name, *requests)
    try:
        next(stream)
    except grpc.RpcError as error:
        return error.code().name
    stream.cancel()
    return "OK"


def test_the_table_here_has_every_rpc():
    assert METHODS.keys() == EVERYTHING


@pytest.mark.parametrize("who", [None, "stranger", *ROLES, "the agent's token"])
def test_every_rpc_with_each_role(agent, who, tmp_path):
    token = agent.token if who == "the agent's token" else who
    allowed = EVERYTHING if token == agent.token else ALLOWED.get(who, set())
    refusal = "PERMISSION_DENIED" if who in ROLES else "UNAUTHENTICATED"
    with (
        Client(agent, token) as client,
        Client(agent, token if allowed >= USE else "user") as holder,
        holder.lease() as lease,
    ):
        script = holder.put(lease, f"#!/bin/sh\ntouch {tmp_path}/ran\n".encode())
        stored = len(agent.stored())
        requests = {
            "Heartbeat": [pb.LeaseRef(lease=lease)],
            "Stat": [pb.StatRequest(lease=lease, digest=script)],
            "Put": list(upload(lease, str(tmp_path).encode())),
            "Run": [pb.RunRequest(lease=lease, executable=script, name="script")],
            "Host": [pb.HostRequest(lease=lease, artifact=script, replies=1)],
            "Control": [pb.ControlRequest(lease=lease)],
            "Files": [
                pb.FilesRequest(lease=lease, folder="f", inputs={"a": script}, outputs=["a"])
            ],
            "Connect": [pb.Tunneled(lease=lease, port=1, only_prepare=True)],
            "WriteConsole": [pb.ConsoleInput(lease=lease, data=b"\n")],
            "Operate": [pb.OperateRequest(action=pb.OperateRequest.DRAIN)],
            "Release": [pb.LeaseRef(lease=lease)],
        }
        found = {
            name: first_status(client, name, requests.get(name, [METHODS[name].request()]))
            for name in sorted(METHODS, key=lambda name: name == "Release")
        }
        assert found == {name: "OK" if name in allowed else refusal for name in METHODS}
        after = holder.call("Describe", pb.DescribeRequest())
    with Client(agent) as owner:
        owner.call("Operate", pb.OperateRequest(action=pb.OperateRequest.RESTORE))
    used = allowed >= USE
    assert ((tmp_path / "ran").exists(), len(agent.stored()) - stored) == (used, used)
    assert (after.state == after.DRAINING) == (allowed >= OPERATE)
    assert used or len(after.holders) == 1


@pytest.mark.parametrize("who", ROLES)
def test_every_action_and_maintenance_need_an_operator(agent, who):
    with Client(agent, who) as client, Client(agent) as owner:
        owner.call("Operate", pb.OperateRequest(action="DRAIN"))
        found = {first_status(client, "Acquire", [pb.AcquireRequest(maintenance=True)])}
        for action in pb.OperateRequest.Action.values()[1:]:
            found.add(client.status("Operate", pb.OperateRequest(action=action)))
        owner.call("Operate", pb.OperateRequest(action="RESTORE"))
    assert found == {"OK" if who == "operator" else "PERMISSION_DENIED"}


def test_a_lease_carries_the_proven_name_and_opens_to_nobody_else(agent):
    with Client(agent, "user") as user, Client(agent, "operator") as other, user.lease() as lease:
        seen = other.call("Describe", pb.DescribeRequest())
        assert (seen.user, seen.role) == ("operator", "operate")
        assert [(claim.user, claim.holder) for claim in seen.holders] == [("user", "user [test]")]
        assert other.status("Put", *upload(lease, b"x")) == "PERMISSION_DENIED"
        assert other.status("Release", pb.LeaseRef(lease=lease)) == "PERMISSION_DENIED"
        assert other.status("Acquire", pb.AcquireRequest(within=lease)) == "PERMISSION_DENIED"
        other.call("Operate", pb.OperateRequest(action=pb.OperateRequest.REVOKE, operator="bob"))
    ended = logged(agent, "lease_ended")[-1]
    assert (ended["user"], ended["reason"]) == ("user", "revoked by operator [bob]")


def test_events_can_be_followed_and_resumed(agent):
    with Client(agent, "viewer") as viewer, Client(agent, "user") as user:
        history = viewer.call("ReadEvents", pb.EventsRequest())
        last, identity = history[-1].events[-1].sequence, history[0].device.agent_id
        assert [e.sequence for batch in history for e in batch.events] == [*range(1, last + 1)]
        request = pb.EventsRequest(agent_id=identity, after=last, follow=True)
        stream = viewer.begin("ReadEvents", request)
        with user.lease() as lease:
            user.put(lease, b"not a viewer's business")
        events = (event for batch in stream for event in batch.events if event.user == "user")
        kinds = [next(events).kind for _ in range(4)]
        assert kinds == ["lease_requested", "lease_granted", "lease_ended", "lease_cleaned"]
        stream.cancel()
        restarted = viewer.call("ReadEvents", pb.EventsRequest(agent_id="another", after=last))
        assert restarted[0].events[0].sequence == 1


def test_removing_somebody_ends_all_that_they_have_and_nothing_else(agent):
    change(agent, leaver="use", demoted="use")
    with contextlib.ExitStack() as clients:
        names = "leaver", "demoted", "user"
        leaver, demoted, user = (clients.enter_context(Client(agent, name)) for name in names)
        held = leaver.begin("Acquire", pb.AcquireRequest())
        lease = next(event.lease for event in held if event.kind == event.GRANTED)
        script = leaver.put(lease, b"#!/bin/sh\necho up; sleep 1000\n")
        running = leaver.begin("Run", pb.RunRequest(lease=lease, executable=script, name="s"))
        watching = leaver.begin("ReadConsole", pb.ConsoleRequest(follow=True))
        waits = [each.begin("Acquire", pb.AcquireRequest()) for each in (demoted, user)]
        for stream in (running, watching, *waits):
            next(stream)
        change(agent, demoted="view")
        assert "no longer allows leaver" in list(held)[-1].reason
        assert {event.kind for event in waits[0]} - {pb.LeaseEvent.WAITING} == {pb.LeaseEvent.ENDED}
        for stream in (running, watching):
            with pytest.raises(grpc.RpcError) as raised:
                list(stream)
            assert raised.value.code().name in ("CANCELLED", "ABORTED")
        assert next(event for event in waits[1] if event.kind != event.WAITING).kind == 2
        assert leaver.status("Describe", pb.DescribeRequest()) == "UNAUTHENTICATED"
        assert [c.user for c in demoted.call("Describe", pb.DescribeRequest()).holders] == ["user"]


def test_a_broken_file_changes_nothing_and_is_shown(agent):
    with Client(agent, "user") as user, user.lease() as lease:

        def warnings():
            return user.call("Describe", pb.DescribeRequest()).warnings

        agent.access.write_text('version = 1\n[users.user]\nrole = "usr"')
        wait_until(warnings)
        assert "line 3" in warnings()[0]
        assert user.status("Heartbeat", pb.LeaseRef(lease=lease)) == "OK"
        change(agent)
        assert not warnings()


def test_a_certificate_proves_a_name(stack, tmp_path):
    ours = Authority(tmp_path / "ours")
    access = write_access(tmp_path / "access.toml", viewer="view")
    entry = '[users.ann]\nrole = "use"\ncertificate = "client-ann"\n'
    access.write_text(access.read_text() + entry)
    flags = "--access", access, *serving(ours, mutual=True)
    with Agent(command_for(stack), tmp_path, *flags) as agent:

        def client(token, name, authority=ours):
            return Client(agent, token, credentials(ours, authority.for_client(name)))

        for token, user in ((None, "ann"), ("viewer", "viewer")):
            with client(token, "ann") as known:
                assert known.call("Describe", pb.DescribeRequest()).user == user
        # As other authorities make them, and as the first release did.
        subject = x509.Name.from_rfc4514_string("CN=client-ann,OU=bob")
        named = ours._issue("with-a-common-name", subject, 1)
        with Client(agent, None, credentials(ours, named)) as known:
            assert known.call("Describe", pb.DescribeRequest()).user == "ann"
        for refused, status in (
            (client(None, "bob"), "UNAUTHENTICATED"),
            (client("wrong", "ann"), "UNAUTHENTICATED"),
            (client(None, "ann", Authority(tmp_path / "theirs")), "UNAVAILABLE"),
        ):
            with refused:
                assert refused.status("Describe", pb.DescribeRequest()) == status
