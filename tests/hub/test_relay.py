"""Leasing and checking through a hub, and what happens when it or an agent dies."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import crossrig
from crossrig.lab.certificates import Authority
from crossrig_rpc.hub.splice import splice
from tests.hub.hubs import Visitor, a_run
from tests.shared_lab.network import Network
from tests.support import sampled, wait_until

CHECK = [sys.executable, "-m", "crossrig", "check", "-n1", "--json=result.json"]
GATE = Path(__file__).with_name("gate.c")
KERNELS = Path(__file__).parents[1] / "project/kernels.c"


def tls_flags(pair):
    return "--tls-cert", pair.certificate, "--tls-key", pair.key


def test_spliced_bytes_arrive_whole_both_ways_at_once():
    (left, inner), (outer, right) = socket.socketpair(), socket.socketpair()
    closed, data = threading.Event(), random.Random(0).randbytes(5_000_000)
    splice(inner, outer, closed.set)
    with left, right:
        for end, sent in ((left, data), (right, data[::-1])):
            threading.Thread(target=end.sendall, args=[sent], daemon=True).start()
        assert right.recv(len(data), socket.MSG_WAITALL) == data
        assert left.recv(len(data), socket.MSG_WAITALL) == data[::-1]
        left.close()
        assert right.recv(1) == b""
    assert closed.wait(60)


@pytest.mark.slow
@pytest.mark.parametrize("stack", sampled(["grpcio", "grpclib"], 0, always=["grpclib"]))
def test_an_agent_that_refuses_all_inbound_connections_passes_check(start_hub, tmp_path, stack):
    with contextlib.closing(Network()) as network:
        centre, phone, authority = network.hub, network.add_host(), Authority(tmp_path / "tls")
        phone.run(
            "nft 'add table inet nat;"
            " add chain inet nat in { type filter hook input priority 0; };"
            " add rule inet nat in iifname eth0 tcp flags & (syn | ack) == syn"
            " reject with tcp reset'"
        )
        ca, hubs = authority.files.certificate, authority.for_agent(centre.address)
        listen = f"{centre.address}:7358"
        hub = start_hub(*tls_flags(hubs), listen=listen, prefix=centre.enter, ca=ca)
        flags = *tls_flags(authority.for_agent("phone")), "--tls-client-ca", ca, "--stack", stack
        hub.add_agent("phone", *flags, listen="0.0.0.0:7357", prefix=phone.enter)

        knock = f"import socket; socket.create_connection(('{phone.address}', 7357), 30)"
        direct = subprocess.run([*centre.enter, sys.executable, "-c", knock], capture_output=True)
        assert b"ConnectionRefusedError" in direct.stderr

        client = authority.for_client("ci")
        lab = f"{hub.lab()}&tls_ca={ca}&tls_cert={client.certificate}&tls_key={client.key}"
        argv = [*centre.enter, *CHECK, "--lab", lab, "--suite=system-lib", "--send"]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert f"the run is at https://{listen}/runs/1" in done.stderr
        (device,) = json.loads((tmp_path / "result.json").read_text())["devices"]
        assert (device["name"], device["agent_stack"]) == ("phone", stack)
        assert device["suites"]["system-lib"]["passed"] > 0


def test_the_agent_alone_judges_tokens_and_a_client_judges_the_agents_name(shared_hub, tmp_path):
    (tmp_path / "wrong").write_text("olga")
    with (
        crossrig.Lab.open(f"{shared_hub.url('olga')}&token_file={tmp_path}/wrong") as lab,
        pytest.raises(crossrig.DeviceUnavailable, match="refused us: the token is wrong"),
    ):
        lab.lease("board")
    authority = Authority(tmp_path)
    agent = shared_hub.add_agent("impostor", *tls_flags(authority.for_agent("phone")))
    with (
        crossrig.Lab.open(f"{shared_hub.lab()}&tls_ca={authority.files.certificate}") as lab,
        pytest.raises(crossrig.DeviceUnavailable, match="certificate must be for impostor"),
    ):
        lab.lease("impostor")
    assert agent.events("lease_requested") == []
    agent.stop()
    shared_hub.client().retire("impostor")


@pytest.mark.slow
def test_a_hub_killed_under_a_lease_gives_no_second_holder_and_loses_no_history(start_hub, cli):
    hub = start_hub()
    agent = hub.add_agent("board", "--pool", "boards")
    with crossrig.Lab.open(hub.lab()) as lab, crossrig.Lab.open(hub.lab()) as rival:
        for _ in range(20):
            with lab.lease("boards") as device:
                device.put(os.urandom(100_000))
        number = hub.client().call("POST", "runs", a_run())
        held = lab.lease("board")
        with pytest.raises(crossrig.DeviceUnavailable, match="held by"):
            rival.lease("board", timeout=0)
        wait_until(lambda: not agent.describe().waiting)
        hub.kill()
        wait_until(lambda: not agent.describe().holders)
        hub.start()
        with rival.lease("board") as device:
            with pytest.raises(crossrig.DeviceLost):
                held.put(b"late")
            device.put(b"mine")
    wait_until(lambda: sum(bool(row["ended"]) for row in hub.history("board")["leases"]) == 22)
    history = hub.history("board")
    granted = [event["lease"] for event in agent.events("lease_granted")]
    assert [row["lease"] for row in reversed(history["leases"])] == granted
    assert history["leases"][1]["reason"] == "its holder's connection closed"
    assert history["outages"] == []  # The hub's own absence is not the device's.
    assert Visitor(hub, "vera").ask("GET", f"/runs/{number['id']}/report.html").text == "<p>hi"

    done = cli("devices", "history", "boards", "--lab", hub.lab(), "--limit=3")
    assert done.stdout.count("lease #") == 3, done.stdout + done.stderr
    assert "its holder's connection closed" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("returns", sampled([False, True], 0, always=[False]))
def test_a_hub_killed_in_mid_run_gives_no_false_pass(start_hub, tmp_path, returns):
    hub = start_hub()
    hub.add_agent("board")
    gate = tmp_path / "gate"
    argv = [*CHECK, "--lab", hub.lab(), "--subject", GATE, KERNELS]
    argv += [f"--cflags=-DGATE='\"{gate}\"' -Wl,--wrap=crossrig_output"]
    argv += ["--suite=broadcast", "--timeout=120", "--send"]
    with subprocess.Popen(argv, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as check:
        try:
            wait_until(lambda: gate.exists() or check.poll() is not None, 300)
            hub.kill()
            if returns:
                hub.start()
            said = check.communicate(timeout=300)[1]
        finally:
            check.kill()
    report = json.loads((tmp_path / "result.json").read_text())
    assert gate.exists(), said
    if not returns or check.returncode:  # On a busy machine the hub may be back too late.
        assert (check.returncode, report["verdict"]) == (3, "incomplete")
        assert ("the run was not sent" in said) == (not returns)
    else:
        assert subprocess.run(argv, cwd=tmp_path).returncode == check.returncode == 0
        undisturbed = json.loads((tmp_path / "result.json").read_text())
        assert report["devices"][0]["suites"] == undisturbed["devices"][0]["suites"]


@pytest.mark.slow
def test_a_killed_agent_stays_missing_until_it_is_retired(start_hub, cli, tmp_path):
    hub = start_hub()
    agent = hub.add_agent("board")
    with crossrig.Lab.open(hub.lab()) as lab:
        lab.lease("board")
        wait_until(lambda: hub.history("board")["leases"])
        agent.kill()
    wait_until(lambda: hub.history("board")["outages"])
    hub.kill()
    hub.start()
    assert hub.states() == {"board": "missing"}
    wait_until(lambda: hub.client().entries()[0][1])
    with (
        crossrig.Lab.open(hub.lab()) as lab,
        pytest.raises(crossrig.DeviceUnavailable, match="board is missing"),
    ):
        lab.lease()
    with pytest.raises(crossrig.DeviceUnavailable, match=r"last heard .* devices retire board"):
        hub.client().upgrade("devices/board/relay")
    with pytest.raises(crossrig.DeviceUnavailable, match='needs the role "operate"'):
        hub.client("uma").retire("board")
    assert cli("devices", "retire", "board", "--lab", hub.lab("olga")).returncode == 0
    assert hub.states() == {}
    done = cli("devices", "history", "board", "--lab", hub.url("vera"), "--json")
    (history,) = json.loads(done.stdout)["devices"]
    assert [(row["failed"], row["reason"]) for row in history["leases"]] == [
        (True, "its agent was lost")
    ]
    assert [(row["kind"], bool(row["ended"])) for row in history["outages"]] == [("missing", True)]


@pytest.mark.slow
def test_a_run_misses_a_device_whose_agent_was_stopped_cleanly(start_hub, cli, tmp_path):
    told = tmp_path / "told"
    hub = start_hub("--notify-command", f'echo "$CROSSRIG_DEVICE $CROSSRIG_STATE" >> {told}')
    hub.add_agent("desk")
    hub.add_agent("ppc", "--via=qemu", "--target=powerpc").stop()
    hub.process.terminate()
    hub.process.wait()
    hub.start()
    wait_until(lambda: hub.states() == {"desk": "free", "ppc": "stopped"})
    done = cli("check", "--lab", hub.lab(), "--suite=platform", "-n1", "--send")
    assert (done.returncode, "NOT TESTED: ppc is missing" in done.stdout) == (3, True), done.stdout
    assert hub.history("desk")["runs"][0]["remarks"][0][1].startswith("ppc is missing")
    hub.client().retire("ppc")
    changes = ["desk ready", "ppc ready", "ppc stopped", "ppc retired"]
    wait_until(lambda: told.read_text().splitlines() == changes)


def test_a_newer_agent_takes_the_name_and_the_older_waits_for_it(shared_hub):
    older = shared_hub.add_agent("twin")
    with crossrig.Lab.open(shared_hub.lab()) as lab:
        held = lab.lease("twin")
        newer = shared_hub.add_agent("twin", "--hub-role=view")
        wait_until(lambda: not older.describe().holders)
        with pytest.raises(crossrig.DeviceLost):
            held.put(b"late")
        with lab.lease("twin"):
            assert newer.describe().holders
    with pytest.raises(crossrig.DeviceUnavailable, match="--hub-role view"):
        shared_hub.client().call("POST", "devices/twin/operate", {"action": "drain"})
    assert newer.events("operated") == []
    newer.stop()
    wait_until(lambda: len(older.events("hub_connected")) == 2)
    assert len(shared_hub.history("twin")["leases"]) == 2


@pytest.mark.exhaustive
def test_an_agent_that_advertises_an_address_outlives_the_hub(start_hub, cli):
    hub = start_hub()
    hub.add_agent("near", "--advertise=127.0.0.1")
    hub.add_agent("far")
    assert cli("doctor", "--lab", hub.lab()).returncode == 0
    with crossrig.Lab.open(hub.lab()) as lab, lab.lease("near") as device:
        hub.kill()
        device.put(b"still here")


@pytest.mark.exhaustive
def test_a_frozen_agent_goes_missing_and_comes_back(start_hub):
    hub = start_hub()
    agent = hub.add_agent("board")
    agent.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: hub.states() == {"board": "missing"})
    agent.process.send_signal(signal.SIGCONT)
    wait_until(lambda: hub.states() == {"board": "free"})
    assert "silent" in wait_until(lambda: hub.history("board")["outages"])[0]["reason"]


@pytest.mark.exhaustive
def test_with_a_folder_of_tokens_an_agent_can_take_only_its_own_name(start_hub, tmp_path):
    (tokens := tmp_path / "tokens").mkdir()
    (tokens / "board.token").write_text("agents")
    hub = start_hub("--agent-tokens", tokens)
    hub.add_agent("board")
    with pytest.raises(AssertionError, match="ended with status 3"):
        hub.add_agent("other")
    shutil.rmtree(tokens)
    wait_until(lambda: hub.states() == {"board": "missing"})
