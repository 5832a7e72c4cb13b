import json
import signal
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.agents import TOKEN, fetch
from tests.calls.fixtures import program, subject
from tests.support import wait_until


def test_metrics_and_the_log_say_who_ran_what(open_lab, start_agent, monkeypatch):
    monkeypatch.setenv("CROSSRIG_HOLDER", 'job "7"\n')
    agent = start_agent("--metrics", "127.0.0.1:0")
    with open_lab(board=agent.entry()).lease() as device:
        device.run(program(), ["exit", "3"], env={"PASSWORD": "hunter2"})
        assert len(list(device.load(subject()).map("tick", [()] * 100))) == 100
        text = fetch(f"http://{agent.events('metrics_served')[0]['address']}/metrics")
    metrics = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    sizes = program().stat().st_size + subject().path.stat().st_size
    assert metrics["crossrig_upload_bytes_total",] == metrics["crossrig_store_bytes",] == sizes
    assert metrics["crossrig_calls_total",] == 100
    assert metrics["crossrig_leases",] == metrics["crossrig_state", "ready"] == 1
    (started,), (ended,) = agent.events("run_started"), agent.events("run_ended")
    assert (started["holder"], started["args"], ended["status"]) == ('job "7"\n', ["exit", "3"], 3)
    for secret in (TOKEN, "hunter2"):
        assert secret not in agent.log_file.read_text() + text


@pytest.mark.slow
def test_devices_shows_state_holder_and_queue(open_lab, start_agent, cli, threads, monkeypatch):
    monkeypatch.setenv("CROSSRIG_HOLDER", "job\x1b[2J")
    agent, down = start_agent(), start_agent()
    down.kill()
    lab = open_lab(board=agent.entry(), down=down.entry(), liar=agent.entry(target="armv7"))
    with lab.lease("board"):
        waiter = threads.submit(lambda: lab.lease("board", priority=4).release())
        wait_until(lambda: agent.describe().waiting)
        done = cli("devices", "--lab", open_lab.path)
        rows = json.loads(cli("devices", "--json", "--lab", open_lab.path).stdout)["devices"]
    waiter.result()
    assert done.returncode == 3
    assert "#1 job\\x1b[2J" in done.stdout
    assert "board: waiting: #2 job" in done.stdout
    assert "down: cannot reach the agent" in done.stdout
    assert [row["state"] for row in rows] == ["leased", "unreachable", "mismatched"]
    assert rows[0]["queue"][0]["priority"] == 4


@pytest.mark.slow
def test_watch_follows_a_change(open_lab, start_agent):
    lab = open_lab(board=start_agent().entry())
    argv = [sys.executable, "-m", "crossrig", "devices", "--json", "--watch", "0.1"]
    with subprocess.Popen([*argv, "--lab", open_lab.path], stdout=subprocess.PIPE) as watcher:
        try:
            states = (json.loads(line)["devices"][0]["state"] for line in watcher.stdout)
            assert next(states) == "free"
            with lab.lease():
                wait_until(lambda: next(states) == "leased")
        finally:
            watcher.send_signal(signal.SIGTERM)


def test_a_device_without_its_token_is_not_called_unreachable(open_lab, start_agent, cli, tmp_path):
    agent = start_agent()
    (tmp_path / "wrong").write_text("another token")
    open_lab(**{name: agent.entry(token_file=str(tmp_path / name)) for name in ("absent", "wrong")})
    done = cli("devices", "--json", "--lab", open_lab.path)
    rows = json.loads(done.stdout)["devices"]
    assert (done.returncode, [row["state"] for row in rows]) == (3, ["unauthorized"] * 2)
    assert all("token" in row["problem"] for row in rows)
    (tmp_path / "wrong").write_text(agent.token_file.read_text() + "\r\n", "utf-16")
    with open_lab(a=agent.entry(token_file=str(tmp_path / "wrong"))).lease("a") as device:
        assert device.name == "a"
