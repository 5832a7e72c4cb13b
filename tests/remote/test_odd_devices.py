"""Devices whose tools are old, locked down or broken."""

import re
import shlex
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from crossrig_devices.errors import DeviceLost, DeviceUnavailable
from crossrig_devices.probe import own_target
from crossrig_devices.transports import open_link
from crossrig_devices.transports.base import Exit
from crossrig_devices.transports.remote.transport import RemoteTransport
from tests.remote.rigs import SERVERS, Board, DropbearBoard, Phone
from tests.remote.userland import dynamic
from tests.support import wait_until
from tests.transports.support import finish, subject

ROOT = Path(__file__).parents[2]


def on(*kinds):
    return pytest.mark.parametrize("rig", kinds, indirect=True)


def connect(rig):
    return closing(RemoteTransport(open_link(rig.via), None))


def run(transport, *args):
    workspace = transport.workspace()
    workspace.add("subject", subject(own_target()), executable=True)
    return finish(workspace.start("subject", args, {}))[0]


@on(Phone)
def test_a_device_that_hides_how_programs_end_is_refused(rig):
    for ending, words in [("0", "`exit 7` came back as '0'"), ("$?", "SIGKILL as '137'")]:
        rig.replace_tool("env", f'exec 2>/dev/null; toybox env "$@"; exit {ending}')
        with connect(rig) as transport, pytest.raises(DeviceUnavailable, match=words):
            transport.probe()
    output, _ = rig.run("doctor", rig.lab(agent="host"), status=3)
    assert "a crash could pass" in " ".join(output.split())


@on(Phone)
def test_a_setsid_that_forks_and_waits_is_done_without(rig):
    rig.replace_tool("setsid", f'exec {SERVERS}/usr/bin/setsid --fork --wait "$@"')
    with connect(rig) as transport:
        transport.probe()
        assert run(transport, "segv") == Exit(signal="SIGSEGV")


@on(Board)
def test_a_link_that_loses_exit_statuses_is_not_said_to_have_dropped(rig):
    client = (rig.folder / "bin/ssh").rename(rig.folder / "bin/real-ssh")
    rig.wrap("ssh", f'{client} "$@"; exit 0')
    with connect(rig) as transport, pytest.raises(DeviceLost, match="status does not come back"):
        transport.probe()


@on(Board)
def test_a_probe_gets_by_without_what_it_may_not_read(rig):
    denied = rig.folder / "denied"
    denied.touch(mode=0)
    for name in ("cpuinfo", "meminfo"):
        mount = ["mount", "--bind", denied, rig.root / "proc" / name]
        subprocess.run([*rig.enter, "--mount", *mount], check=True)
    (rig.root / "bin/busybox").chmod(0o111)
    assert rig.tool("ssh", "board", "cat /proc/meminfo /bin/sh").count("Permission denied") == 2
    with connect(rig) as transport:
        facts = transport.probe()
        assert (facts.target, facts.memory_bytes) == (own_target(), 0)
        assert run(transport, "segv") == Exit(signal="SIGSEGV")


@on(Board)
def test_a_session_that_ends_takes_its_deep_folders_with_it(rig):
    with connect(rig) as transport:
        assert run(transport, "nest", "40", "n" * 255) == Exit()
    wait_until(lambda: not rig.home.exists())


@on(DropbearBoard)
def test_the_walk_throughs_scp_works_with_dropbear(rig):
    remote_scp = rig.root / "bin/scp"
    remote_scp.write_text(
        f'#!/bin/sh\nexec {shlex.join(dynamic("usr/bin/scp", seen_at=SERVERS))} "$@"\n'
    )
    remote_scp.chmod(0o755)
    (line,) = re.findall(r"(?m)^\$ scp .*", (ROOT / "docs/guides/powerpc-board.md").read_text())
    flags = [word for word in line.split() if word.startswith("-")]
    (rig.folder / "agent.pyz").write_text("bundle")
    said = rig.tool("scp", *flags, "-S", rig.folder / "bin/ssh", rig.folder / "agent.pyz", "board:")
    assert (rig.root / "home/tester/agent.pyz").exists(), said
