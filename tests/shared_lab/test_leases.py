"""Most of these are rows of the table of lab faults in docs/guides/shared-lab.md."""

import json
import os
import signal
import sys

import grpc
import pytest

import crossrig
from crossrig_rpc.client import Endpoint
from crossrig_rpc.client.connection import Connection
from crossrig_rpc.v1 import agent_pb2 as pb
from tests.agents import TOKEN
from tests.calls.fixtures import program, subject
from tests.support import is_running, wait_until


@pytest.fixture
def agent(start_agent):
    return start_agent()


@pytest.fixture
def one(open_lab, agent):
    return open_lab(board=agent.entry())


def test_waiters_go_by_priority_and_then_by_arrival(one, agent, threads):
    order = []

    def use(name, priority):
        with one.lease(priority=priority):
            order.append(name)

    with one.lease():
        waiters = []
        for name, priority in [("a", 0), ("b", 0), ("urgent", 9), ("c", 0)]:
            waiters.append(threads.submit(use, name, priority))
            wait_until(lambda: agent.describe().waiting == len(waiters))
    for waiter in waiters:
        waiter.result()
    assert order == ["urgent", "a", "b", "c"]


def test_a_wait_has_a_deadline_and_says_who_holds_the_device(one, agent, monkeypatch, capfd):
    monkeypatch.setenv("CROSSRIG_HOLDER", "nightly job 17")
    monkeypatch.setattr("crossrig_rpc.client.acquire.NOTICE_SECONDS", 0)
    with one.lease():
        for timeout in (0, 2):
            with pytest.raises(crossrig.DeviceUnavailable, match="board is held by nightly job 17"):
                one.lease(timeout=timeout)
        assert "waiting: board is held by nightly job 17" in capfd.readouterr().err
        wait_until(lambda: agent.describe().waiting == 0)
    one.lease(timeout=0).release()


def test_slots_admit_that_many_holders(open_lab, start_agent):
    lab = open_lab(board=start_agent("--slots", 2).entry())
    with lab.lease(), lab.lease(), pytest.raises(crossrig.DeviceUnavailable):
        lab.lease(timeout=0)


def test_a_killed_job_leaves_nothing_locked_or_running(open_lab, start_agent, start_holder):
    lab = open_lab(board=start_agent("--heartbeat-timeout", 9999).entry())
    holder, pid = start_holder()
    holder.kill()
    with lab.lease(timeout=60):
        assert not is_running(pid), "the next holder got in before the clean-up"


@pytest.mark.slow
@pytest.mark.parametrize("what", ["hang", "spew"])
def test_a_frozen_holder_loses_its_lease_and_can_do_nothing(
    open_lab, start_agent, start_holder, what
):
    agent = start_agent("--heartbeat-timeout", 3)
    lab = open_lab(board=agent.entry())
    holder, pid = start_holder(what)
    holder.send_signal(signal.SIGSTOP)
    with lab.lease(timeout=30):
        assert not is_running(pid)
        holder.send_signal(signal.SIGCONT)
        assert holder.stdout.read().count("lost: board") == 2
    assert "no heartbeat" in agent.events("lease_ended")[0]["reason"]
    assert len(agent.events("file_stored")) == 1  # The program.


def test_an_ended_or_queued_lease_opens_nothing(one, agent):
    connection = Connection("test", Endpoint(agent.address, TOKEN))
    ended = next(stream := connection.invoke("Acquire", pb.AcquireRequest())).lease
    stream.cancel()
    with one.lease() as device:
        digest = device.put(program())
        queued = next(stream := connection.invoke("Acquire", pb.AcquireRequest())).lease
        for secret in (ended, queued, ""):
            for method, request in {
                "Stat": pb.StatRequest(lease=secret, digest=digest),
                "Put": iter([pb.PutRequest(lease=secret, digest=digest)]),
                "Run": pb.RunRequest(lease=secret, executable=digest, name="p"),
                "Host": iter([pb.HostRequest(lease=secret, artifact=digest)]),
            }.items():
                with pytest.raises(grpc.RpcError) as caught:
                    list(connection.invoke(method, request))
                assert caught.value.code() == grpc.StatusCode.ABORTED
    connection.close()


@pytest.mark.slow
def test_revoking_closes_the_stream_and_kills_the_processes(one, open_lab, start_holder, cli):
    holder, pid = start_holder()
    done = cli("devices", "revoke", "--lab", open_lab.path, "board", "--reason", "rewiring")
    assert done.returncode == 0
    assert holder.stdout.read().count("rewiring") == 2
    with one.lease():
        assert not is_running(pid)


def test_the_next_holder_finds_no_trace_of_the_last(one, agent, threads):
    def leftovers():
        with one.lease():
            return list((agent.state / "work").iterdir())

    with one.lease() as device:
        libraries = [device.load(subject()) for _ in range(3)]
        assert len(list((agent.state / "work").iterdir())) == len(libraries)
        following = threads.submit(leftovers)
        wait_until(lambda: agent.describe().waiting)
    assert following.result() == []


@pytest.mark.slow
def test_a_drain_lets_the_holder_finish_and_survives_a_restart(one, agent, open_lab, cli):
    def devices(*args):
        done = cli("devices", *args, "--json", "--lab", open_lab.path)
        return json.loads(done.stdout)["devices"][0]

    with one.lease() as device:
        row = devices("drain", "board", "--reason", "new fan")
        assert (row["state"], len(row["holders"])) == ("draining", 1)
        assert device.run(program()).returncode == 0
    agent.kill()
    agent.start()
    with pytest.raises(crossrig.DeviceUnavailable, match=r"drained by .*new fan"):
        one.lease(timeout=2)
    assert devices("restore", "board")["state"] == "free"
    one.lease(timeout=0).release()


@pytest.mark.slow
def test_a_pause_shorter_than_the_timeout_costs_nothing(open_lab, start_agent, threads):
    agent = start_agent("--heartbeat-timeout", 10)
    with open_lab(board=agent.entry()).lease() as device:
        lib = device.load(subject())
        agent.process.send_signal(signal.SIGSTOP)
        # Its threads run on for a moment after the signal is sent.
        os.waitid(os.P_PID, agent.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        call = threads.submit(lib.call, "tick")
        with pytest.raises(TimeoutError):
            call.result(3)  # Longer than the time between two heartbeats.
        agent.process.send_signal(signal.SIGCONT)
        assert (call.result(), lib.call("tick")) == (1, 2)


@pytest.mark.slow
def test_a_waiter_reconnects_to_a_restarted_agent(one, agent, threads, monkeypatch):
    monkeypatch.setattr("crossrig_rpc.client.acquire.GRACE_SECONDS", 120)
    held = one.lease()
    waiter = threads.submit(one.lease)
    wait_until(lambda: agent.describe().waiting)
    agent.kill()
    agent.start()
    with waiter.result(), pytest.raises(crossrig.DeviceLost):
        held.put(b"")


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_timeout_crash_and_lost_device_are_three_errors(open_lab, start_agent, blow):
    agent = start_agent("--heartbeat-timeout", 4)
    with open_lab(board=agent.entry()).lease() as device:
        lib = device.load(subject())
        with pytest.raises(crossrig.Timeout):
            lib.options(timeout=0.2).call("act", "hang", 0)
        with pytest.raises(crossrig.Crashed):
            lib.call("act", "abort", 0)
        pids = []

        def strike(_, printed):
            pids.append(int(printed))
            agent.process.send_signal(blow)

        with pytest.raises(crossrig.DeviceLost, match="board"):
            device.run(program(), ["hang"], on_output=strike)
        with pytest.raises(crossrig.DeviceLost):
            list(lib.options(errors="return").map("tick", [()]))
    agent.kill()
    wait_until(lambda: not is_running(pids[0]))


@pytest.mark.slow
def test_a_pool_gives_whichever_device_is_free(open_lab, start_agent, threads):
    a, b, down = start_agent(), start_agent(), start_agent()
    down.kill()
    lab = open_lab(a=a.entry(pool="p"), b=b.entry(pool="p"), down=down.entry(pool="p"))
    with lab.lease("p") as first, lab.lease("p") as second:
        assert {first.name, second.name} == {"a", "b"}
        third = threads.submit(lab.lease, "p")
        wait_until(lambda: a.describe().waiting and b.describe().waiting)
        second.release()
        with third.result() as device:
            assert device.name == second.name
            wait_until(lambda: not a.describe().waiting and not b.describe().waiting)


@pytest.mark.slow
def test_several_devices_at_once_never_deadlock(open_lab, start_agent, threads):
    a, b, c = start_agent(), start_agent(), start_agent()
    lab = open_lab(a=a.entry(tags=["t"]), b=b.entry(tags=["t"]), c=c.entry())
    # Another team's lab file calls the same devices by other names.
    other = open_lab(z=a.entry(), y=b.entry(), x=c.entry())

    def work(lab, selectors):
        for _ in range(15):
            with lab.lease_many(selectors, timeout=120) as devices:
                names = [device.name for device in devices]
        return names

    wishes = [(lab, ["a", "b"]), (lab, ["b", "a"]), (other, ["x", "y", "z"]), (lab, ["t", "a"])]
    jobs = [threads.submit(work, *wish) for wish in wishes]
    assert [job.result() for job in jobs] == [["a", "b"], ["b", "a"], ["x", "y", "z"], ["b", "a"]]
    with pytest.raises(crossrig.DeviceUnavailable, match="3 different"), lab.lease_many(["t"] * 3):
        pass


@pytest.mark.slow
def test_an_engineer_holds_a_device_and_uses_it(one, agent, open_lab, cli):
    inner = f"{sys.executable} -m crossrig run --queue-timeout 0 --device board {program()}"
    script = f"{inner} args mine; CROSSRIG_HELD= {inner} args other; {inner} exit 5"
    done = cli("hold", "board", "--lab", open_lab.path, "--", "sh", "-c", script)
    assert done.returncode == 5
    assert done.stdout.endswith("[mine]")
    assert "board is held by" in done.stderr
    assert len(agent.events("lease_granted")) == 1
    one.lease(timeout=0).release()
