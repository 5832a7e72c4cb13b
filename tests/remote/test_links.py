"""What ssh and adb do beyond the conformance test: lost links, and errors with remedies."""

import os
import socket
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from crossrig_devices.errors import DeviceLost, DeviceUnavailable, InputError
from crossrig_devices.probe import own_target
from crossrig_devices.transports import check_via, open_link
from crossrig_devices.transports.remote import process as remote_process
from crossrig_devices.transports.remote import transport as remote_transport
from crossrig_devices.transports.remote.link import free_port
from crossrig_devices.transports.remote.session import RemoteSession
from crossrig_devices.transports.remote.transport import RemoteTransport
from tests.remote.rigs import Board, Phone
from tests.support import wait_until
from tests.transports.support import marked, read, stored, subject

either = pytest.mark.parametrize("rig", [Board, Phone], indirect=True)
on_board = pytest.mark.parametrize("rig", [Board], indirect=True)

HARNESS = """
import sys
from pathlib import Path
from crossrig_devices.transports import open_transport
workspace = open_transport(sys.argv[1], None, Path()).workspace()
workspace.add("subject", Path(sys.argv[2]), executable=True)
process = workspace.start("subject", ["spawn", "hang", sys.argv[3][::-1]], {})
process.close_stdin()
process.wait(600)
"""


@either
def test_a_hung_program_dies_when_the_harness_is_killed(rig):
    mark = os.urandom(8).hex()
    command = [sys.executable, "-c", HARNESS, rig.via, subject(own_target()), mark[::-1]]
    with subprocess.Popen(command) as harness:
        try:
            wait_until(lambda: len(marked(mark)) == 3)
        finally:
            harness.kill()
    wait_until(lambda: not rig.running() and not rig.clients() and not rig.home.exists())


@pytest.mark.slow
@either
def test_a_hung_program_dies_when_the_link_goes_silent(rig, monkeypatch):
    monkeypatch.setattr(remote_process, "_KILL_TIMEOUT", 1)
    mark = os.urandom(8).hex()
    with closing(RemoteTransport(open_link(rig.via), None, grace=3)) as transport:
        workspace = transport.workspace()
        workspace.add("subject", subject(own_target()), executable=True)
        process = workspace.start("subject", ["spawn", "hang", mark], {})
        assert read(process, 6) == b"ready\n"
        assert process.wait(6.5) is None, "heartbeats keep it alive"
        rig.freeze_link()
        wait_until(lambda: not marked(mark))
        with pytest.raises(DeviceLost, match="no answer"):
            process.close()
        rig.mend_link()


@on_board
def test_a_session_that_died_with_the_device_is_swept_up(rig):
    stale = rig.home / "sessions/1-0123456789abcdef/files"
    stale.mkdir(parents=True)
    with RemoteSession(open_link(rig.via)) as first, RemoteSession(open_link(rig.via)) as second:
        names = {path.name for path in (rig.home / "sessions").iterdir()}
        assert names == {first.folder.name, second.folder.name}


@on_board
def test_files_are_sent_once_and_the_cache_is_bounded(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(remote_transport, "CACHE_BYTES", 25)
    one, two, three, large = (
        stored(tmp_path, c) for c in (b"1" * 10, b"2" * 10, b"3" * 10, bytes(26))
    )
    with closing(RemoteTransport(open_link(rig.via), None)) as transport:
        workspace = transport.workspace()
        workspace.add("a", one)
        workspace.add("b", two)
        one.write_bytes(b"not sent!!")
        workspace.add("c", one)
        workspace.add("d", three)
        workspace.add("e", large)
        assert {p.name for p in rig.home.glob("sessions/*/files/*")} == {one.name, three.name}
        with workspace.open("c") as again, workspace.open("e") as direct:
            assert (again.read(), direct.read()) == (b"1" * 10, bytes(26))


@either
def test_a_small_disk_holds_one_copy_and_says_when_it_is_full(rig, tmp_path):
    with closing(RemoteTransport(open_link(f"{rig.via}/small"), None)) as transport:
        workspace = transport.workspace()
        with pytest.raises(DeviceUnavailable, match="Is the disk full"):
            workspace.add("too large", stored(tmp_path, bytes(3 << 20)))
        workspace.add("fits once", stored(tmp_path, bytes(1_500_000)))
        with workspace.open("fits once") as file:
            assert len(file.read()) == 1_500_000


@on_board
def test_a_master_connection_of_the_users_own_is_used_and_left_running(rig, tmp_path_factory):
    control = tmp_path_factory.mktemp("m") / "s"
    rig.config.write_text(rig.config.read_text() + f"ControlPath {control}\n")
    with subprocess.Popen(["ssh", "-M", "-N", "board"]) as master:
        try:
            wait_until(control.exists)
            (rig.root / "etc/authorized_keys").write_text("")  # As if a password had been typed.
            with RemoteSession(open_link(rig.via)) as session:
                forward = session.link.forward(2222, port := free_port())
                with socket.create_connection(("127.0.0.1", port)) as tunnel:
                    assert tunnel.recv(4) == b"SSH-"
                forward.guard.fire()
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", port))
            assert master.poll() is None
        finally:
            with suppress(ProcessLookupError):
                master.terminate()


@pytest.mark.parametrize(
    "via",
    [
        "ssh://", "ssh://-oProxyCommand=x", "ssh://-l@host", "ssh://a b", "ssh://host:port",
        "ssh://host:0", "ssh://host:70000", "ssh://$(id)", "ssh://host/a:b", "ssh://host/a%0Ab",
        "ssh://host?x", "adb://", "adb://-d", "adb://a b", "telnet://host", "ssh:host",
    ],
)  # fmt: skip
def test_a_bad_address_is_refused_before_any_tool_runs(via):
    with pytest.raises(InputError):
        check_via(via, None)


def test_a_password_is_refused_and_not_repeated():
    with pytest.raises(InputError, match="ssh-copy-id") as refusal:
        check_via("ssh://root:hunter2@board", None)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("via", "ending", "folder"),
    [
        ("ssh://Rack_1", ["Rack_1", "true"], ""),
        ("ssh://me@[::1]:2200/mnt/my%20disk/", ["-p", "2200", "me@::1", "true"], "/mnt/my disk"),
        ("adb://10.0.0.7:5555/mnt", ["10.0.0.7:5555", "shell", "-T", "-e", "none", "true"], "/mnt"),
        ("adb://R58M", ["R58M", "shell", "-T", "-e", "none", "true"], "/data/local/tmp"),
    ],
)
def test_an_address_becomes_the_tools_arguments(via, ending, folder):
    link = open_link(via)
    assert (link.command("true")[-len(ending) :], link.folder) == (ending, folder)


@on_board
def test_a_link_that_dropped_while_idle_costs_no_failure(rig, tmp_path):
    source = stored(tmp_path, b"weights")
    with closing(RemoteTransport(open_link(rig.via), None)) as transport:
        transport.workspace().add("file", source)
        rig.drop_link()
        wait_until(rig.is_idle)
        workspace = transport.workspace()
        workspace.add("file", source)
        with workspace.open("file") as file:
            assert file.read() == b"weights"
