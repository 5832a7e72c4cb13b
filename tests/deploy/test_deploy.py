"""`crossrig deploy`, and labs whose `via` is ssh or adb, against a real sshd and a real adbd."""

import fcntl
import json
import os
import platform
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.images.store import ensure_image
from crossrig_devices.probe import own_target
from crossrig_rpc.deploy import persistent
from tests.remote.rigs import Board, Phone, Server, processes
from tests.support import sampled, wait_until
from tests.transports.support import marked, subject

pytestmark = pytest.mark.slow


def on(*kinds):
    return pytest.mark.parametrize("rig", kinds, indirect=True)


@pytest.fixture(autouse=True)
def own_deployments(tmp_path, monkeypatch):
    """Every rig has the same address, so each test remembers its own deployments."""
    ensure_image(own_target())
    monkeypatch.setenv("CROSSRIG_STATE_DIR", str(tmp_path / "state"))


def agents(rig):
    return rig.running("--token-file")


def deploy(rig, *args):
    output, errors = rig.run("deploy", rig.via, "--name=dut", *args)
    (rig.folder / "lab.toml").write_text(output)
    return tomllib.loads(output)["devices"]["dut"], errors


def describe(rig, lab="--lab=lab.toml"):
    return json.loads(rig.run("devices", "--json", lab)[0])["devices"][0]


def passes_the_suites(rig):
    rig.run("check", "--lab=lab.toml", "--json=report.json")
    report = json.loads((rig.folder / "report.json").read_text())
    (device,) = report["devices"]
    assert {"broadcast", "params"} <= device["suites"].keys()
    assert all(counts["passed"] for counts in device["suites"].values())
    return report["verdict"] == "pass" and device["agent_machine"] == platform.machine()


def hold(rig, lab):
    """A harness that holds the device with a program that never ends."""
    mark = os.urandom(8).hex()
    harness = rig.crossrig("run", lab, subject(own_target()), "--", "spawn", "hang", mark)
    assert harness.stdout.readline() == "ready\n", harness.communicate()
    return harness, mark


@on(*sampled([Board, Phone], 0, always=[Phone]))
def test_a_device_with_no_python_gets_one_and_passes_the_suites(rig):
    entry, errors = deploy(rig)
    assert "no usable Python" in errors
    (agent,) = agents(rig).values()
    assert "/.crossrig/images/" in agent
    assert passes_the_suites(rig)

    token = Path(entry["token_file"]).read_text().strip()
    assert not [arguments for _, arguments in processes() if token in arguments]
    assert token not in errors + (rig.home / "agent/log").read_text()
    for private in (Path(entry["token_file"]), rig.home / "agent/token", rig.home):
        assert private.stat().st_mode & 0o077 == 0

    wait_until(lambda: not rig.running("crossrig-"))
    before = agents(rig), rig.clients(), rig.forwards()
    again, errors = deploy(rig)
    assert (again, agents(rig), rig.clients(), rig.forwards()) == (entry, *before)
    assert "sending" not in errors

    for _ in range(2):
        rig.run("deploy", "--undo", rig.via)
        wait_until(rig.is_idle)
        assert not rig.home.exists()
        assert not Path(entry["token_file"]).exists()


@on(*sampled([Board, Phone], 0, always=[Board]))
def test_a_host_agent_passes_the_suites_and_leaves_nothing(rig):
    rig.lab(agent="host")
    assert passes_the_suites(rig)
    wait_until(rig.is_idle)
    assert not rig.home.exists()


@on(Board, Phone)
def test_a_host_agents_timeout_kills_the_program_on_the_device(rig):
    mark = os.urandom(8).hex()
    program = [subject(own_target()), "--", "spawn", "hang", mark]
    harness = rig.crossrig("run", rig.lab(agent="host"), "--timeout=2", *program)
    output, errors = harness.communicate()
    assert (output, harness.returncode != 0) == ("ready\n", True)
    assert "2 s" in errors
    assert not marked(mark)


@on(Server, Phone)
def test_harnesses_share_one_agent_which_ends_with_the_last_of_them(rig):
    lab = rig.lab()
    first, mark = hold(rig, lab)
    with first:
        try:
            running = agents(rig)
            assert f"pid {first.pid}" in describe(rig, lab)["holders"][0]["holder"]
            second = ["run", lab, "--queue-timeout=0", subject(own_target()), "--", "exit", "0"]
            assert f"pid {first.pid}" in rig.run(*second, status=3)[1]
            errors = rig.run("deploy", rig.via, "--agent-args=--slots=2", status=3)[1]
            assert "is in use" in errors
            assert agents(rig) == running
            assert marked(mark)
        finally:
            first.kill()
    wait_until(rig.is_idle)


@on(Server)
def test_deploying_again_repairs_or_replaces_what_differs(rig):
    entry, _ = deploy(rig)
    assert not (rig.home / "images").exists(), "its own Python will do"
    try:
        first = agents(rig)
        assert describe(rig, rig.lab())["slots"] == 1
        assert agents(rig) == first, "a lab shares a deployed agent, and leaves it running"

        rig.drop_link()
        wait_until(lambda: not rig.clients())
        assert deploy(rig)[0] == entry
        assert (agents(rig), describe(rig)["state"]) == (first, "free")

        assert deploy(rig, "--agent-args=--slots 2")[0] == entry
        assert (len(agents(rig)), describe(rig)["slots"]) == (1, 2)

        second = agents(rig)
        with rig.crossrig("hold", "dut", "--lab=lab.toml") as holder:
            try:
                assert holder.stdout.readline().startswith("holding")
                errors = rig.run("deploy", rig.via, "--agent-args=--slots=3", status=3)[1]
                assert ("is in use" in errors, agents(rig)) == (True, second)
            finally:
                holder.kill()

        rig.send(agents(rig), signal.SIGKILL)
        again, errors = deploy(rig)
        assert (again, describe(rig)["slots"]) == (entry, 2)
        assert "keeps the earlier flags --slots" in errors

        note = rig.home / "agent/deployed.json"
        note.write_text(json.dumps(json.loads(note.read_text()) | {"version": "99.0.0"}))
        assert "is of crossrig 99.0.0" in rig.run("deploy", rig.via, status=3)[1]
        errors = deploy(rig, "--force", "--agent-args=")[1]
        assert "no longer has the earlier flags --slots" in errors
        assert describe(rig)["slots"] == 1

        rig.run("deploy", rig.via, "--agent-args=--log-file=/no/such/log", status=3)
        wait_until(rig.is_idle)
    finally:
        rig.run("deploy", "--undo", rig.via)


@on(Phone)
def test_an_agent_on_the_network_gets_mutual_tls_and_no_forward(rig):
    entry, _ = deploy(rig, "--tls=tls", "--address=127.0.0.1:7400")
    assert (entry["address"], rig.forwards()) == ("127.0.0.1:7400", [])
    assert describe(rig)["state"] == "free"
    authority_key = (rig.folder / "tls/ca.key").read_text()
    assert all(path.read_text() != authority_key for path in rig.home.glob("agent/tls/*"))
    lab = rig.folder / "lab.toml"
    lab.write_text(lab.read_text().partition("tls_cert")[0])
    rig.run("devices", "--lab=lab.toml", status=3)
    assert "deployed with TLS" in rig.run("devices", rig.lab(), status=3)[0]


@on(Server)
def test_a_deploy_whose_tunnel_fails_leaves_nothing_running(rig):
    keys = rig.root / "etc/authorized_keys"
    keys.write_text("no-port-forwarding " + keys.read_text())
    assert "AllowTcpForwarding" in rig.run("deploy", rig.via, status=3)[1]
    assert "agent_started" in (rig.home / "agent/log").read_text()
    wait_until(rig.is_idle)


@on(Phone)
def test_a_deploy_that_fails_leaves_nothing_running(rig):
    assert "not s390x" in rig.run("deploy", rig.via, "--target=s390x", status=3)[1]
    assert 'agent = "host"' in rig.run("deploy", f"{rig.via}/small", status=3)[1]
    assert not list((rig.root / "small").iterdir())
    errors = rig.run("deploy", rig.via, "--agent-args=--log-file=/no/such/log", status=3)[1]
    assert "the agent did not start" in errors
    assert "/no/such/log" in errors
    wait_until(rig.is_idle)
    rig.tool("adb", "forward", "tcp:7401", "tcp:9")
    theirs = rig.forwards()
    assert "cannot forward" in rig.run("deploy", rig.via, "--port=7401", status=3)[1]
    wait_until(lambda: not rig.running())
    assert rig.forwards() == theirs != []


@pytest.mark.parametrize(
    ("rig", "stage", "number"),
    sampled(
        [
            (Board, "upload", signal.SIGINT),
            (Phone, "upload", signal.SIGKILL),
            (Server, "agent", signal.SIGKILL),
            (Phone, "agent", signal.SIGINT),
            (Server, "tunnel", signal.SIGINT),
            (Server, "tunnel", signal.SIGKILL),
            (Phone, "tunnel", signal.SIGTERM),
        ],
        2,
        always=[(Board, "upload", signal.SIGINT), (Phone, "agent", signal.SIGINT)],
    ),
    indirect=["rig"],
)
def test_an_interrupted_deploy_leaves_no_forward_tunnel_or_process(rig, stage, number):
    reached = rig.folder / "reached"
    if stage == "tunnel":
        # The client lingers after it has made the forward, which holds the deploy right there.
        client = next((rig.folder / "bin").iterdir())
        real = client.rename(rig.folder / "client")
        rig.wrap(
            client.name,
            f'case "$*" in *"-O forward"* | *--no-rebind*)\n'
            f'  {real} "$@"; touch {reached}; while [ -e {reached} ]; do sleep 0.05; done; exit;;\n'
            f'esac\nexec {real} "$@"',
        )
    has_reached = {
        "upload": lambda: list(rig.home.glob("sessions/*/image/bin")),
        "agent": lambda: agents(rig),
        "tunnel": reached.exists,
    }
    with rig.crossrig("deploy", rig.via) as command:
        wait_until(has_reached[stage])
        command.send_signal(number)
        output, errors = command.communicate()
    reached.unlink(missing_ok=True)
    assert (output, command.returncode) == ("", 130 if number == signal.SIGINT else -number)
    assert "Traceback" not in errors
    wait_until(rig.is_idle)
    assert not list(rig.home.glob("sessions/*"))


@on(Server)
def test_a_deploy_that_is_killed_before_its_entry_is_out_leaves_no_agent(rig):
    reader, writer = os.pipe()
    # A full pipe holds the command at its last step, with the agent already told to stay.
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    argv = [sys.executable, "-m", "crossrig", "deploy", rig.via]
    with subprocess.Popen(argv, stdout=writer, stderr=subprocess.PIPE, text=True) as command:
        try:
            assert "Started an agent" in command.stderr.readline()
            assert (rig.home / "agent/pinned").exists()
        finally:
            command.kill()
            os.close(reader)
            os.close(writer)
    wait_until(rig.is_idle)


def test_a_deploy_does_not_wait_for_another_in_silence_or_for_ever(monkeypatch, capsys):
    monkeypatch.setattr(persistent, "_WAIT_SECONDS", 0.1)
    with (
        persistent._DeployRecord(Board.via).locked(),
        pytest.raises(DeviceUnavailable, match="If it is suspended"),
    ):
        persistent._DeployRecord(Board.via).locked().__enter__()
    assert "Waiting for another `crossrig deploy`" in capsys.readouterr().err
