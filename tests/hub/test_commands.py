"""Starting a hub or its demo, sending runs, and the mistakes that people make."""

import contextlib
import json
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import crossrig
from crossrig.cli import main, make_parser
from crossrig_rpc.agent import main as agent
from crossrig_rpc.hub.client import HubClient
from crossrig_rpc.hub.url import TOKEN_VARIABLE, parse_hub_url
from tests.hub.hubs import Visitor, a_run
from tests.hub.pretend import PretendAgent
from tests.support import descendants, is_running, wait_until


@pytest.fixture
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CROSSRIG_STATE_DIR", str(tmp_path))
    for name in (TOKEN_VARIABLE, "CROSSRIG_TOKEN_FILE", "CROSSRIG_LAB"):
        monkeypatch.delenv(name, raising=False)
    Path("t").write_text("token")


@pytest.mark.usefixtures("in_folder")
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("hub --listen 0.0.0.0", "without TLS"),
        ("hub --tls-cert t", "both --tls-cert and --tls-key"),
        ("hub --max-history 20", "1M or more"),
        ("hub --demo --state-dir mine", "makes its own files"),
        ("devices --lab hub://127.0.0.1?token_file=t", "a token of its own"),
        ("devices --lab hub://127.0.0.1?hub_token_file=t", "Add ?token_file=FILE"),
        ("devices --lab hub://127.0.0.1?hub_token=secret", "one of hub_token_file, ca"),
        ("devices --lab hub://me:secret@127.0.0.1", "takes no user"),
        ("devices --lab hubs://127.0.0.1?hub_token_file=t&token_file=t&ca=t", "not a PEM file"),
        ("devices history board", "a hub keeps the history"),
        ("check --no-settings --send", "say where to send"),
        ("check --no-settings --send hub://127.0.0.1?hub_token_file=none", "cannot read the token"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(capsys, line, words):
    assert main(line.split()) == 2
    said = capsys.readouterr().err
    assert words in said
    assert "secret" not in said


@pytest.mark.usefixtures("in_folder")
@pytest.mark.parametrize(
    ("scheme", "words"), [("hub", "Give hubs://"), ("hubs", "Give --tls-cert and --tls-key")]
)
def test_an_agent_shows_no_token_to_a_network_unless_told_to(capsys, scheme, words):
    # With no --token-file, it would stop before dialling even if this check let it by.
    assert agent.main(["--connect", f"{scheme}://hub.invalid?hub_token_file=t"]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.exhaustive
def test_a_second_hub_is_refused_its_folder_and_its_port(shared_hub, cli, tmp_path):
    done = cli("hub", "--state-dir", shared_hub.folder, "--listen=127.0.0.1:0")
    assert (done.returncode, "another hub is using" in done.stderr) == (2, True)
    done = cli("hub", "--state-dir", tmp_path, "--listen", shared_hub.address)
    assert (done.returncode, "cannot listen on" in done.stderr) == (2, True)


def test_a_hub_that_cannot_write_goes_on_relaying_and_says_so(shared_hub):
    process, vera = psutil.Process(shared_hub.process.pid), Visitor(shared_hub, "vera")
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (4096, limits[1]))
    with crossrig.Lab.open(shared_hub.lab()) as lab:
        try:
            with pytest.raises(crossrig.DeviceUnavailable, match="history cannot be written"):
                shared_hub.client().call("POST", "runs", a_run())
            with lab.lease("board") as device:
                device.put(b"unrecorded")
                wait_until(lambda: "(pid " in vera.ask("GET", "/").text)
            wait_until(lambda: "(pid " not in vera.ask("GET", "/").text)
            wait_until(lambda: "history cannot be written" in vera.ask("GET", "/").text)
        finally:
            process.rlimit(psutil.RLIMIT_FSIZE, limits)
        lab.lease("board").release()
    (gap,) = wait_until(lambda: shared_hub.history("board")["outages"])
    assert gap["kind"] == "unrecorded"


def test_the_systemd_unit_is_sound_and_its_command_can_be_read(tmp_path):
    unit = (Path(__file__).parents[2] / "examples/systemd/crossrig-hub.service").read_text()
    command = re.search("ExecStart=(.*)", unit.replace("\\\n", " "))[1].split()
    assert make_parser().parse_args(command[1:]).tls_key
    (tmp_path / "hub.service").write_text(unit.replace(command[0], sys.executable))
    argv = ["systemd-analyze", "verify", "--man=no", tmp_path / "hub.service"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, "hub.service" in done.stderr) == (0, False), done.stderr


def test_times_from_a_board_with_no_clock_are_corrected(shared_hub):
    with contextlib.closing(PretendAgent(shared_hub, "old", clock=3600 - time.time())) as board:
        board.lease("ci", 100, 40)
        board.flush()
        (lease,) = wait_until(lambda: shared_hub.history("old")["leases"])
    assert lease["ended"] - lease["started"] == pytest.approx(40, abs=1)
    assert time.time() - lease["started"] == pytest.approx(100, abs=30)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_real_runs_mark_the_device_that_fails_what_its_twin_passes(shared_hub, cli, tmp_path):
    """One artifact gives wrong answers only under the agent whose folder is named `sick`."""
    (tmp_path / "sick.c").write_text(
        "#include <fenv.h>\n#include <string.h>\n#include <unistd.h>\n"
        "__attribute__((constructor)) static void fall_ill(void) {\n"
        "  char here[4096];\n"
        '  if (getcwd(here, sizeof here) && strstr(here, "/sick-")) fesetround(FE_UPWARD);\n}\n'
    )
    kernels = Path(__file__).parents[1] / "project/kernels.c"
    flags = "--lab", shared_hub.lab(), "--suite=broadcast", "--subject", kernels, "sick.c", "--send"
    for name, status in (("sick", 1), ("well", 0)):
        shared_hub.add_agent(name, "--pool=twins")
        assert "fails alone" not in Visitor(shared_hub, "vera").ask("GET", "/").text
        done = cli("check", *flags, "--device", name, cwd=tmp_path)
        assert done.returncode == status, done.stdout + done.stderr
    vera = Visitor(shared_hub, "vera")
    wait_until(lambda: "cases, well passed" in vera.ask("GET", "/devices/sick").text)
    assert "others of its pool" not in vera.ask("GET", "/devices/well").text
    run = shared_hub.history("sick")["runs"][0]
    report = json.loads(vera.ask("GET", f"/runs/{run['id']}/report.json").text)
    assert (run["user"], run["verdict"], run["failed"]) == ("uma", "fail", len(report["failures"]))


@pytest.mark.slow
@pytest.mark.parametrize("waits", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_the_demo_has_emulated_devices_and_leaves_nothing_behind(waits):
    argv = [sys.executable, "-m", "crossrig", "hub", "--demo", "--listen=127.0.0.1:0"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as demo:
        try:
            _, sign_in, hint = (demo.stdout.readline() for _ in range(3))
            url = parse_hub_url(shlex.split(hint)[-1])
            hub = HubClient(url.read_files())
            assert re.fullmatch(rf"Sign in at {url.page}/sign-in#{hub.hub.token}\n", sign_in)
            assert [missing for _, missing in hub.entries()] == [False] * 5

            def runs():
                pages = (hub.call("GET", f"devices/board{n}/history") for n in (1, 2))
                time.sleep(0.5)
                return [run["verdict"] for page in pages for run in page["runs"]]

            assert not waits or set(wait_until(runs, 900)) == {"pass"}
            children = descendants(demo.pid)
        finally:
            demo.terminate()
    assert demo.returncode == 0
    wait_until(lambda: not any(map(is_running, children)))
    assert not url.files["hub_token_file"].parent.exists()
