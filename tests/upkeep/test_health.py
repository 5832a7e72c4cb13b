"""Checks of an idle device, recovery on request, and maintenance."""

import contextlib
import os
import sys
import time

import pytest

import crossrig
from crossrig.lab.api import acquire
from crossrig_devices.transports import open_link
from crossrig_devices.transports.remote.transport import RemoteTransport
from crossrig_rpc.v1 import agent_pb2 as pb
from tests.calls.fixtures import program
from tests.remote.fixtures import rig  # noqa: F401
from tests.remote.rigs import Board
from tests.support import wait_until
from tests.transports.support import marked, subject

pytestmark = pytest.mark.slow


def operate(lab, action):
    return lab._inventory.select("board")[0].connect().operate(action)


def test_a_device_that_dies_while_idle_is_reset_with_no_client(start_board):
    board = start_board("--health-every", 0.2)
    board.die()
    wait_until(lambda: board.agent.events("recovered"))
    assert "a check failed" in board.agent.events("quarantined")[0]["reason"]
    assert len(board.agent.events("device_reset")) == 1


def test_by_default_no_job_meets_a_device_that_died_between_checks(start_board):
    board = start_board()
    board.die()
    time.sleep(2.1)  # For that long after it was seen to work, it is taken on trust.
    with crossrig.Lab.open(board.lab) as lab, lab.lease(timeout=60) as device:
        assert device.run(program()).returncode == 0
    assert board.agent.events("recovered")
    assert not board.agent.events("device_failed")


def test_one_failed_job_is_enough_if_the_device_is_dead(start_board):
    board = start_board()
    with crossrig.Lab.open(board.lab) as lab:
        with lab.lease() as device:
            board.die()
            with pytest.raises(crossrig.DeviceLost):
                device.run(program())
        with lab.lease(timeout=60) as device:
            assert device.run(program()).returncode == 0


def test_a_check_and_a_lease_never_overlap(start_agent, open_lab, tmp_path):
    busy = tmp_path / "busy"
    command = f"mkdir {busy} && sleep 0.1 && rmdir {busy}"
    agent = start_agent("--health-every", 0.01, "--health-command", command)
    lab = open_lab(board=agent.entry())
    for _ in range(5):
        wait_until(busy.exists)
        with lab.lease(timeout=60):
            busy.mkdir()
            time.sleep(0.05)
            busy.rmdir()
    assert not agent.events("quarantined")


def test_recover_waits_for_the_device_and_says_why_it_is_not_back(start_board, tmp_path, cli):
    fault = tmp_path / "fault"
    board = start_board("--health-command", f"! cat {fault}")
    recover = "devices", "recover", "board", "--lab", board.lab
    with crossrig.Lab.open(board.lab) as lab, lab.lease() as device:
        with pytest.raises(crossrig.DeviceUnavailable, match=r"held by .* revoke the lease first"):
            operate(lab, "RECOVER")
        assert device.run(program()).returncode == 0
    fault.write_text("the fan is stuck")
    done = cli(*recover, "--timeout", 1)
    assert (done.returncode, "stays quarantined" in done.stderr) == (3, True)
    wait_until(lambda: "the fan is stuck" in "".join(board.agent.describe().warnings))
    fault.unlink()
    done = cli(*recover)
    assert (done.returncode, " free " in done.stdout) == (0, True), done.stderr
    assert len(board.agent.events("device_reset")) == 2


def test_a_drained_device_is_left_to_its_operator(start_board, cli):
    board = start_board("--health-every", 0.05)
    with crossrig.Lab.open(board.lab) as lab:
        devices = lab._inventory.select("board")
        with pytest.raises(crossrig.DeviceUnavailable, match="devices drain` first"):
            acquire(devices, 60, 0, maintenance=True)
        operate(lab, "DRAIN")
        inside = sys.executable, "-m", "crossrig", "run", program(), "exit", 7
        assert (
            cli("hold", "--maintenance", "--lab", board.lab, "board", "--", *inside).returncode == 7
        )

        _, lease = acquire(devices, 60, 0, maintenance=True)
        board.die()
        assert board.agent.describe().holders[0].maintenance
        lease.release()
        time.sleep(0.5)
        assert not board.agent.events("quarantined")

        _, lease = acquire(devices, 60, 0, maintenance=True)
        operate(lab, "RECOVER")
        wait_until(lambda: board.agent.events("recovered"))
        assert lease.granted
        assert board.agent.describe().state == pb.Description.DRAINING
        operate(lab, "RESTORE")
        with pytest.raises(crossrig.DeviceUnavailable, match="held by"):
            lab.lease(timeout=0)
        lease.release()
        lab.lease(timeout=60).release()


@pytest.mark.parametrize("rig", [Board], indirect=True)
def test_an_agent_whose_board_is_down_starts_quarantined_and_recovers_it(
    rig,  # noqa: F811
    start_agent,
    open_lab,
    cli,
):
    ssh, kept = rig.folder / "bin/ssh", rig.folder / "working-ssh"
    working = ssh.read_text()
    rig.wrap("ssh", "echo no route to host >&2; exit 255")
    flags = "--via", rig.via, "--recover-command", f"cp {kept} {ssh}"
    agent = start_agent(*flags, env=os.environ | rig.env)
    lab = open_lab(board=agent.entry(), desk={"via": "local"})
    assert "board" in lab.names("big-endian"), "nothing rules it out yet"
    listed = cli("devices", "--lab", open_lab.path, "--device=board").stdout
    assert "quarantined" in listed
    assert "it was down when its agent started" in listed
    operate(lab, "RESTORE")
    assert agent.describe().state == pb.Description.QUARANTINED

    kept.write_text(working)
    operate(lab, "RECOVER")
    with lab.lease("board", timeout=60) as device:
        assert device.run(program()).returncode == 0
    agent.stop()


def test_what_a_program_started_does_not_outlive_an_agent_that_is_killed(start_agent, open_lab):
    agent, mark = start_agent(), os.urandom(8).hex()
    device = open_lab(board=agent.entry()).lease()

    def kill_the_agent(*_):
        assert len(marked(mark)) == 3  # One of them has left the program's process group.
        agent.kill()

    with pytest.raises(crossrig.DeviceLost):
        device.run(subject(device.target), ["spawn", "hang", mark], on_output=kill_the_agent)
    wait_until(lambda: not marked(mark))


def test_a_lab_with_no_name_is_the_one_in_the_environment(open_lab, monkeypatch):
    open_lab(mine={"via": "local"})
    monkeypatch.setenv("CROSSRIG_LAB", str(open_lab.path))
    with crossrig.Lab.open() as lab:
        assert lab.names() == ["mine"]


@pytest.mark.parametrize("rig", [Board], indirect=True)
def test_a_board_over_ssh_is_reset_but_never_under_another_agents_client(
    rig,  # noqa: F811
    start_agent,
    open_lab,
):
    ssh, kept = rig.folder / "bin/ssh", rig.folder / "working-ssh"
    kept.write_text(ssh.read_text())
    flags = "--via", rig.via, "--recover-command", f"cat {kept} > {ssh}", "--health-every", 1
    agent = start_agent(*flags, env=os.environ | rig.env)
    lab = open_lab(board=agent.entry())
    with contextlib.closing(RemoteTransport(open_link(rig.via), None)) as other:
        wait_until(lambda: other.lock("somebody") is None)
        operate(lab, "RECOVER")
        wait_until(lambda: "somebody" in str(agent.describe().holders))
        assert not agent.events("device_reset")
        other.unlock()
    wait_until(lambda: agent.events("recovered"))

    rig.wrap("ssh", "echo no route to host >&2; exit 255")
    rig.drop_link()
    wait_until(lambda: len(agent.events("recovered")) == 2)
    assert agent.events("check_failed")
    with lab.lease(timeout=60) as device:
        assert device.run(program()).returncode == 0
    assert not agent.events("device_failed")
    agent.stop()
