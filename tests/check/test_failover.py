"""What `check` does with a part whose device is lost, with real agents and a scripted suite."""

import pytest

import crossrig
from crossrig.cases.suite import Job, Outcome
from crossrig.check.execute import Worker
from crossrig.lab.groups import GroupLeaser
from tests.calls.fixtures import SUBJECT
from tests.checking import plan_for
from tests.support import write_lab

pytestmark = pytest.mark.slow


class WrongOnTheFirstDevice(crossrig.Suite):
    """Case 1 fails there, and then that device's agent dies."""

    name = "scripted"

    def __init__(self, agents):
        self.agents, self.struck = agents, False

    def run(self, context, part):
        for case in range(5):
            if case == 3 and not self.struck:
                self.struck = True
                self.agents[context.device.name].kill()
            context.lib.call("tick")
            yield Outcome(str(case), "failed" if case == 1 and not self.struck else "passed")


def test_a_wrong_answer_is_never_retried_into_a_pass(start_agent, tmp_path):
    agents = {"a": start_agent(), "b": start_agent()}
    path = write_lab(tmp_path / "lab.toml", **{n: a.entry(pool="p") for n, a in agents.items()})
    with crossrig.Lab.open(path) as lab:
        plan = plan_for(lab, [], Job(subjects=(str(SUBJECT),)))
        leaser = GroupLeaser(lab._inventory, 60, 0, "run")
        worker = Worker(plan.job, plan.cells, plan.builds, leaser)
        result = worker.run_part(WrongOnTheFirstDevice(agents), "part", *plan.cells)
    first, second = result.tallies
    assert not result.problem
    assert {first.device, second.device} == {"a", "b"}
    assert [failure.case for failure in first.failures] == ["1"]
    assert (first.count("passed"), second.count("passed"), second.count("failed")) == (2, 2, 0)
