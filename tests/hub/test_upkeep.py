"""A lab's upkeep, done through a hub."""

import os

import pytest

import crossrig
from crossrig.lab.api import acquire
from crossrig_rpc.v1 import agent_pb2 as pb
from tests.access.users import write_access
from tests.support import wait_until

pytestmark = pytest.mark.slow


def test_relayed_agents_share_a_machine_and_each_keeps_its_drain(shared_hub, tmp_path):
    env = os.environ | {"CROSSRIG_CACHE_DIR": str(tmp_path)}
    options = {"listen": None, "in_cache": True, "env": env}
    first, second = (shared_hub.add_agent(name, **options) for name in ("one", "two"))
    with crossrig.Lab.open(shared_hub.lab()) as lab:
        lab._inventory.select("one")[0].connect().operate(pb.OperateRequest.DRAIN)
    first.stop()
    assert shared_hub.add_agent("one", **options).describe().state == pb.Description.DRAINING
    assert second.describe().state == pb.Description.READY


def test_a_recovery_on_request_is_not_a_failed_lease(shared_hub):
    with crossrig.Lab.open(shared_hub.lab()) as lab:
        (board,) = lab._inventory.select("board")
        board.connect().operate(pb.OperateRequest.DRAIN)
        _, held = acquire([board], 60, 0, maintenance=True)
        board.connect().operate(pb.OperateRequest.RECOVER)
        wait_until(lambda: len(shared_hub.history("board")["outages"]) == 2)
        held.release()
    (lease,) = shared_hub.history("board")["leases"]
    assert not lease["failed"]


def test_refusals_say_whose_fault_it_is(shared_hub, tmp_path):
    access = write_access(tmp_path / "access.toml", bob="use")
    flags = "--access", access, "--health-command", "exit 7", "--health-every", 0.1
    agent = shared_hub.add_agent("sick", *flags)
    wait_until(lambda: "failed: exit status 7" in agent.describe().state_reason)
    (tmp_path / "ann").write_text("ann")
    with crossrig.Lab.open(f"{shared_hub.url('uma')}&token_file={tmp_path}/ann") as lab:
        error = lab._inventory.select("name=sick")[0].probe_error()
    assert "not in the access file of its agent" in str(error)
