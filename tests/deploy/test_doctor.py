import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.protocol.agents import Agent, command_for
from tests.remote.rigs import Board, Phone
from tests.support import wait_until, write_lab

on_board = pytest.mark.parametrize("rig", [Board], indirect=True)
on_phone = pytest.mark.parametrize("rig", [Phone], indirect=True)


def failures(report):
    """Each device's failing step, and its message. Nothing may follow it."""
    found = re.findall(r"(?m)^(\S+)\n(?:  ok .*\n)*  FAILED +(\S+) +(.*)\n(?!  )", report)
    for name, step, _ in found:
        assert f"{name} ({step})" in report.splitlines()[-1]
    return {name: f"{step}: {message}" for name, step, message in found}


def lab_flag(folder, **devices):
    return f"--lab={write_lab(folder / 'lab.toml', **devices)}"


def test_a_working_device_passes_every_step(cli):
    done = cli("doctor", "--device=powerpc64")
    assert done.returncode == 0
    assert re.findall(r"ok +(\w+)", done.stdout) == ["compiler", "emulator", "agent", "runner"]


def test_a_missing_compiler_or_emulator_comes_with_its_install_command(cli, tmp_path):
    env = {
        "PATH": str(tmp_path),
        "CROSSRIG_TOOLCHAIN": "gcc",
        "CROSSRIG_CC_POWERPC64": shutil.which("powerpc64-linux-gnu-gcc"),
    }
    done = cli("doctor", "--device=powerpc64,s390x", env=env)
    found = failures(done.stdout)
    assert done.returncode == 3
    assert re.match("emulator: .*apt-get install qemu-user-static", found["powerpc64"])
    assert re.match("compiler: .*apt-get install gcc-s390x-linux-gnu", found["s390x"])


def test_a_cache_that_cannot_be_written_names_its_variable(cli, tmp_path):
    (tmp_path / "file").touch()
    env = {"CROSSRIG_CACHE_DIR": str(tmp_path / "file/cache")}
    found = failures(cli("doctor", "--device=powerpc64", env=env).stdout)
    assert "Set CROSSRIG_CACHE_DIR" in found["powerpc64"]


def test_a_missing_ssh_or_adb_comes_with_its_install_command(cli, tmp_path):
    lab = lab_flag(tmp_path, board={"via": "ssh://board"}, phone={"via": "adb://serial"})
    found = failures(cli("doctor", lab, env={"PATH": str(tmp_path)}).stdout)
    assert found["board"].endswith("apt-get install openssh-client")
    assert found["phone"].endswith("apt-get install adb")


def test_a_running_agents_address_token_and_target_are_told_apart(cli, tmp_path):
    (tmp_path / "other").write_text("another token")
    with Agent(command_for("grpcio"), tmp_path) as agent, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        good = {"address": agent.address, "token_file": "token"}
        lab = lab_flag(
            tmp_path,
            good=good,
            away=good | {"address": f"127.0.0.1:{unused.getsockname()[1]}"},
            unread=good | {"token_file": "missing"},
            refused=good | {"token_file": "other"},
            mistaken=good | {"target": "powerpc64"},
        )
        found = failures(cli("doctor", lab).stdout)
    assert {name: text.partition(":")[0] for name, text in found.items()} == {
        "away": "reachable",
        "unread": "credentials",
        "refused": "credentials",
        "mistaken": "target",
    }


@on_board
def test_ssh_problems(rig):
    lab = lab_flag(
        rig.folder,
        good={"via": rig.via, "agent": "host"},
        stranger={"via": "ssh://nobody@board"},
        unknown={"via": "ssh://other-name"},
        noexec={"via": f"{rig.via}/noexec"},
        readonly={"via": f"{rig.via}/proc"},
        mistaken={"via": rig.via, "target": "powerpc64"},
    )
    found = failures(rig.run("doctor", lab, status=3)[0])
    assert "good" not in found
    assert re.match("credentials: .*ssh-copy-id nobody@board", found["stranger"])
    assert re.match("credentials: .*accept its key", found["unknown"])
    assert re.match("folder: .*noexec.*ssh://board/some/folder", found["noexec"])
    assert re.match("folder: cannot make a folder", found["readonly"])
    assert re.match("target: .*not powerpc64", found["mistaken"])
    wait_until(rig.is_idle)


@pytest.mark.slow
@on_phone
def test_adb_problems(rig):
    script = Path(__file__).with_name("unwilling_phones.py")
    serials = {"unauthorized": "127.0.0.1:5602", "offline": "127.0.0.1:5603"}
    serials["device"] = "127.0.0.1:5604"
    with subprocess.Popen([*rig.prefix, sys.executable, script], stdin=subprocess.PIPE):
        wait_until(lambda: {5602, 5603, 5604} <= rig.listening())
        waiting = [subprocess.Popen(["adb", "connect", serial]) for serial in serials.values()]
        try:
            for state, serial in serials.items():
                wait_until(lambda line=f"{serial}\t{state}": line in rig.tool("adb", "devices"))
            lab = lab_flag(
                rig.folder,
                **{state: {"via": f"adb://{serial}"} for state, serial in serials.items()},
                absent={"via": "adb://R58M123"},
                noexec={"via": f"{rig.via}/noexec"},
            )
            found = failures(rig.run("doctor", lab, status=3)[0])
        finally:
            for connect in waiting:
                connect.kill()
                connect.wait()
    assert re.match("credentials: .*unauthorized.*Allow USB debugging", found["unauthorized"])
    assert re.match("reachable: .*offline.*adb reconnect", found["offline"])
    assert re.match("reachable: .*adbd is too old.*Linux board, use ssh", found["device"])
    assert re.match("reachable: .*not found.*adb devices", found["absent"])
    assert re.match("folder: .*noexec", found["noexec"])
