"""A worker keeps leases and runners from part to part, and gives way to whoever waits."""

import contextlib
import json
import threading

import pytest

import crossrig
from crossrig.lab.groups import find_groups
from crossrig.lab.inventory import Inventory
from crossrig.lab.keeping import KeepingLeaser
from crossrig_rpc.v1 import agent_pb2 as pb
from tests.support import wait_until

pytestmark = pytest.mark.slow

COUNTS = """
#include <stdlib.h>
#include "crossrig.h"
static crossrig_status tick(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  static int32_t ticks;
  int32_t *out = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_INT, 32, 1}, NULL, 0);
  if (count && in->shape[0] == 1) abort();
  *out = ++ticks;
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("tick", tick)
"""


class Worker:
    def __init__(self, inventory, source):
        self.inventory, self.source = inventory, source
        self.leaser = KeepingLeaser(inventory, 60, 0, "run")

    def part(self, name="x86_64", *args, keep=True):
        """How many calls the runner has had, with this part's one."""
        (group,) = find_groups(self.inventory, [name])
        self.leaser.begin_part(group)
        with self.leaser.lease(group) as device:
            lib = device.load(crossrig.build(self.source, target=device.target))
            ticks = lib.options(errors="return").call("tick", *args)
        self.leaser.end_part(keep=keep)
        return ticks

    def device(self, name="x86_64"):
        return self.inventory.select(name)[0]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("keeping") / "counts.c"
    path.write_text(COUNTS)
    return path


@pytest.fixture
def worker(source):
    with contextlib.closing(Inventory.open(None, None)) as inventory:
        yield Worker(inventory, source)


def test_a_runner_is_kept_unless_its_part_failed_or_it_died_or_took_much(worker):
    assert [worker.part(), worker.part(), worker.part(keep=False), worker.part()] == [1, 2, 3, 1]
    assert isinstance(worker.part("x86_64", b"!"), crossrig.Crashed)
    assert [worker.part(), worker.part("x86_64", bytes(16 << 20)), worker.part()] == [1, 2, 1]
    worker.leaser.give_way()
    assert not worker.device().probe().holders


def test_only_a_device_with_a_slot_for_each_worker_is_kept_while_another_is_used(worker, source):
    assert [worker.part(), worker.part("powerpc")] == [1, 1]
    assert not worker.device().probe().holders
    with contextlib.closing(Inventory.open(None, None)) as inventory:
        inventory.slot_for_each_worker = True
        first, second = Worker(inventory, source), Worker(inventory, source)
        ticks = [each.part(name) for name in ("x86_64", "powerpc") * 2 for each in (first, second)]
        assert ticks == [1, 1, 1, 1, 2, 2, 2, 2]
        assert first.device().capacity == 1


def test_whoever_waits_gets_the_device_before_the_next_part(worker):
    worker.part()
    served = threading.Event()

    def wait_for_it():
        with crossrig.Lab(worker.inventory).lease("x86_64"):
            served.set()

    waiter = threading.Thread(target=wait_for_it)
    waiter.start()
    wait_until(lambda: worker.device().probe().waiting)
    assert worker.part() == 1
    assert served.is_set()
    waiter.join()


def test_a_revoked_lease_is_taken_again_and_a_drained_device_is_let_go(worker):
    worker.part()
    agent = worker.device().connect()
    agent.operate(pb.OperateRequest.REVOKE)
    assert worker.part() == 1
    agent.operate(pb.OperateRequest.DRAIN)

    def restore_once_free():
        wait_until(lambda: not agent.describe().holders)
        agent.operate(pb.OperateRequest.RESTORE)

    operator = threading.Thread(target=restore_once_free)
    operator.start()
    assert worker.part() == 1
    operator.join()


DIES = """
import os, crossrig

class Dies(crossrig.Suite):
    name = "dies"
    def parts(self, job): return ["first", "fatal", "last"]
    def run(self, context, part):
        if part == "fatal" and context.cell.name == "powerpc":
            os.abort()
        yield from [Outcome(part, "passed")]

from crossrig.cases.suite import Outcome

@crossrig.hookimpl
def crossrig_suites(): return [Dies()]
"""


def test_a_worker_that_dies_costs_its_own_part_and_makes_the_run_incomplete(cli, tmp_path):
    (tmp_path / "dies.py").write_text(DIES)
    flags = "--plugin=dies.py --suite=dies --device=x86_64,powerpc -n2 --json=run.json"
    done = cli("check", *flags.split(), cwd=tmp_path)
    assert done.returncode == 3
    assert "a worker was killed by signal 6" in done.stdout
    devices = json.loads((tmp_path / "run.json").read_text())["devices"]
    assert [each["suites"]["dies"]["passed"] for each in devices] == [3, 2]
