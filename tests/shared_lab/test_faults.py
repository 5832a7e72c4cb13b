"""The agent's store, its limits, and quarantine."""

import hashlib
import os
import shutil

import pytest

import crossrig
from crossrig_rpc.client import Endpoint
from crossrig_rpc.client.connection import Connection
from crossrig_rpc.v1 import agent_pb2 as pb
from tests.agents import TOKEN
from tests.calls.fixtures import program, subject
from tests.support import wait_until

MIB = 1 << 20
OWN_MOUNTS = ["unshare", "--user", "--map-root-user", "--mount"]


def stored(agent):
    return {path.name for path in (agent.state / "store/objects").iterdir()}


def read_back(device, content):
    return device.run(program(), ["cat"], stdin=content).stdout


def test_a_file_is_sent_once_even_across_a_restart(open_lab, start_agent):
    agent = start_agent()
    lab = open_lab(board=agent.entry())
    for _ in range(2):
        with lab.lease() as device:
            assert device.put(b"weights") == device.put(b"weights")
        agent.kill()
        agent.start()
    assert len(agent.events("file_stored")) == 1


@pytest.mark.parametrize("damaged", [False, True])
def test_an_upload_resumes_after_the_agent_is_killed(open_lab, start_agent, damaged):
    agent, data = start_agent(), os.urandom(5 * MIB)
    digest = hashlib.sha256(data).hexdigest()
    partial = agent.state / "store/partial" / digest
    connection = Connection("test", Endpoint(agent.address, TOKEN))
    lease = connection.invoke("Acquire", pb.AcquireRequest())

    def requests(secret):
        yield pb.PutRequest(lease=secret, digest=digest, size=len(data), data=data[: 2 * MIB])
        wait_until(lambda: partial.exists() and partial.stat().st_size == 2 * MIB)
        agent.kill()

    assert connection.begin("Put", requests(next(lease).lease)).exception()
    connection.close()
    agent.process.wait()
    assert not stored(agent)
    if damaged:
        partial.write_bytes(bytes(2 * MIB))
    agent.start()
    with open_lab(board=agent.entry()).lease() as device:
        assert read_back(device, data) == data
    (event,) = [event for event in agent.events("file_stored") if event["digest"] == digest]
    assert event["resumed_at"] == (0 if damaged else 2 * MIB)


def test_the_quota_evicts_only_what_no_lease_uses(open_lab, start_agent):
    agent = start_agent("--store-quota", "3M", "--slots", 2)
    lab = open_lab(board=agent.entry())
    a, b, c, d, e = (bytes([n]) * MIB for n in range(5))
    with lab.lease() as keeper:
        kept = keeper.put(a)
        with lab.lease() as device:
            older, newer = device.put(b), device.put(c)
            with pytest.raises(crossrig.DeviceUnavailable, match="--store-quota"):
                device.put(d)
        assert stored(agent) == {kept, older, newer}
        with lab.lease() as device:
            with pytest.raises(crossrig.DeviceUnavailable, match="--store-quota"):
                device.put(e * 3)
            assert stored(agent) == {kept, older, newer}, "evicted for a file that cannot fit"
            assert {device.put(d), kept, newer} == stored(agent)


@pytest.mark.parametrize("restart", [False, True])
def test_a_corrupted_file_is_never_served(open_lab, start_agent, restart):
    agent = start_agent()
    lab = open_lab(board=agent.entry())
    with lab.lease() as device:
        digests = [device.put(b"good bytes"), device.load(subject()).artifact.digest]
        bystander = device.put(b"bystander")
    if restart:
        agent.kill()
    for digest in digests:
        with (agent.state / "store/objects" / digest).open("r+b") as file:
            file.write(b"evil")
    if restart:
        agent.start()
    with lab.lease() as device:
        assert read_back(device, b"good bytes") == b"good bytes"
        assert device.load(subject()).call("tick") == 1
    assert [event["digest"] for event in agent.events("file_corrupted")] == digests
    assert bystander in stored(agent)


def test_a_full_disk_loses_nothing_else(open_lab, start_agent):
    mount = 'mkdir -p "$0" && mount -t tmpfs -o size=4m none "$0" && exec "$@"'
    state = open_lab.path.with_name("agent0") / "state"
    agent = start_agent(prefix=[*OWN_MOUNTS, "sh", "-c", mount, state])
    with open_lab(board=agent.entry()).lease() as device:
        assert read_back(device, b"earlier") == b"earlier"
        with pytest.raises(crossrig.DeviceUnavailable, match="disk is full"):
            device.put(bytes(8 * MIB))
        assert read_back(device, b"earlier") == b"earlier"
        assert len(agent.events("file_stored")) == 2
        device.put(bytes(MIB))


def test_a_store_of_a_later_format_is_left_alone(start_agent, cli):
    agent = start_agent()
    flags = [
        "--listen",
        "127.0.0.1:0",
        "--token-file",
        agent.token_file,
        "--state-dir",
        agent.state,
    ]
    assert "another agent is using" in cli("agent", *flags).stderr
    assert agent.stop() == 0
    (agent.state / "store/FORMAT").write_text("crossrig store 2\n")
    done = cli("agent", *flags)
    assert (done.returncode, "Upgrade crossrig" in done.stderr) == (2, True)


@pytest.mark.slow
def test_output_memory_and_time_have_limits(open_lab, start_agent):
    agent = start_agent("--max-output", "1M", "--max-memory", "50M", "--max-seconds", 6)
    with open_lab(board=agent.entry()).lease() as device:
        sizes = []
        with pytest.raises(crossrig.Crashed, match="--max-output"):
            device.run(program(), ["spew"], on_output=lambda _, data: sizes.append(len(data)))
        assert sum(sizes) == MIB
        with pytest.raises(crossrig.Crashed, match="--max-output"):
            device.run(program(), inputs={"big": bytes(2 * MIB)}, outputs=["big"])
        lib = device.load(subject())
        with pytest.raises(crossrig.Crashed, match="--max-memory"):
            lib.call("act", "hoard", 0)
        with pytest.raises(crossrig.Timeout, match="--max-seconds"):
            device.run(program(), ["hang"], timeout=3600)
        assert lib.call("tick") == 1
    assert not agent.events("device_failed"), "a program's faults are not the device's"


@pytest.mark.slow
def test_repeated_failures_quarantine_a_device_until_the_hook_revives_it(
    open_lab, start_agent, tmp_path
):
    # The "device" breaks when its emulator goes missing, and the hook puts that back.
    tools, healthy = tmp_path / "tools", tmp_path / "healthy"
    tools.mkdir()
    for name in ("sh", "ln", "qemu-ppc-static"):
        (tools / name).symlink_to(shutil.which(name))
    agent = start_agent(
        *("--via", "qemu", "--target", "powerpc", "--quarantine-after", 2),
        *("--recover-command", f"ln -sf {shutil.which('qemu-ppc-static')} {tools}"),
        *("--health-command", f"test -e {healthy}", "--health-every", 0),
        env={**os.environ, "PATH": str(tools)},
    )
    lab = open_lab(board=agent.entry())
    (tools / "qemu-ppc-static").unlink()
    for _ in range(2):
        assert agent.describe().state == pb.Description.READY
        with lab.lease() as device, pytest.raises(crossrig.DeviceLost):
            device.run(program("powerpc"))
    wait_until(lambda: agent.events("recovery_failed"))
    with pytest.raises(crossrig.DeviceUnavailable, match=r"quarantined \(2 failures.*no emulator"):
        lab.lease(timeout=0)
    healthy.touch()
    with lab.lease(timeout=120) as device:
        assert device.run(program("powerpc")).returncode == 0


@pytest.mark.slow
def test_a_failed_clean_up_quarantines_with_a_way_back(open_lab, start_agent, tmp_path, cli):
    agent = start_agent("--health-command", "false", prefix=OWN_MOUNTS)
    script = tmp_path / "litter"
    script.write_text("#!/bin/sh\nmkdir stuck && mount -t tmpfs none stuck\n")
    lab = open_lab(board=agent.entry())
    with lab.lease() as device:
        assert device.run(script).returncode == 0
    with pytest.raises(crossrig.DeviceUnavailable, match=r"quarantined \(clean-up after .* failed"):
        lab.lease(timeout=0)
    assert cli("devices", "restore", "board", "--lab", open_lab.path).returncode == 0
    lab.lease(timeout=0).release()
