"""What every transport must do. ssh and adb are tried on several userlands, all of them real."""

import os
import random
import secrets
import threading
from contextlib import ExitStack, closing

import pytest

from crossrig_devices.errors import DeviceLost, DeviceUnavailable
from crossrig_devices.probe import own_features, own_target
from crossrig_devices.targets import TARGETS
from crossrig_devices.transports import open_transport
from crossrig_devices.transports.base import Exit, WorkspaceEntry
from tests.remote.rigs import Board, DropbearBoard, ForkingPhone, Phone, Server
from tests.support import sampled, wait_until
from tests.transports.support import DEADLINE, finish, marked, read, stored, subject

RIGS = {
    "ssh-busybox": Board,
    "ssh-debian": Server,
    "ssh-dropbear": DropbearBoard,
    "adb": Phone,
    "adb-forking-setsid": ForkingPhone,
}
KINDS = ["local", "qemu", *RIGS]
AWKWARD = [
    "two words", "", "it's", 'say "hi"', "$(touch pwned)", "`touch pwned`", "$HOME", "a\\b\\",
    "line\nbreak\n", "\t", "*", "; exit 3 #", "-n", "~", "!!", "%s", "a=b", "naïve ☃",
    os.fsdecode(bytes(range(1, 256))),
]  # fmt: skip


class Device:
    def __init__(self, kind, folder, stack):
        self.rig = stack.enter_context(RIGS[kind](folder)) if kind in RIGS else None
        self.via = self.rig.via if self.rig else kind
        self.target = TARGETS["powerpc"] if kind == "qemu" else own_target()
        self.work_dir = folder / "work"
        self.work_dir.mkdir()


@pytest.fixture(scope="module", params=sampled(KINDS, 0, always=set(KINDS) - {"ssh-dropbear"}))
def bench(request, tmp_path_factory):
    with ExitStack() as stack:
        yield Device(request.param, tmp_path_factory.mktemp("rig"), stack)


@pytest.fixture
def transport(bench, monkeypatch):
    if bench.rig:
        monkeypatch.setenv("PATH", bench.rig.env["PATH"])
    with closing(open_transport(bench.via, bench.target, bench.work_dir)) as transport:
        yield transport


@pytest.fixture
def workspace(bench, transport):
    workspace = transport.workspace()
    workspace.add("subject", subject(bench.target), executable=True)
    return workspace


def run(workspace, *args, env=None, stdin=b""):
    return finish(workspace.start("subject", args, env or {}), stdin)


def fields(output):
    return [os.fsdecode(field) for field in output.split(b"\0")[:-1]]


def start_family(workspace, then):
    mark = secrets.token_hex(8)
    process = workspace.start("subject", ["spawn", then, mark], {})
    assert read(process, 6) == b"ready\n"
    return process, mark


def test_probe_tells_the_target_and_whether_it_is_emulated(bench, transport):
    facts = transport.probe()
    assert facts.target == bench.target
    assert facts.emulated or bench.via != "qemu"
    assert facts.system
    assert facts.memory_bytes > 1 << 20
    if bench.via != "qemu":
        assert facts.features == own_features(bench.target)[0] != ()
        wrong = open_transport(bench.via, TARGETS["s390x"], bench.work_dir)
        with closing(wrong), pytest.raises(DeviceUnavailable, match="not s390x"):
            wrong.probe()


def test_arguments_and_environment_arrive_as_they_are(workspace):
    args = [*AWKWARD, "x" * 100_000]
    ended, output, errors = run(workspace, "args", *args)
    assert (ended, fields(output), errors) == (Exit(), args, b"")
    env = {f"V{number}": value for number, value in enumerate(AWKWARD)}
    assert fields(run(workspace, "env", *env, "V", env=env)[1]) == [*AWKWARD, "(unset)"]
    assert workspace.open("pwned") is None


def test_streams_are_binary_and_separate(workspace):
    every_byte = bytes(range(256))
    assert run(workspace, "bytes") == (Exit(), every_byte, every_byte[::-1])
    data = b"\r\n~.\n\x04\x03" + random.Random(0).randbytes(3 << 20)
    assert run(workspace, "cat", stdin=data) == (Exit(), data, b"")


def test_a_conversation_is_not_held_up_by_buffers(workspace):
    with closing(workspace.start("subject", ["lines"], {})) as process:
        for byte in (b"a", b"\0", b"\n"):
            os.write(process.stdin, byte)
            assert read(process, 1) == byte


def test_input_that_is_never_read_does_not_hide_the_exit(workspace):
    assert run(workspace, "exit", "7", stdin=bytes(8 << 20))[0] == Exit(7)


@pytest.mark.parametrize("bench", KINDS, indirect=True)
def test_exit_statuses_are_not_mistaken_for_signals_or_a_dropped_link(bench, workspace):
    for status in (0, 1, 100, 102, 127, 139, 255):
        assert run(workspace, "exit", str(status)) == (Exit(status), b"", b"")
    assert run(workspace, "segv")[0] == Exit(signal="SIGSEGV")
    assert run(workspace, "abort")[0] == Exit(signal="SIGABRT")


def test_a_timeout_kills_the_program_and_all_that_it_started(workspace):
    process, mark = start_family(workspace, "hang")
    with closing(process):
        assert process.wait(0.2) is None
        assert len(marked(mark)) == 3
        killer = threading.Thread(target=process.kill)
        killer.start()
        assert process.wait(DEADLINE) == Exit(signal="SIGKILL")
        killer.join()
        wait_until(lambda: not marked(mark))
    process.kill()


def test_what_a_program_leaves_running_ends_with_it(workspace):
    process, mark = start_family(workspace, "exit")
    with closing(process):
        assert process.wait(DEADLINE) == Exit()
    wait_until(lambda: not marked(mark))


def test_killing_one_program_spares_another(workspace):
    (first, _), (second, mark) = (start_family(workspace, "hang") for _ in range(2))
    with closing(second):
        first.close()
        assert len(marked(mark)) == 3


@pytest.mark.parametrize("name", ["deep/er/it's a $(name) *", "-n", "a=b\n"])
def test_files_go_there_and_back_under_any_name(bench, workspace, tmp_path, name):
    data = random.Random(1).randbytes(300_000)
    workspace.add(name, stored(tmp_path, data))
    assert run(workspace, "cat", name)[1] == data
    run(workspace, "save", name, stdin=data[::-1])
    with workspace.open(name) as file:
        assert file.read() == data[::-1]
    workspace.add(name, subject(bench.target), executable=True)
    assert finish(workspace.start(name, ["exit", "9"], {}))[0] == Exit(9)


def test_each_workspace_has_its_own_copy(transport, workspace, tmp_path):
    source, other = stored(tmp_path, b"original"), transport.workspace()
    workspace.add("input", source)
    workspace.add("empty", stored(tmp_path, b""))
    assert run(workspace, "save", "input", stdin=b"damaged")[0] == Exit()
    assert other.open("input") is None
    other.add("input", source)
    with other.open("input") as copy, workspace.open("empty") as empty:
        assert (copy.read(), source.read_bytes(), empty.read()) == (b"original", b"original", b"")


def test_a_folder_lists_its_files_links_and_empty_folders(workspace, tmp_path):
    def listed(folder, kind):
        return {entry.name for entry in workspace.entries(folder) if entry.kind == kind}

    names = ["-d/.hidden", "-d/deep/a b\n*", "-d/..c"]
    for name in names:
        workspace.add(name, stored(tmp_path, b""))
    assert run(workspace, "traps")[0] == Exit()
    assert listed("-d", "file") == set(names)
    assert listed("-d", "folder") == set()
    assert set(names) < listed(".", "file")
    assert not {"outside", "door/version", "loop", "fifo"} & listed(".", "file")
    assert listed(".", "link") == {"outside", "door", "loop"}
    assert WorkspaceEntry("loop", "link", "loop") in workspace.entries(".")
    assert listed(".", "folder") - {"locked", "locked/inner"} == {"empty"}
    assert listed(".", "special") == listed("fifo", "special") == {"fifo"}
    # Root can read any folder.
    assert "locked" in listed(".", "unreadable") or "locked/inner" in listed(".", "folder")
    assert workspace.entries("door/version") == []
    assert workspace.entries("door") == workspace.entries("missing") == []


def test_only_regular_files_inside_the_folder_open(workspace):
    assert run(workspace, "traps")[0] == Exit()
    for name in ("missing", "outside", "door/version", "loop", "fifo", "locked"):
        assert workspace.open(name) is None, name


def test_closing_leaves_nothing(bench, transport, workspace):
    assert run(workspace, "traps")[0] == Exit()
    place = bench.rig.home if bench.rig else bench.work_dir
    before = set(place.rglob("fifo"))
    workspace.close()
    (gone,) = before - set(place.rglob("fifo"))
    assert not gone.parent.exists()
    transport.close()
    if bench.rig:
        assert not bench.rig.home.exists()
        wait_until(lambda: not bench.rig.running() and not bench.rig.clients())


def test_folders_of_any_depth_are_removed(bench, transport, workspace):
    """Past Python's stack, the longest path, and the usual limit on descriptors."""
    assert run(workspace, "nest", "1500", ".a b")[0] == Exit()
    place, pattern = (bench.rig.home, "sessions/*/*") if bench.rig else (bench.work_dir, "*")
    (deep,) = place.glob(f"{pattern}/.a b")
    workspace.close()
    assert not deep.parent.exists()


@pytest.mark.parametrize("bench", list(RIGS), indirect=True)
def test_a_dropped_link_is_not_exit_255(bench, transport, workspace):
    process, mark = start_family(workspace, "hang")
    bench.rig.drop_link()
    try:
        with pytest.raises(DeviceLost, match=bench.via):
            process.wait(DEADLINE)
        wait_until(lambda: not marked(mark))
        with pytest.raises(DeviceLost):
            process.close()
    finally:
        bench.rig.mend_link()
    assert transport.probe().target == bench.target
    again = transport.workspace()
    again.add("subject", subject(bench.target), executable=True)
    assert run(again, "exit", "255")[0] == Exit(255)
