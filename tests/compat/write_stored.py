"""How the files in stored/ were made. They stand for what users have, so never make them again.

It ran at the root of a checkout of commit 4cacc35, as `PYTHONPATH=. python THIS_FILE`, so its
imports are that commit's. subject.c and lab.toml were typed, and public_api.txt is a copy. The
only edit to what crossrig wrote is that the temporary folder's name becomes /project.
"""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import crossrig
from tests.agents import Agent, Etcd
from tests.support import wait_until, write_lab

STORED = Path(__file__).with_name("stored")
REPORTED_RUN = (
    "check -n1 --lab=lab.toml --subject=subject.c --suite=broadcast --suite=platform --seed=5 "
    "--device=desk --device=ppc --device=absent --allow-missing --json=report.json"
)
STORED_TEXT = b"A file that an agent was sent.\n"
# Faults of tests/planted that subject.c cannot stand in for.
PLANTED = "lanes-in-host-order-declined", "unaligned-doubles", "cut-in-the-data-accepted"


def command(folder, *args):
    subprocess.run([sys.executable, "-m", "crossrig", *args], cwd=folder, check=False)


def keep(name, text, folder):
    (STORED / name).parent.mkdir(exist_ok=True)
    (STORED / name).write_text(text.replace(str(folder), "/project"))


def write_report_and_replays(folder):
    from tests.planted.planting import FAULTS, SUBJECT

    for name in ("subject.c", "lab.toml"):
        shutil.copy(STORED / name, folder)
    command(folder, *REPORTED_RUN.split())
    keep("report.json", (folder / "report.json").read_text(), folder)
    check = "check", "-n1", "--device=x86_64"
    for suite, flag in ("broadcast", "CARELESS"), ("params", "LOADER=1"), ("params", "LOADER=2"):
        flags = f"--suite={suite}", f"--cflags=-D{flag}", f"--findings=found-{flag}"
        command(folder, *check, "--subject=subject.c", *flags)
    for header in SUBJECT.glob("*.h"):
        shutil.copy(header, folder)
    for name in PLANTED:
        FAULTS[name].plant(folder)
        flags = "--suite=params", f"--device={FAULTS[name].device}", f"--findings=found-{name}"
        command(folder, "check", "-n1", "--subject=params.c", *flags)
    # The smallest file of each kind is written last.
    for path in sorted(folder.glob("*/*.json"), key=lambda path: -path.stat().st_size):
        kind = json.loads(path.read_text())["calls"][-1]["expect"]
        keep(f"replays/{kind}.json", path.read_text(), folder)


def write_rare_replays(folder):
    """No small fault leaves these kinds in a finding, so the writer is called directly."""
    from crossrig.judging.case import Case, Survives, Tensors
    from crossrig.replay.files import Replay, dump_replay
    from crossrig.suites.base import Job

    from crossrig.suites.params.expectations import Odd

    params = {"w": np.float32([2, 3])}
    job = Job(subjects=("subject.c",), cflags=("-DLOADER=2",))
    for expect in (Odd(), Survives(), Tensors(params)):
        case = Case(expect.kind, "load_params_tvm", (crossrig.save_param_dict(params),), expect)
        with contextlib.chdir(folder):
            text = dump_replay(Replay("crashes", case.id, "x86_64", "x86_64", job, [case]))
        keep(f"replays/{expect.kind}.json", text, folder)


def write_store_and_etcd_entry(folder):
    etcd = Etcd(folder)
    flags = "--name=board", "--pool=boards", "--tag=nightly", f"--registry=etcd://{etcd.address}"
    try:
        agent = Agent(folder / "agent", *flags)
        try:
            wait_until(lambda: agent.events("registered"))
            get = "etcdctl", "--endpoints", etcd.url, "get", "--prefix", "/"
            keep("etcd.txt", subprocess.check_output(get, text=True), folder)
            lab_file = write_lab(folder / "one.toml", board=agent.entry())
            with crossrig.Lab.open(lab_file) as lab, lab.lease() as device:
                device.put(STORED_TEXT)
        finally:
            agent.stop()
    finally:
        etcd.kill()
    shutil.copytree(agent.state, STORED / "state", dirs_exist_ok=True)


def join_request(bundle):
    return {
        "session": "one",
        "replace": True,
        "fingerprint": "0123456789abcdef",
        "command": [sys.executable, str(bundle)],
        "flags": [],
        "tls": {},
        "env": {},
    }


def write_deploy_record(folder):
    command(folder, "bundle", "agent.pyz")
    home, bundle = folder / "home", folder / "agent.pyz"
    (home / "sessions/one").mkdir(parents=True)
    (home / "sessions/one/at-end").touch()
    supervise = sys.executable, bundle, "--supervise"
    try:
        request = json.dumps(join_request(bundle))
        subprocess.run([*supervise, "join", home], input=request, text=True, check=True)
        keep("running.json", (home / "agent/running.json").read_text(), folder)
    finally:
        subprocess.run([*supervise, "stop", home], check=True)


if __name__ == "__main__":
    writers = write_store_and_etcd_entry, write_deploy_record, write_report_and_replays
    for write in (*writers, write_rare_replays):
        with tempfile.TemporaryDirectory() as temporary:
            write(Path(temporary))
