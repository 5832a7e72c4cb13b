"""What `check` does with a part whose device is lost, with real agents and a scripted suite."""

import pytest

from crossrig.cases.suite import Job, Outcome
from crossrig.check.execute import run_part
from crossrig.lab.groups import GroupLeaser, find_groups
from crossrig.lab.inventory import Inventory
from tests.calls.fixtures import SUBJECT
from tests.support import write_lab

pytestmark = pytest.mark.slow


class WrongOnTheFirstDevice:
    """Case 1 fails there, and then that device's agent dies."""

    name, exports = "scripted", frozenset()

    def __init__(self, agents):
        self.agents, self.struck = agents, False

    def run(self, bench, part):
        for case in range(5):
            if case == 3 and not self.struck:
                self.struck = True
                self.agents[bench.device.name].kill()
            bench.lib.call("tick")
            yield Outcome(str(case), "failed" if case == 1 and not self.struck else "passed")


def test_a_wrong_answer_is_never_retried_into_a_pass(start_agent, tmp_path):
    agents = {"a": start_agent(), "b": start_agent()}
    path = write_lab(tmp_path / "lab.toml", **{n: a.entry(pool="p") for n, a in agents.items()})
    inventory = Inventory.open(path, None)
    (lane,) = find_groups(inventory, ())
    job, suite = Job(subjects=(str(SUBJECT),)), WrongOnTheFirstDevice(agents)
    result = run_part(job, suite, "part", lane, [lane], GroupLeaser(inventory, 60, 0, "run"))
    inventory.close()
    first, second = result.shares
    assert not result.problem
    assert {first.device, second.device} == {"a", "b"}
    assert [failure.case for failure in first.failures] == ["1"]
    assert (first.count("passed"), second.count("passed"), second.count("failed")) == (2, 2, 0)
