"""What users stored with commit 4cacc35 still opens. write_stored.py says how it was made."""

import fcntl
import hashlib
import json
import re
import shutil
import subprocess
import sys

import pytest

import crossrig
from tests.agents import TOKEN, Etcd, fetch
from tests.compat.write_stored import REPORTED_RUN, STORED, STORED_TEXT, join_request

# For each kind of expectation, flags with which subject.c fails it. None keeps the file's own.
REPLAYS = {
    "aligned": "-DLOADER=3",
    "computes": None,
    "damaged": "-DLOADER=1",
    "loads": "-DLOADER=1",
    "misordered": "-DLOADER=4",
    "odd": None,
    "refuses": None,
    "saves": None,
    "survives": None,
    "tensors": "-DLOADER=4",
}


@pytest.fixture(params=[STORED, STORED.with_name("stored_d9b22fe")], ids=["4cacc35", "d9b22fe"])
def stored(request):
    """For the formats of which both commits left a file."""
    return request.param


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(STORED, tmp_path / "project")


def test_a_lab_file_gives_the_same_devices(project, start_agent):
    agent, path = start_agent(), project / "lab.toml"
    path.write_text(path.read_text().replace("127.0.0.1:7357", agent.address))
    (project / "rack1.token").write_text(TOKEN)
    with crossrig.Lab.open(path) as lab:
        assert lab.names() == ["desk", "ppc", "rack1"]
        with lab.lease("desks") as first, lab.lease("desk", timeout=60) as second_slot:
            assert (first.name, second_slot.pool) == ("desk", "desks")
        with lab.lease("nightly") as device:
            assert (device.name, device.target.name, device.emulated) == ("ppc", "powerpc", True)
        with lab.lease("shared") as device:
            assert device.name == "rack1"
    assert agent.events("lease_requested")


def test_a_file_in_an_agents_store_is_not_sent_again(stored, tmp_path, start_agent, open_lab):
    shutil.copytree(stored / "state", tmp_path / "agent0/state")
    agent = start_agent("--metrics=127.0.0.1:0")
    assert agent.state == tmp_path / "agent0/state"

    def bytes_received():
        text = fetch(f"http://{agent.events('metrics_served')[0]['address']}/metrics")
        return float(re.search(r"^crossrig_upload_bytes_total (\S+)", text, re.MULTILINE)[1])

    with open_lab(board=agent.entry()).lease() as device:
        assert device.put(STORED_TEXT) == hashlib.sha256(STORED_TEXT).hexdigest()
        assert bytes_received() == 0
        device.put(b"new")
        assert bytes_received() == 3


def test_an_etcd_entry_leads_to_its_agent(stored, tmp_path, start_agent, monkeypatch):
    agent, etcd = start_agent(), Etcd(tmp_path)
    monkeypatch.setenv("CROSSRIG_TOKEN_FILE", str(agent.token_file))
    lines = (stored / "etcd.txt").read_text().splitlines()
    try:
        for key, value in zip(lines[::2], lines[1::2], strict=True):
            value = value.replace(json.loads(value)["address"], agent.address)
            subprocess.run(["etcdctl", "--endpoints", etcd.url, "put", key, value], check=True)
        with crossrig.Lab.open(f"etcd://{etcd.address}") as lab, lab.lease("nightly") as device:
            assert (device.name, device.pool, device.target.name) == ("board", "boards", "x86_64")
    finally:
        etcd.kill()


@pytest.mark.slow
def test_the_record_of_a_deployed_agent_is_found_and_the_agent_kept(stored, cli, tmp_path):
    bundle, home = tmp_path / "agent.pyz", tmp_path / "home"
    assert cli("bundle", bundle).returncode == 0
    (home / "agent").mkdir(parents=True)
    (home / "sessions/one").mkdir(parents=True)
    (home / "sessions/one/at-end").touch()
    (home / "agent/token").write_text(TOKEN)
    # A supervisor may signal the record's process, so that must be one of this test's.
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stand_in,
        (home / "agent/agent.lock").open("a") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)  # As a running agent does.
        record = json.loads((stored / "running.json").read_text()) | {"pid": stand_in.pid}
        (home / "agent/running.json").write_text(json.dumps(record))
        command = [sys.executable, bundle, "--supervise", "join", home]
        request = json.dumps(join_request(bundle) | {"replace": False})
        joined = subprocess.check_output(command, input=request, text=True)
        assert stand_in.poll() is None
    assert json.loads(joined).items() >= {**record, "started": False, "token": TOKEN}.items()


def test_every_stored_replay_is_tried():
    files = (STORED / "replays").iterdir()
    assert {json.loads(path.read_text())["calls"][-1]["expect"] for path in files} == set(REPLAYS)


@pytest.mark.slow
@pytest.mark.parametrize("kind", REPLAYS)
def test_a_replay_fails_on_a_wrong_subject_and_passes_on_a_right_one(cli, project, kind):
    path = project / f"replays/{kind}.json"
    stored = json.loads(path.read_text())
    wrong = ["--subject=subject.c", f"--cflags={REPLAYS[kind]}"] if REPLAYS[kind] else []
    done = cli("replay", path, *wrong, cwd=project)
    assert done.returncode == 1, done.stdout + done.stderr
    assert stored["title"] in done.stdout
    assert f"It fails on {stored['target']}" in done.stdout
    right = crossrig.build(target=stored["target"])
    done = cli("replay", path, "--subject", right.path, cwd=project)
    # The reference runtime refuses this file, which is right but is not judged.
    assert done.returncode == (3 if kind == "misordered" else 0), done.stdout + done.stderr


def lost(old, new, where="report"):
    """The places in `old` that `new` lacks, or where it has another type."""
    if type(old) is not type(new):
        return [f"{where} was {old!r:.40}, and is {new!r:.40}"]
    if isinstance(old, dict):
        places = [f"{where}.{key} is gone" for key in old.keys() - new.keys()]
        for key in old.keys() & new.keys():
            places += lost(old[key], new[key], f"{where}.{key}")
        return places
    if isinstance(old, list):
        places = [f"{where} is empty"] if old and not new else []
        for index, pair in enumerate(zip(old, new, strict=False)):
            places += lost(*pair, f"{where}[{index}]")
        return places
    return []


def test_a_lost_key_or_type_is_noticed():
    old = {"a": [{"b": 1, "c": True}], "d": [1]}
    assert lost(old, {"a": [{"b": 2, "c": False, "new": 0}], "d": [2, 3]}) == []
    assert len(lost(old, {"a": [{"c": 1}], "d": []})) == 3


def assert_same(old, new, keys):
    assert {key: new.get(key) for key in keys.split()} == {
        key: old.get(key) for key in keys.split()
    }


@pytest.mark.slow
def test_a_json_report_keeps_each_key_with_its_type_and_meaning(cli, project):
    """Wording, times and builds may change, and a suite may gain cases."""
    old = json.loads((STORED / "report.json").read_text())
    (project / "report.json").unlink()
    done = cli(*REPORTED_RUN.split(), cwd=project)
    assert done.returncode == 1, done.stdout + done.stderr
    new = json.loads((project / "report.json").read_text().replace(str(project), "/project"))
    assert lost(old, new) == []

    assert_same(old, new, "schema verdict seed subject tested incomplete error")
    assert new["seconds"] > 0
    assert [each["device"] for each in new["skipped"]] == ["absent"]
    for was, device in zip(old["devices"], new["devices"], strict=True):
        assert_same(was, device, "name pool target byteorder pointer_bits emulated exports")
        assert_same(was, device, "agent_machine agent_stack")
        assert device["traits"].items() >= was["traits"].items()
        assert "gcc" in device["compiler"]
        assert re.fullmatch("[0-9a-f]{64}", device["artifact"])
        for suite, counts in was["suites"].items():
            now = device["suites"][suite]
            assert now["passed"] >= counts["passed"]
            assert all(bool(now[status]) == bool(count) for status, count in counts.items())

    def cases(report):
        return {(each["device"], each["suite"], each["case"]) for each in report["failures"]}

    assert cases(new) >= cases(old)
    (was,), (finding,) = old["findings"], new["findings"]
    assert_same(was, finding, "suite spared functions dtypes")
    failed = new["devices"][1]["suites"]["broadcast"]["failed"]
    assert finding["count"] == sum(finding["classes"].values()) == len(new["failures"]) == failed
    assert finding["devices"] == {"ppc": failed}
    assert set(finding["cases"]) <= {case for _, _, case in cases(new)}
    assert_same(was["example"], finding["example"], "device byteorder shrunk")
    assert_same(was["example"]["map"], finding["example"]["map"], "shape rows columns cells")
    assert [row["index"] for row in finding["example"]["rows"] if row["wrong"]] == ["[16]"]
    assert json.loads((project / finding["replay"]).read_text())["format"] == "crossrig-replay"
