"""`Device.start`, folders that last, and forwarded ports, on each kind of link and gRPC stack."""

import contextlib
import os
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import crossrig
from tests.agents import Agent
from tests.calls.fixtures import program
from tests.remote.rigs import Board, Phone
from tests.support import is_running, sampled, wait_until, write_lab

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/two_devices"
KINDS = {
    "local-grpclib": ["--stack=grpclib"],
    "qemu": ["--via=qemu", "--target=powerpc"],
    "ssh": Board,
    "adb": Phone,
}


@pytest.fixture(scope="module", params=sampled(KINDS, 0, always=["local-grpclib", "qemu", "ssh"]))
def bench(request, tmp_path_factory):
    folder, kind = tmp_path_factory.mktemp("bench"), KINDS[request.param]
    with contextlib.ExitStack() as undo:
        rig = None if isinstance(kind, list) else undo.enter_context(kind(folder))
        flags, env = (["--via", rig.via], os.environ | rig.env) if rig else (kind, None)
        agent = Agent(folder / "agent", *flags, env=env)
        undo.callback(agent.stop)
        agent.kind, agent.rig = request.param, rig
        agent.work = rig.home if rig else agent.state / "work"
        lab = write_lab(folder / "lab.toml", dut=agent.entry())
        agent.lab = undo.enter_context(crossrig.Lab.open(lab))
        yield agent
        assert not agent.events("device_failed"), "a client's mistakes do not count against it"


@pytest.fixture
def dut(bench):
    with bench.lab.lease() as device:
        yield device


def test_a_process_takes_input_and_signals_and_is_waited_for(dut):
    with dut.start(program(dut.target), ["lines"]) as process:
        for number in (1, 2):
            process.write(f"line {number}\n")
            assert process.wait_for(r"^line (\d)$")[1] == str(number)
        with pytest.raises(crossrig.Timeout, match=r"did not print 'line 1'.* ends with"):
            process.wait_for("line 1", timeout=0.05)
        with pytest.raises(crossrig.Timeout, match="still running"):
            process.wait(0.05)
        process.write(data := os.urandom(150_000).hex().encode())
        process.close_stdin()
        assert process.wait().stdout == b"line 1\nline 2\n" + data
        with pytest.raises(AssertionError, match="exited with status 0 before it printed 'never'"):
            process.wait_for("never")
        with pytest.raises(BrokenPipeError):
            process.write("late")

    with dut.start(program(dut.target), ["hang"]) as process:
        process.wait_for(r"\d+\n")
        with pytest.raises(crossrig.InputError, match="not the name of a signal"):
            process.send_signal("TERM; reboot")
        assert process.returncode is None
        process.send_signal("SIGUSR1")
        assert process.wait().signal == "SIGUSR1"


def test_the_folder_lasts_for_the_lease_and_keeps_modes(bench, tmp_path):
    (sent := tmp_path / "tools/secret").parent.mkdir()
    sent.write_text("psst")
    sent.chmod(0o440)
    with bench.lab.lease() as dut:
        folder, tool = dut.folder, crossrig.OnDevice("./tools/tool")
        shutil.copy(program(dut.target), tmp_path / "tools/tool")
        (tmp_path / "tools/tool").chmod(0o751)
        folder.put(tmp_path / "tools")
        folder.put(crossrig.StoredFile(dut.put(b"stored")), "a")
        assert dut.run(tool, ["copy", "a", "b"], folder=folder).returncode == 0
        stored = crossrig.StoredFile(dut.put(program(dut.target)))
        assert dut.run(stored, ["copy", "b", "c"], folder=folder).returncode == 0
        assert folder.read("c") == b"stored"
        assert dut.run(stored, outputs=["c"]).files == {}, "without `folder`, it gets a new one"

        for _ in range(2):
            back = folder.get("tools", tmp_path / "back")
        modes = {path.name: path.stat().st_mode & 0o777 for path in back}
        assert modes == {"secret": 0o440, "tool": 0o751}
        with pytest.raises(FileNotFoundError, match="has no 'none'"):
            folder.get("none", tmp_path)
        with pytest.raises(crossrig.InputError, match="not a relative path"):
            folder.put(b"", "../out")
        with pytest.raises(crossrig.InputError, match="not in the store"):
            dut.run(crossrig.StoredFile("0" * 64))
        dut.start(tool, ["hang"], folder=folder).wait_for(r"\d")
        assert list(bench.work.rglob("secret"))
    assert not list(bench.work.rglob("secret"))
    with bench.lab.lease() as dut, pytest.raises(FileNotFoundError):
        dut.folder.read("c")


def test_its_own_commands_run_unless_they_would_be_the_hosts(bench, dut):
    shell = crossrig.OnDevice("sh"), ["-c", 'echo "$A" "$(cat in)"']
    if bench.kind == "qemu":
        with pytest.raises(crossrig.InputError, match="would run on the host"):
            dut.run(*shell)
    else:
        assert dut.run(*shell, env={"A": "a"}, inputs={"in": b"b"}).stdout == b"a b\n"
    with pytest.raises(crossrig.InputError, match=r"write crossrig\.OnDevice\('uname'\)"):
        dut.run("uname")


def test_a_forwarded_port_leads_to_the_device_until_the_block_ends(bench, dut):
    if bench.kind == "adb":
        # The rig's adb server listens in a network namespace that this test cannot reach.
        dut.forward(8000)
        assert "tcp:8000" in bench.rig.forwards()
        dut.release()
        assert bench.rig.forwards() == []
        return
    server = crossrig.build(EXAMPLE / "server.c", target=dut.target, program=True)
    with dut.start(server) as process:
        process.write("5\n")
        address = process.forward(int(process.wait_for(r"port (\d+)\n")[1]))
        for total in (7, 9):
            with socket.create_connection(address) as client, client.makefile("rb") as replies:
                client.sendall(struct.pack(">I", 2))
                client.shutdown(socket.SHUT_WR)
                assert replies.read() == struct.pack(">I", total)

    def refused():
        with socket.socket() as client:
            return client.connect_ex(address)

    wait_until(refused)


def test_leaving_the_block_kills_the_process_and_removes_its_folder(lab):
    with lab.lease("x86_64") as dut:
        with dut.start(program(), ["hang"]) as process:
            pid = int(process.wait_for(r"(\d+)\n")[1])
            folder = Path(f"/proc/{pid}/cwd").readlink()
        assert (is_running(pid), folder.exists(), process.returncode) == (False, False, -9)
        with pytest.raises(crossrig.BuildError, match="built for"):
            dut.start(program("powerpc"))


def test_a_large_output_is_never_held_in_memory(cli, tmp_path):
    # Unlike VmHWM, ru_maxrss would start at the size of the process that runs the tests.
    measure = (
        "import sys; from crossrig.cli import main; status = main(sys.argv[1:]); "
        "print(status, int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) >> 10)"
    )
    flags = "--device=native", "--output=big", "--on-device"
    argv = [sys.executable, "-c", measure, "run", *flags, "truncate", "-s", "400000000", "big"]
    status, mebibytes = map(int, subprocess.check_output(argv, cwd=tmp_path).split())
    assert (status, (tmp_path / "big").stat().st_size) == (0, 400_000_000)
    (tmp_path / "big").unlink()
    assert mebibytes < 200


def test_a_plain_program_can_be_sanitized(lab, tmp_path):
    source = tmp_path / "shift.c"
    source.write_text("int main(int count, char **words) { return !words || 1 << (count + 40); }")
    built = crossrig.build(source, target="powerpc", program=True, sanitize=True)
    with lab.lease("powerpc") as dut:
        done = dut.run(built)
    assert (done.signal, b"shift.c:1" in done.stderr) == ("SIGABRT", True), done


def test_a_failing_test_shows_what_it_ran(pytester):
    pytester.makepyfile(f"""
        def test_passes(device):
            device.run({str(program())!r}, ["args", "earlier"])

        def test_fails(device):
            device.start({str(program())!r}, ["hang"]).wait_for("\\n")
            device.run({str(program())!r}, ["args", "two words"], env={{"KEY": "hun" + "ter2"}})
            assert False
    """)
    result = pytester.runpytest_subprocess("--crossrig-device=x86_64")
    result.stdout.fnmatch_lines(
        [
            *("*ran on devices*", "x86_64$ ./* hang", "  stdout| *", "  it is still running"),
            *(
                "x86_64$ ./* args 'two words'",
                "  stdout| [[]two words]",
                "  it exited with status 0",
            ),
        ]
    )
    assert "[earlier]" not in result.stdout.str()
    assert "hunter2" not in result.stdout.str()


def test_the_example_with_a_server_on_a_board_and_a_client_on_another_device(tmp_path):
    with Board(tmp_path) as board:
        argv = [
            sys.executable,
            "-m",
            "pytest",
            "-pno:cacheprovider",
            "--crossrig-lab=lab.toml",
            ".",
        ]
        env = os.environ | board.env
        done = subprocess.run(argv, cwd=EXAMPLE, env=env, capture_output=True, text=True)
        assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout + done.stderr
        assert not (board.home.parent / "counter-service").exists(), "the cleanup command ran"
        wait_until(board.is_idle)
