"""The operator's commands round each lease, and what an agent tells of changes of state."""

import http.server
import json
import subprocess
import sys
import threading

import pytest

import crossrig
from crossrig_rpc.agent import main as agent_main
from crossrig_rpc.notify import Notifier
from tests.calls.fixtures import program
from tests.support import wait_until

pytestmark = pytest.mark.slow


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def hooked(start_agent, tmp_path):
    """A hook logs to `log`, waits while `NAME.HOOK.wait` exists, and fails if `.fail` does."""

    def start(name, *flags):
        for hook in ("prepare", "cleanup"):
            switch = tmp_path / f"{name}.{hook}"
            command = (
                f'echo "$CROSSRIG_DEVICE {hook} $CROSSRIG_LEASE" >> {tmp_path}/log; '
                f"while [ -e {switch}.wait ]; do sleep 0.02; done; ! cat {switch}.fail 2>/dev/null"
            )
            flags = (*flags, f"--{hook}-command", command)
        return start_agent("--name", name, *flags)

    return start


def test_hooks_run_round_a_lease_and_nobody_gets_in_meanwhile(hooked, open_lab, tmp_path, cli):
    agent, log = hooked("a"), tmp_path / "log"
    lab = open_lab(a=agent.entry())
    with lab.lease(timeout=0) as device:  # The time to prepare is not time in the queue.
        assert lines(log) == ["a prepare 1"]
        assert device.run(program()).returncode == 0
    assert lines(log) == ["a prepare 1", "a cleanup 1"]

    # A client that dies in mid-flash does not cut the flash short.
    (wait := tmp_path / "a.prepare.wait").touch()
    argv = [sys.executable, "-m", "crossrig", "hold", "a", "--lab", open_lab.path]
    with subprocess.Popen(argv) as client:
        wait_until(lambda: len(lines(log)) == 3)
        assert agent.describe().holders[0].activity == "preparing"
        client.kill()
    wait_until(lambda: agent.describe().holders[0].activity == "cleaning")
    with pytest.raises(crossrig.DeviceUnavailable, match="being cleaned up after"):
        lab.lease(timeout=0)
    drain = "devices", "drain", "a", "--wait", "--lab", open_lab.path
    done = cli(*drain, "--timeout=0.1")
    assert (done.returncode, "waiting for #2" in done.stderr) == (3, True)
    assert len(lines(log)) == 3
    threading.Timer(1, wait.unlink).start()
    done = cli(*drain, "--json")
    (row,) = json.loads(done.stdout)["devices"]
    assert (done.returncode, row["state"], row["agent_version"]) == (
        0,
        "drained",
        crossrig.__version__,
    )
    assert lines(log)[3:] == ["a cleanup 2"]


def test_what_a_killed_agent_left_is_cleaned_up_and_no_number_is_used_twice(
    hooked, open_lab, tmp_path
):
    agent = hooked("a")
    open_lab(a=agent.entry()).lease()
    agent.kill()
    agent.start()
    with open_lab(a=agent.entry()).lease():
        assert lines(tmp_path / "log") == ["a prepare 1", "a cleanup ", "a prepare 101"]


def test_a_hook_that_fails_quarantines_the_device_and_the_job_goes_to_another(
    hooked, open_lab, tmp_path
):
    told = tmp_path / "told"
    notify = f'echo "$CROSSRIG_PREVIOUS>$CROSSRIG_STATE $CROSSRIG_REASON" >> {told}'
    agents = {"a": hooked("a", "--notify-command", notify), "b": hooked("b")}
    lab = open_lab(**{name: agent.entry(pool="boards") for name, agent in agents.items()})
    with lab.lease("boards") as device:
        assert lines(tmp_path / "log") == [f"{device.name} prepare 1"], "the other is left alone"

    (fault := tmp_path / "a.prepare.fail").write_text("no such image")
    for _ in range(60):  # A client tries a pool's devices in random order.
        with lab.lease("boards") as device:
            assert device.name == "b"
        if agents["a"].events("quarantined"):
            break
    wait_until(lambda: agents["a"].events("recovery_failed"))
    assert not agents["a"].events("recovered"), "its probe passes, but its hook does not"
    fault.unlink()
    wait_until(lambda: agents["a"].events("recovered"))

    with lab.lease("a"):
        (tmp_path / "a.cleanup.fail").write_text("cannot wipe")
    assert "the cleanup command failed: cannot wipe" in agents["a"].describe().state_reason
    agents["a"].stop()
    changes = [line.split()[0] for line in lines(told)]
    assert changes == [
        *("stopped>ready", "ready>quarantined", "quarantined>ready"),
        *("ready>quarantined", "quarantined>stopped"),
    ]
    assert lines(told)[1].endswith("the prepare command failed: no such image")


def test_hooks_are_refused_where_they_would_wipe_another_holders_work(capsys):
    assert agent_main.main(["--slots=2", "--cleanup-command=true"]) == 2
    assert "need --slots 1" in capsys.readouterr().err


def test_a_webhook_gets_each_change_in_order_and_is_tried_again():
    received, failures = [], []

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(503 if len(received) == 1 else 200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        notifier = Notifier("exit 4", f"http://127.0.0.1:{server.server_port}/x", failures.append)
        for state in ("quarantined", "quarantined", "ready"):
            notifier.report("board", state, "$(fan)" if state == "quarantined" else "")
        wait_until(lambda: len(received) == 3)
        notifier.close()
        server.shutdown()
    texts = [change["text"] for change in received]
    assert texts == [*["board is quarantined: $(fan)"] * 2, "board is ready"]
    assert failures == ["--notify-command failed: exit status 4"] * 2
