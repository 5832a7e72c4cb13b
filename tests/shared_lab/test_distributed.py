"""`crossrig check` with its agents and workers on other hosts, which are network namespaces."""

import contextlib
import functools
import json
import os
import subprocess
import sys

import pytest

import crossrig
from crossrig.cases.suite import Job
from crossrig_devices.cache import cache_dir
from tests.calls.fixtures import program
from tests.checking import check_parts
from tests.shared_lab.slowed import slowed
from tests.support import is_running, wait_until, write_lab

pytestmark = pytest.mark.slow


@pytest.fixture
def add_board(network, start_agent):
    def add(*flags):
        host = network.add_host()
        listen = f"{host.address}:7357"
        host.agent = start_agent("--insecure", *flags, listen=listen, prefix=host.enter)
        return host

    return add


@pytest.fixture
def start_check(network, tmp_path):
    """Gives a function that waits for the exit status and the report."""
    with contextlib.ExitStack() as undo:

        def start(*args):
            argv = [sys.executable, "-m", "crossrig", "check", "--lab=lab.toml", "--json=out.json"]
            process = subprocess.Popen([*network.hub.enter, *argv, *args], cwd=tmp_path)
            undo.callback(process.wait)
            undo.callback(process.kill)
            return lambda: (process.wait(240), json.loads((tmp_path / "out.json").read_text()))

        yield start


@functools.cache
def cases_in_params():
    """Those of an undisturbed run on one kind of device."""
    with crossrig.Lab.open() as lab:
        return check_parts(lab, "x86_64", Job(), "params").total("passed")


WAIT_FOR_CALLS = """
from tests.agents import fetch
from tests.support import wait_until

def calls():
    text = fetch("http://127.0.0.1:9357")
    return float(text.partition("\\ncrossrig_calls_total ")[2].split()[0])

wait_until(lambda: calls() > 2000, 600)
print("in a part", flush=True)
"""


def cut_off_in_a_part(board):
    """Waits until the board is some way into its second part, so that it has passed some cases.

    One process does all the polling: on a busy machine, Python takes as long to start as a part
    takes to run.
    """
    argv = [*board.enter, sys.executable, "-c", WAIT_FOR_CALLS]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as watcher:
        assert watcher.stdout.readline() == "in a part\n"
        board.cut_off()


@pytest.mark.parametrize("spare", [True, False], ids=["a like device", "none"])
def test_a_partition_in_the_middle_of_a_check(add_board, start_check, tmp_path, spare):
    doomed = add_board("--heartbeat-timeout", 5, "--metrics", "127.0.0.1:9357")
    devices = {"doomed": doomed.agent.entry(pool="p")}
    if spare:
        devices["spare"] = add_board().agent.entry(pool="p")
    write_lab(tmp_path / "lab.toml", **devices)
    finish = start_check("--suite", "params", slowed(1000))
    cut_off_in_a_part(doomed)
    status, report = finish()
    counts = {device["name"]: device["suites"]["params"] for device in report["devices"]}
    assert (status, report["verdict"]) == ((0, "pass") if spare else (3, "incomplete"))
    assert counts["doomed"]["passed"] > 0
    assert "lost during the run" in report["devices"][0]["notes"][0]
    assert (counts["doomed"]["not_run"] > 0) != spare
    total = sum(sum(each.values()) for each in counts.values())
    # With no other device to tell their sizes, parts that did not run count as one case each.
    assert total == cases_in_params() if spare else total < cases_in_params()


def test_a_remote_worker_needs_no_shared_cache(network, add_board, start_check, tmp_path):
    board, remote = add_board(), network.add_host()
    write_lab(
        tmp_path / "lab.toml", board=board.agent.entry(), ppc={"via": "qemu", "target": "powerpc"}
    )
    home = tmp_path / "remote"
    home.mkdir()
    hide_cache = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"']
    enter = [*remote.enter, *hide_cache, cache_dir()]
    with subprocess.Popen(
        [*enter, sys.executable, "-u", "-m", "execnet.script.socketserver", ":8888"],
        cwd=home,
        env={**os.environ, "CROSSRIG_CACHE_DIR": str(home / "cache")},
        stdout=subprocess.PIPE,
    ) as worker:
        try:
            worker.stdout.readline()
            status, report = start_check("--suite=params", f"--tx=socket={remote.address}:8888")()
        finally:
            worker.kill()
    assert status == 0
    assert [device["suites"]["params"]["passed"] > 300 for device in report["devices"]] == [
        True
    ] * 2
    assert len(list(home.glob("cache/build/files/*/artifact"))) == 2
    peers = {event["peer"].split(":")[1] for event in board.agent.events("lease_requested")}
    assert peers == {remote.address}


def test_a_holder_cut_off_in_a_stream_of_output_frees_the_device(
    network, add_board, open_lab, start_holder
):
    board, desk = add_board("--heartbeat-timeout", 3), network.add_host()
    open_lab(board=board.agent.entry())
    holder, pid = start_holder("spew", desk.enter)
    desk.cut_off()
    wait_until(lambda: board.agent.events("lease_ended"))
    argv = [sys.executable, "-m", "crossrig", "run", "--lab", open_lab.path, "--queue-timeout=20"]
    subprocess.run([*network.hub.enter, *argv, program()], check=True)
    assert not is_running(pid)
    assert holder.wait(60) == 0
    assert holder.stdout.read().count("lost: board") == 2


def test_an_upload_into_a_partition_does_not_hang(network, add_board, open_lab, tmp_path):
    board = add_board("--heartbeat-timeout", 3)
    open_lab(board=board.agent.entry())
    with (tmp_path / "large").open("wb") as file:
        file.truncate(1 << 30)
    argv = [sys.executable, "-m", "crossrig", "run", "--lab", open_lab.path, "--input", file.name]
    with subprocess.Popen([*network.hub.enter, *argv, program()], stderr=subprocess.PIPE) as client:
        try:
            partial = board.agent.state / "store/partial"
            wait_until(lambda: board.agent.events("file_stored") and any(partial.iterdir()), 300)
            board.cut_off()
            assert client.wait(60) == 3
            assert b"cannot reach the agent" in client.stderr.read()
        finally:
            client.kill()
